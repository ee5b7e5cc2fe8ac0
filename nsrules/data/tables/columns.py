"""Which columns hold head, relation and tail. They are taken as one known set of names, and never picked one by one."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nsrules.data.attributes import syntax
from nsrules.data.reader import Reader
from nsrules.data.tables import header_names
from nsrules.data.tables.header_names import word
from nsrules.data.tables.raw_table import Block, Sheet, values_in
from nsrules.data.tables.truth_columns import only_marks
from nsrules.errors import InputError

ASK_FOR_COLUMNS = "Name the head, relation and tail columns, in that order, with --columns."
COMPOSITE_SEPARATOR = "|"

Sample = Sequence[Sequence[str]]


class Part(NamedTuple):
    """Where the head, the relation or the tail of each row comes from."""

    columns: tuple[int, ...]  # several for a composite ID, and none for the relation of an edge list
    prefix: str = ""  # a Neo4j ID space and a colon, or the whole relation of an edge list

    def names(self, block: Block, separator: str = COMPOSITE_SEPARATOR) -> list[str]:
        """The part's name in each row, which is empty where a cell is missing."""
        if not self.columns:
            return [self.prefix] * len(block.numbers)
        if len(self.columns) == 1 and not self.prefix:
            return block.names(self.columns[0])
        rows = zip(*map(block.names, self.columns), strict=True)
        return [self.prefix + separator.join(cells) if all(cells) else "" for cells in rows]


class Layout(NamedTuple):
    head: Part
    relation: Part
    tail: Part


class Choice(NamedTuple):
    """One way to read a table, as the indexes of its columns."""

    head: int
    relation: int | None  # None in an edge list
    tail: int

    def spelled(self, header: Sequence[str]) -> str:
        """The choice as a user would give it to --columns."""
        return ",".join("" if column is None else header[column] for column in self)


def neo4j_part(header: Sequence[str], kind: str) -> Part | None:
    """The columns that a Neo4j header marks as ID, START_ID, END_ID, TYPE or LABEL."""
    fields = [header_names.NEO4J_FIELD.fullmatch(cell) for cell in header]
    columns = tuple(column for column, field in enumerate(fields) if field and field["kind"].upper() == kind)
    return _part(header, columns) if columns else None


def _part(header: Sequence[str], columns: tuple[int, ...]) -> Part:
    field = header_names.NEO4J_FIELD.fullmatch(header[columns[0]])
    if field and field["space"]:
        return Part(columns, f"{field['space']}:")
    return Part(columns)


def is_neo4j_edge_header(header: Sequence[str]) -> bool:
    return bool(neo4j_part(header, "START_ID") and neo4j_part(header, "END_ID"))


def _positions(words: list[str], wanted: str) -> list[int]:
    return [column for column, found in enumerate(words) if found == wanted]


def _holds_times(sample: Sample, column: int) -> bool:
    """Whether most of a column's cells are dates. Others may be open ends, such as "present"."""
    cells = [cells[column] for cells in sample if column < len(cells) and cells[column]]
    times = [cell for cell in cells if syntax.TIME.fullmatch(cell) or syntax.YEAR.fullmatch(cell)]
    return 2 * len(times) >= len(cells)


def _is_plain_extra(name: str) -> bool:
    """Whether a column of this name is known to hold no entity and no relation."""
    known = (header_names.BOOKKEEPING_WORDS, header_names.WEIGHT_WORDS, header_names.NEGATION_WORDS)
    return any(name in words for words in known)


def _known_pairs(words: list[str]) -> Iterator[tuple[int, int]]:
    """The head and tail columns whose names belong together."""
    for head, tail in header_names.END_PAIRS:
        for ending in header_names.END_ENDINGS:
            if head + ending in words and tail + ending in words:
                yield from itertools.product(_positions(words, head + ending), _positions(words, tail + ending))
                break


def _short_pairs(words: list[str]) -> Iterator[tuple[int, int]]:
    for head, tail in header_names.SHORT_END_PAIRS:
        yield from itertools.product(_positions(words, head), _positions(words, tail))


def _mixed_pair(words: list[str]) -> list[tuple[int, int]]:
    """A head and a tail from two sets, as in subject, relation, target, if no other column could be an entity."""
    heads = {head + ending for head, _ in header_names.END_PAIRS for ending in header_names.END_ENDINGS}
    tails = {tail + ending for _, tail in header_names.END_PAIRS for ending in header_names.END_ENDINGS}
    telling = [column for column, name in enumerate(words) if not _is_plain_extra(name)]
    if len(telling) != 3:
        return []
    return [(head, tail) for head in telling for tail in telling if words[head] in heads and words[tail] in tails]


def _end_columns(words: list[str], sample: Sample) -> list[tuple[int, int]]:
    """Every pair of columns that could be the head and the tail."""
    known = list(_known_pairs(words))
    if not known:
        return list(_short_pairs(words)) or _mixed_pair(words)
    has_spare_columns = sum(not _is_plain_extra(name) for name in words) > 3
    pairs = []
    for head, tail in known:
        if has_spare_columns and words[head] in header_names.TIME_WORDS and _holds_times(sample, head):
            continue  # the period in which a fact held
        if has_spare_columns and words[head] == "source" and len(known) == 1:
            rivals = [column for column, name in enumerate(words) if name in header_names.CLEAR_HEADS]
            if head > tail and not rivals:
                continue  # the provenance, as in drug, relation, target, source
            pairs += [(rival, tail) for rival in rivals]
        pairs.append((head, tail))
    return pairs


def _says_nothing(sample: Sample, column: int) -> bool:
    """Whether a column is empty, or holds only Gephi's Directed and Undirected."""
    return bool(sample) and values_in(sample, column) <= header_names.GEPHI_EDGE_TYPES


def _is_truth_label(words: list[str], sample: Sample, column: int) -> bool:
    return words[column] == "label" and only_marks(values_in(sample, column))


def _relation_columns(words: list[str], sample: Sample, head: int) -> list[int]:
    """Every column that could be the relation, given the head's."""
    own = header_names.OWN_RELATIONS.get(words[head])
    if own is not None and own in words:
        return _positions(words, own)
    plain = []
    for name in header_names.RELATION_WORDS:
        spellings = [name + ending for ending in header_names.RELATION_ENDINGS if name + ending in words]
        if spellings:
            plain += _positions(words, spellings[0])
    if plain:
        return plain
    vague = [column for column, name in enumerate(words) if name in header_names.VAGUE_RELATION_WORDS]
    vague = [column for column in vague if not _says_nothing(sample, column)]
    return [column for column in vague if not _is_truth_label(words, sample, column)] or vague


def _usual_choices(header: Sequence[str], sample: Sample) -> list[Choice]:
    """Every way in which the usual names fit a header."""
    words = [word(cell) for cell in header]
    choices = []
    for head, tail in _end_columns(words, sample):
        relations = _relation_columns(words, sample, head)
        choices += [Choice(head, relation, tail) for relation in relations]
        others = [column for column in range(len(words)) if column not in (head, tail)]
        if not relations:
            if all(_is_plain_extra(words[column]) or _says_nothing(sample, column) for column in others):
                choices.append(Choice(head, None, tail))
        elif _is_truth_label(words, sample, relations[0]):  # its 0 and 1 may be relations, or mark false pairs
            choices.append(Choice(head, None, tail))
    return choices


def _wanted_choice(header: Sequence[str], reader: Reader) -> Choice | None:
    """The columns that the user named, or None if the header lacks one."""
    if reader.wants_numbers:
        columns = {entry: int(entry) - 1 for entry in reader.wanted if entry}
    else:
        names = [cell.strip().lower() for cell in header]
        if any(names.count(entry.lower()) != 1 for entry in reader.wanted if entry):
            return None
        columns = {entry: names.index(entry.lower()) for entry in reader.wanted if entry}
    head, relation, tail = reader.wanted
    return Choice(columns[head], columns.get(relation), columns[tail])


def is_header(cells: Sequence[str], below: Sample, reader: Reader) -> bool:
    """Whether a row of text names the columns, by the user's names or by the usual ones."""
    if reader.wanted and not reader.wants_numbers:
        return _wanted_choice(cells, reader) is not None
    if is_neo4j_edge_header(cells):
        return True
    choices = _usual_choices(cells, below)
    if not choices:
        return False
    # Entities are called e1, x or node1 too. They are told from column names by appearing again.
    ends = {cells[choices[0].head], cells[choices[0].tail]}
    could_be_names = all(len(name) == 1 or name[-1].isdigit() for name in ends)
    return not (could_be_names and any(ends.intersection(row) for row in below if row != cells))


def _choice(sheet: Sheet, reader: Reader) -> Choice:
    names = sheet.column_names
    if reader.wanted:
        wanted = _wanted_choice(names, reader)
        if wanted is not None and max(wanted.head, wanted.relation or 0, wanted.tail) < sheet.width:
            return wanted
    elif sheet.header is None:
        return Choice(0, None, 1) if sheet.width == 2 else Choice(0, 1, 2)
    else:
        choices = _usual_choices(sheet.header, sheet.sample)
        if len(choices) == 1:
            return choices[0]
        if choices:
            readings = " or as ".join(choice.spelled(names) for choice in choices)
            raise InputError(f"{sheet.place} could be read as {readings}. {ASK_FOR_COLUMNS}")
    raise InputError(f"{sheet.place} has the columns {', '.join(names)}. {ASK_FOR_COLUMNS}")


def find_layout(sheet: Sheet, reader: Reader, relation: str | None) -> Layout:
    """How a table is read. `relation` is that of all its rows, should it have no column for one."""
    header = sheet.column_names
    head = neo4j_part(header, "START_ID")
    tail = neo4j_part(header, "END_ID")
    if head and tail and not reader.wanted:
        relation_part = neo4j_part(header, "TYPE")
    else:
        choice = _choice(sheet, reader)
        head = _part(header, (choice.head,))
        tail = _part(header, (choice.tail,))
        relation_part = None if choice.relation is None else Part((choice.relation,))
    if relation_part is None:
        if not relation:
            raise InputError(f"{sheet.place} has the columns {', '.join(header)}, and none for the relation. Add one.")
        relation_part = Part((), relation)
    return Layout(head, relation_part, tail)
