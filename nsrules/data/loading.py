"""`load_data`: read a file, a folder, a named dataset or a Python object into a `Dataset`."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nsrules.data import downloads
from nsrules.data.attributes.loading import (
    log_results,
    record_results,
    relations_with_value_tails,
    with_cells,
    with_table,
)
from nsrules.data.attributes.preparation import with_types_of
from nsrules.data.builtin import academic, family_trees
from nsrules.data.dataset import SPLITS, Dataset
from nsrules.data.formats import folders
from nsrules.data.formats.files import read_file, read_labels
from nsrules.data.formats.frames import read_object
from nsrules.data.formats.text import explaining_os_errors
from nsrules.data.reader import Reader, listed, usage_lines
from nsrules.data.tables import cleaning
from nsrules.data.tables.headerless import check_headerless
from nsrules.data.tables.raw_table import MAX_NAME_LENGTH
from nsrules.errors import InputError, suggest
from nsrules.graph import Triple
from nsrules.graph.attributes import Attributes
from nsrules.util.display import counted
from nsrules.util.progress import log

_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_FAMILY_TREES = re.compile(r"family-trees(:(?P<people>\d+)(:(?P<seed>\d+))?)?")
_MAX_LOGGED = 30  # names in one log message


def load_data(
    data: Any,
    names: Any = None,
    *,
    attributes: Any = None,
    like: Dataset | None = None,
    columns: str | Sequence[str | int | None] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    label_from: str | None = None,
) -> Dataset:
    """Read a graph, and log which columns and files were used and what was left out.

    `data` is a file, a folder, a built-in or public set's name, triples, or a pandas, Polars or Arrow table. `names` is
    a file, a dict or a data frame of labels. `attributes` is a table of the entities' values, as a file or a data
    frame; it replaces the one in a folder. If `like` is a model's dataset, attributes that the model has are parsed
    with the model's types.

    The other keywords override what is otherwise detected from the file:

    - `columns`: the head, relation and tail columns, by name or by number from 1. An empty relation reads an edge list.
      A fourth entry is the column that marks false rows, or "none".
    - `delimiter`: the character between cells, or "tab" or "space".
    - `encoding`: the encoding of text files, if it is not UTF-8.
    - `header`: False if the first row is a fact, whatever it looks like.
    - `label_from`: the RDF predicate whose values are the labels, by its IRI, its prefixed name or its last segment.
    """
    reader = Reader(columns, delimiter, encoding, header, label_from)
    dataset = _read(data, reader, names, attributes, like)
    needs_no_facts = like is not None and dataset.attributes  # a model's rules may need only attribute values
    if not len(dataset.train) and not needs_no_facts:
        place = data if isinstance(data, str | os.PathLike) else "The data"
        is_marked = "truth" in dataset.columns.values()
        reason = " None of its rows is marked true." if is_marked else ""
        raise InputError(f"{place} holds no facts.{reason}")
    if label_from is not None and not reader.has_chosen_labels:
        found = f" Those with text are {listed(sorted(reader.literal_predicates), _MAX_LOGGED)}."
        raise InputError(
            f"--label-from names {label_from!r}, but the data has no RDF predicate of that name with text as values."
            + (found if reader.literal_predicates else " Give labels with --names.")
        )
    if not isinstance(data, str | os.PathLike):
        return dataset
    name = Path(data).expanduser().resolve().name
    return replace(dataset, name=name.encode(errors="replace").decode())  # a file's name may be invalid Unicode


def load_changes(data: Any, model_data: Dataset, **reading: Any) -> Dataset:
    """Read facts to add to or remove from a model. Unlike in `load_data`, they may be very few, or all false."""
    known_relations = frozenset([*model_data.relations.names, *model_data.relations.labels.values()])
    return _read(data, Reader(**reading, known_relations=known_relations), names=None, attributes=None, like=model_data)


def _read(data: Any, reader: Reader, names: Any, attributes: Any, like: Dataset | None) -> Dataset:
    given = _facts(data, reader)
    dataset = given
    if names is not None:
        reader.labels.update(read_labels(names, reader.encoding))
        dataset = dataset.with_labels(reader.labels)
    tables = reader.attribute_files if attributes is None else [attributes]
    dataset = _with_attributes(dataset, tables, reader, {} if like is None else like.attributes)
    if given is not data or tables:
        _refuse_long_names(dataset)
        dataset = _with_report(dataset, reader)
    if given is not data:
        _log_summary(dataset, reader)
        if like is None:
            _warn_of_numeric_tails(dataset)
    log_results(dataset.attribute_results[len(given.attribute_results) :])
    return dataset if like is None else with_types_of(dataset, like)


def _refuse_long_names(dataset: Dataset) -> None:
    """Check the length of names from RDF, OpenKE and attribute tables. Tables of facts are checked while read."""
    longest = max(dataset.entities.names + dataset.relations.names, key=len, default="")
    if len(longest) > MAX_NAME_LENGTH:
        raise InputError(f"The name {longest[:60]!r}… is longer than {MAX_NAME_LENGTH:,} characters. Shorten it.")


def _facts(data: Any, reader: Reader) -> Dataset:
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | os.PathLike):
        with explaining_os_errors(str(data)):
            return _from_path_or_name(Path(data).expanduser(), reader)
    return _assemble({"train": [read_object(data, reader)]}, {}, reader)


def from_folder(folder: Path, reader: Reader) -> Dataset:
    """Read the facts of a folder without logging a summary."""
    tables = folders.read_folder(folder, reader)
    return _assemble(tables, folders.file_uses(folder, reader), reader)


def _with_attributes(dataset: Dataset, tables: Sequence[Any], reader: Reader, known: Attributes) -> Dataset:
    """Add the RDF literals and node properties that the reader collected, and then the attribute `tables`."""
    labels = reader.all_labels
    before = dataset
    dataset = with_cells(dataset, reader.collector.finish(labels), known)
    files = dict(dataset.files)
    for table in tables:
        dataset = with_table(dataset.with_labels(labels), table, reader, known)
        if isinstance(table, str | os.PathLike):
            path = Path(table).expanduser()
            files[f"{path.name}/" if path.is_dir() else path.name] = "attributes"
    if dataset is before:
        return dataset
    record_results(dataset.attribute_results[len(before.attribute_results) :], reader)
    return replace(dataset.with_labels(labels), files=files)


def _from_path_or_name(path: Path, reader: Reader) -> Dataset:
    if path.is_dir():
        return from_folder(path, reader)
    if path.exists():
        table = read_file(path, reader)
        beside = {other.name: use for other, use in reader.file_uses.items()}
        return _assemble({"train": [table]}, {path.name: "facts", **beside}, reader)
    name = path.as_posix()
    if name == "academic":
        return academic()
    if trees := _FAMILY_TREES.fullmatch(name):
        return family_trees(**{key: int(value) for key, value in trees.groupdict().items() if value})
    if name in downloads.registry():
        return from_folder(downloads.fetch(name), reader)
    nearby = ["academic", "family-trees", *downloads.registry(), *map(str, path.parent.glob("*"))]
    raise InputError(f"There is no file, folder or data set {str(path)!r}.{suggest(name, nearby)}")


def _assemble(by_split: folders.Tables, files: dict[str, str | None], reader: Reader) -> Dataset:
    """Clean and validate the tables of all files together, and combine their facts into one dataset."""
    tables = [table for some in by_split.values() for table in some]
    cleaning.drop_comments(tables, reader)
    cleaning.drop_closing_dots(tables, reader)
    check_headerless(tables, reader)
    marked_false = {
        split: [cleaning.take_false_rows(table, reader) for table in by_split.get(split, ())] for split in SPLITS
    }
    for table in tables:
        reader.record_columns(table.place, table.named_uses())

    coded = {split: np.concatenate([table.triples for table in some]) for split, some in by_split.items() if some}
    for split, parts in marked_false.items():
        if any(map(len, parts)):
            name = f"{split}_negatives"
            coded[name] = np.concatenate([coded.get(name, parts[0][:0]), *parts])
    dataset = Dataset.from_codes(coded, reader.encoder, reader.all_labels)

    for split in SPLITS:
        reader.dropped["duplicates"] += len(coded.get(split, ())) - len(getattr(dataset, split))
    return replace(dataset, files=files)


def _with_report(dataset: Dataset, reader: Reader) -> Dataset:
    """Record in the dataset which columns the reader used, and how many items it dropped."""
    columns = {**dataset.columns, **reader.column_uses}
    dropped = dict(Counter(dataset.dropped) + reader.dropped)
    for split, kept in zip(SPLITS, (dataset.train_negatives, dataset.negatives, dataset.test_negatives), strict=True):
        given = dataset.false_triples.get(f"{split}_negatives", ())
        if not reader.known_relations:  # in an update, the model's graph may have the names
            dropped[f"{split} negatives with unknown names"] = len(given) - len(kept)
    dropped["ignored columns"] = list(columns.values()).count(None)
    dropped["ignored files"] = list(dataset.files.values()).count(None)
    if reader.nodes:
        dropped["nodes without edges"] = sum(node not in dataset.entities.ids for node in reader.nodes)
    return replace(dataset, dropped={reason: count for reason, count in dropped.items() if count > 0}, columns=columns)


def _warn_of_numeric_tails(dataset: Dataset) -> None:
    shown = [dataset.relations.shown(relation) for relation in relations_with_value_tails(dataset)]
    if shown:
        log.warning(
            "The tails of %s are all numbers or dates. As facts they are only names, which no rule can compare. "
            "For rules such as `≥ 100`, move them to a table and give that with --attributes",
            listed(shown, _MAX_LOGGED),
        )


def _log_summary(dataset: Dataset, reader: Reader) -> None:
    for line in usage_lines(dataset.columns, dataset.files, _MAX_LOGGED):
        log.info("%s", line)
    # An update reports false rows itself.
    not_logged = ("blank rows", "rows marked false") if reader.known_relations else ("blank rows",)
    logged = [f"{reason}: {count:,}" for reason, count in dataset.dropped.items() if reason not in not_logged]
    if logged:
        log.info("Left out while reading: %s", "; ".join(logged))
    _log_negatives(dataset)
    if reader.nodes:
        unlisted = [
            name for name in dataset.entities.names if name not in reader.nodes and name in reader.encoder.codes
        ]
        if unlisted:
            log.warning(
                "Keeping the edges of %s that no node file lists, such as %r",
                counted(len(unlisted), "entity", "entities"),
                unlisted[0],
            )
    _warn_of_lookalikes(dataset.entities.names + dataset.relations.names)


def _log_negatives(dataset: Dataset) -> None:
    false = dataset.known_false
    if not false.fact_count:
        return
    log.info("Keeping %s known to be false", counted(false.fact_count, "triple"))
    both = false.facts[dataset.known.holds(false.facts)]
    if len(both):
        message = "Taking %s as true that the data also gives as false, such as %s"
        log.warning(message, counted(len(both), "fact"), false.shown(both[0]))


def _warn_of_lookalikes(names: list[str]) -> None:
    """Warn of names that differ only in Unicode form, such as by a no-break space. They remain distinct."""
    unusual = [name for name in names if not name.isascii()]
    if not unusual:
        return
    present = set(names)
    pairs = []
    for name in unusual:
        plain = unicodedata.normalize("NFKC", name).translate(_STRAIGHT_QUOTES)
        if plain != name and plain in present:
            pairs.append((name, plain))
    if pairs:
        name, plain = pairs[0]
        log.warning(
            "Keeping apart %s of names that look alike, such as %a and %a", counted(len(pairs), "pair"), name, plain
        )


def read_located_triples(source: Any, reading: Mapping[str, Any]) -> list[tuple[str, Triple]]:
    """Read triples to score, or queries with a question mark, in order. Return each with its location for messages.

    `source` is a file or Python rows, and `reading` holds the keywords of `load_data`. Unlike in a graph, rows that are
    repeated or marked false are kept, and the columns are not checked for plausibility.
    """
    reader = Reader(**reading, reads_queries=True)
    if isinstance(source, str | os.PathLike):
        with explaining_os_errors(source):
            table = read_file(Path(source).expanduser(), reader)
        cleaning.drop_comments([table], reader)
        cleaning.drop_closing_dots([table], reader)
        place = f"{source}, {table.unit}"
    else:
        table = read_object(source, reader)
        place = "Row"
    triples = reader.encoder.decode(table.triples)
    return [(f"{place} {number}", triple) for number, triple in zip(table.numbers.tolist(), triples, strict=True)]
