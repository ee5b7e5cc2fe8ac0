"""Find the head, relation and tail columns of a table.

A header must match a known combination of names. Columns are never guessed one at a time.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nsrules.data.attributes import syntax
from nsrules.data.reader import Reader
from nsrules.data.tables import header_names
from nsrules.data.tables.header_names import header_key
from nsrules.data.tables.raw_table import RawTable, RowBatch, values_in
from nsrules.data.tables.truth_columns import only_marks
from nsrules.errors import InputError

ASK_FOR_COLUMNS = "Name the head, relation and tail columns, in that order, with --columns."
COMPOSITE_SEPARATOR = "|"

SampleRows = Sequence[Sequence[str]]


class PartColumns(NamedTuple):
    """The columns that hold one part of each triple: the head, the relation or the tail."""

    columns: tuple[int, ...]  # several for a composite ID, and none for the relation of an edge list
    prefix: str = ""  # a Neo4j ID space and a colon, or the whole relation of an edge list

    def names(self, batch: RowBatch, separator: str = COMPOSITE_SEPARATOR) -> list[str]:
        """The part's name in each row, which is empty where a cell is missing."""
        if not self.columns:
            return [self.prefix] * len(batch.numbers)
        if len(self.columns) == 1 and not self.prefix:
            return batch.names(self.columns[0])
        rows = zip(*map(batch.names, self.columns), strict=True)
        return [self.prefix + separator.join(cells) if all(cells) else "" for cells in rows]


class ColumnLayout(NamedTuple):
    head: PartColumns
    relation: PartColumns
    tail: PartColumns


class ColumnChoice(NamedTuple):
    """One possible assignment of column indexes to head, relation and tail."""

    head: int
    relation: int | None  # None in an edge list
    tail: int

    def spelled(self, header: Sequence[str]) -> str:
        """Format the choice as the value of --columns."""
        return ",".join("" if column is None else header[column] for column in self)


def neo4j_part(header: Sequence[str], kind: str) -> PartColumns | None:
    """Return the columns that a Neo4j header marks as `kind`: ID, START_ID, END_ID, TYPE or LABEL."""
    fields = [header_names.NEO4J_FIELD.fullmatch(cell) for cell in header]
    columns = tuple(column for column, field in enumerate(fields) if field and field["kind"].upper() == kind)
    return _part(header, columns) if columns else None


def _part(header: Sequence[str], columns: tuple[int, ...]) -> PartColumns:
    field = header_names.NEO4J_FIELD.fullmatch(header[columns[0]])
    if field and field["space"]:
        return PartColumns(columns, f"{field['space']}:")
    return PartColumns(columns)


def is_neo4j_edge_header(header: Sequence[str]) -> bool:
    return bool(neo4j_part(header, "START_ID") and neo4j_part(header, "END_ID"))


def _positions(words: list[str], wanted: str) -> list[int]:
    return [column for column, found in enumerate(words) if found == wanted]


def _holds_times(sample: SampleRows, column: int) -> bool:
    """Whether most of a column's cells are dates. Others may be open ends, such as "present"."""
    cells = [cells[column] for cells in sample if column < len(cells) and cells[column]]
    times = [cell for cell in cells if syntax.TIME.fullmatch(cell) or syntax.YEAR.fullmatch(cell)]
    return 2 * len(times) >= len(cells)


def _is_metadata(name: str) -> bool:
    """Whether a column of this name is known to hold no entity and no relation."""
    known = (header_names.BOOKKEEPING_WORDS, header_names.WEIGHT_WORDS, header_names.NEGATION_WORDS)
    return any(name in words for words in known)


def _known_pairs(words: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the pairs of head and tail columns that match a known pair of names."""
    for head, tail in header_names.END_PAIRS:
        for ending in header_names.END_SUFFIXES:
            if head + ending in words and tail + ending in words:
                yield from itertools.product(_positions(words, head + ending), _positions(words, tail + ending))
                break


def _short_pairs(words: list[str]) -> Iterator[tuple[int, int]]:
    for head, tail in header_names.SHORT_END_PAIRS:
        yield from itertools.product(_positions(words, head), _positions(words, tail))


def _mixed_pair(words: list[str]) -> list[tuple[int, int]]:
    """Match a head and a tail from different pairs, as in `subject,relation,target`, if no other column could."""
    heads = {head + ending for head, _ in header_names.END_PAIRS for ending in header_names.END_SUFFIXES}
    tails = {tail + ending for _, tail in header_names.END_PAIRS for ending in header_names.END_SUFFIXES}
    informative = [column for column, name in enumerate(words) if not _is_metadata(name)]
    if len(informative) != 3:
        return []
    return [
        (head, tail) for head in informative for tail in informative if words[head] in heads and words[tail] in tails
    ]


def _end_columns(words: list[str], sample: SampleRows) -> list[tuple[int, int]]:
    """Return every pair of columns that could be the head and the tail."""
    known = list(_known_pairs(words))
    if not known:
        return list(_short_pairs(words)) or _mixed_pair(words)
    has_spare_columns = sum(not _is_metadata(name) for name in words) > 3
    pairs = []
    for head, tail in known:
        if has_spare_columns and words[head] in header_names.TIME_WORDS and _holds_times(sample, head):
            continue  # the period in which a fact held
        if has_spare_columns and words[head] == "source" and len(known) == 1:
            other_heads = [column for column, name in enumerate(words) if name in header_names.CLEAR_HEADS]
            if head > tail and not other_heads:
                continue  # the provenance, as in drug, relation, target, source
            pairs += [(other, tail) for other in other_heads]
        pairs.append((head, tail))
    return pairs


def _is_uninformative(sample: SampleRows, column: int) -> bool:
    """Whether a column is empty, or holds only Gephi's Directed and Undirected."""
    return bool(sample) and values_in(sample, column) <= header_names.GEPHI_EDGE_TYPES


def _is_truth_label(words: list[str], sample: SampleRows, column: int) -> bool:
    return words[column] == "label" and only_marks(values_in(sample, column))


def _relation_columns(words: list[str], sample: SampleRows, head: int) -> list[int]:
    """Return every column that could be the relation, given the head column."""
    standard = header_names.STANDARD_RELATIONS.get(words[head])
    if standard is not None and standard in words:
        return _positions(words, standard)
    plain = []
    for name in header_names.RELATION_WORDS:
        spellings = [name + ending for ending in header_names.RELATION_SUFFIXES if name + ending in words]
        if spellings:
            plain += _positions(words, spellings[0])
    if plain:
        return plain
    vague = [column for column, name in enumerate(words) if name in header_names.VAGUE_RELATION_WORDS]
    vague = [column for column in vague if not _is_uninformative(sample, column)]
    return [column for column in vague if not _is_truth_label(words, sample, column)] or vague


def _usual_choices(header: Sequence[str], sample: SampleRows) -> list[ColumnChoice]:
    """Return every way in which the known column names match a header."""
    words = [header_key(cell) for cell in header]
    choices = []
    for head, tail in _end_columns(words, sample):
        relations = _relation_columns(words, sample, head)
        choices += [ColumnChoice(head, relation, tail) for relation in relations]
        others = [column for column in range(len(words)) if column not in (head, tail)]
        if not relations:
            if all(_is_metadata(words[column]) or _is_uninformative(sample, column) for column in others):
                choices.append(ColumnChoice(head, None, tail))
        elif _is_truth_label(words, sample, relations[0]):  # its 0 and 1 may be relations, or mark false pairs
            choices.append(ColumnChoice(head, None, tail))
    return choices


def _wanted_choice(header: Sequence[str], reader: Reader) -> ColumnChoice | None:
    """Return the columns that the user named, or None if the header lacks one."""
    if reader.wants_numbers:
        columns = {entry: int(entry) - 1 for entry in reader.wanted if entry}
    else:
        names = [cell.strip().lower() for cell in header]
        if any(names.count(entry.lower()) != 1 for entry in reader.wanted if entry):
            return None
        columns = {entry: names.index(entry.lower()) for entry in reader.wanted if entry}
    head, relation, tail = reader.wanted
    return ColumnChoice(columns[head], columns.get(relation), columns[tail])


def is_header(cells: Sequence[str], below: SampleRows, reader: Reader) -> bool:
    """Whether a row of text is a header, by the column names that the user gave or by the known ones."""
    if reader.wanted and not reader.wants_numbers:
        return _wanted_choice(cells, reader) is not None
    if is_neo4j_edge_header(cells):
        return True
    choices = _usual_choices(cells, below)
    if not choices:
        return False
    # Entities may also be called e1, x or node1. Unlike column names, they occur again in later rows.
    ends = {cells[choices[0].head], cells[choices[0].tail]}
    could_be_names = all(len(name) == 1 or name[-1].isdigit() for name in ends)
    return not (could_be_names and any(ends.intersection(row) for row in below if row != cells))


def _choice(raw_table: RawTable, reader: Reader) -> ColumnChoice:
    names = raw_table.column_names
    if reader.wanted:
        wanted = _wanted_choice(names, reader)
        if wanted is not None and max(wanted.head, wanted.relation or 0, wanted.tail) < raw_table.width:
            return wanted
    elif raw_table.header is None:
        return ColumnChoice(0, None, 1) if raw_table.width == 2 else ColumnChoice(0, 1, 2)
    else:
        choices = _usual_choices(raw_table.header, raw_table.sample)
        if len(choices) == 1:
            return choices[0]
        if choices:
            parsed = " or as ".join(choice.spelled(names) for choice in choices)
            raise InputError(f"{raw_table.place} could be read as {parsed}. {ASK_FOR_COLUMNS}")
    raise InputError(f"{raw_table.place} has the columns {', '.join(names)}. {ASK_FOR_COLUMNS}")


def find_layout(raw_table: RawTable, reader: Reader, relation: str | None) -> ColumnLayout:
    """Find the columns of each part of the triples. `relation` is used for all rows if no column holds one."""
    header = raw_table.column_names
    head = neo4j_part(header, "START_ID")
    tail = neo4j_part(header, "END_ID")
    if head and tail and not reader.wanted:
        relation_part = neo4j_part(header, "TYPE")
    else:
        choice = _choice(raw_table, reader)
        head = _part(header, (choice.head,))
        tail = _part(header, (choice.tail,))
        relation_part = None if choice.relation is None else PartColumns((choice.relation,))
    if relation_part is None:
        if not relation:
            raise InputError(
                f"{raw_table.place} has the columns {', '.join(header)}, and none for the relation. Add one."
            )
        relation_part = PartColumns((), relation)
    return ColumnLayout(head, relation_part, tail)
