"""Detect and interpret truth columns, which mark each row of a table as true or false."""

from collections.abc import Collection, Iterable
from enum import IntEnum

import numpy as np

from nsrules.data.attributes import syntax
from nsrules.data.tables import header_names
from nsrules.data.tables.raw_table import RowBatch


class Mark(IntEnum):
    """The meaning of one cell of a possible truth column."""

    BLANK = 0
    ONE = 1
    ZERO = 2  # or −1
    YES = 3
    NO = 4
    OTHER = 5
    SHORT_NO = 6  # "n" or "-", which means no only in a column of yes and no
    TIME = 7  # distinguished from OTHER only in a column with an unambiguous name, such as `valid`
    CROSS = 8  # "x", which means yes only as the sole mark of a column that the user named
    UNSURE = 9


_SPELLINGS = {
    Mark.BLANK: ("", "na", "n/a", "<na>", "nan", "none", "null", "\\n"),
    Mark.UNSURE: ("?", "unknown"),
    Mark.ONE: ("1", "+1", "1.0", "1,0", "1.00"),
    Mark.ZERO: ("0", "0.0", "0,0", "0.00", "-1", "-1.0", "-1,0", "-1.00", "−1"),
    Mark.YES: ("true", "t", "yes", "y", "+"),
    Mark.NO: ("false", "no"),
    Mark.SHORT_NO: ("f", "n", "-"),
}
# These words judge the row itself, whatever the column's name: "ok" means yes under `correct`, and no under `wrong`.
_ACCEPTANCES = {"positive", "pos", "correct", "valid", "confirmed", "accept", "accepted", "approved", "keep", "ok"}
_REJECTIONS = {"negative", "neg", "incorrect", "invalid", "not", "negated", "refuted", "reject", "rejected", "wrong"}
_MARKS = {spelling: mark for mark, spellings in _SPELLINGS.items() for spelling in spellings}
_MAX_UNRECOGNISED_SHARE = 0.2  # the maximum fraction of unrecognised cells in a truth column named like `label`
_MAX_LISTED = 5  # unknown values in one message
_MAX_UNRECOGNISED = 200  # unrecognised cells after which a column is ruled out


def only_marks(values: set[str]) -> bool:
    """Whether the set is not empty, and all its values are recognised marks."""
    return bool(values) and values <= _MARKS.keys() | _ACCEPTANCES | _REJECTIONS


def _plain_name(name: str) -> str:
    """`is_negated:boolean` becomes `negated`."""
    return header_names.header_key(name.partition(":")[0]).removeprefix("is")


def is_truth_name(name: str) -> bool:
    """Whether this is a known name for a column that marks true rows or false rows."""
    return _plain_name(name) in header_names.TRUTH_WORDS | header_names.NEGATION_WORDS


def is_from_complete(header: Iterable[str]) -> bool:
    """Whether a header has most of the columns that `complete` writes. A reviewer may have deleted some."""
    found = header_names.PREDICTION_WORDS.intersection(map(_plain_name, header))
    return len(found) >= 3 and not found.isdisjoint(("rule", "mirror"))


def added_by_reviewer(names: dict[int, str]) -> set[int]:
    """Return the indexes of the columns that `complete` did not write. Of two with one name, it wrote the first."""
    first_index = {_plain_name(name): index for index, name in reversed(names.items())}
    written = header_names.PREDICTION_WORDS | header_names.OPTIONAL_PREDICTION_WORDS
    return names.keys() - {index for name, index in first_index.items() if name in written}


class MarkColumn:
    """A column other than head, relation and tail, with its cells interpreted as if it were a truth column."""

    def __init__(self, name: str, named_by_user: bool) -> None:
        self.name = name
        self.named_by_user = named_by_user  # as the truth column
        self.negates = _plain_name(name) in header_names.NEGATION_WORDS
        self.has_clear_name = self.negates or _plain_name(name) in header_names.CLEAR_TRUTH_WORDS
        self.unknown_values: list[str] = []  # the first few
        self.marks = np.empty(0, np.uint8)  # [F], once the file is read

    def mark(self, cell: str) -> Mark:
        """Interpret one cell, and record its text if it is not recognised."""
        text = cell.strip().lower()
        if text in _ACCEPTANCES:
            return Mark.NO if self.negates else Mark.YES
        if text in _REJECTIONS:
            return Mark.YES if self.negates else Mark.NO
        if text in _MARKS:
            return _MARKS[text]
        if len(self.unknown_values) < _MAX_LISTED and cell not in self.unknown_values:
            self.unknown_values.append(cell)
        if text == "x":
            return Mark.CROSS
        if self.has_clear_name and (syntax.TIME.fullmatch(text) or syntax.YEAR.match(text)):
            return Mark.TIME
        return Mark.OTHER

    def _resolved(self) -> np.ndarray:
        """Return the marks, with SHORT_NO and CROSS resolved according to the rest of the column."""
        is_yes_or_no = Mark.YES in self.marks and Mark.OTHER not in self.marks
        only_crosses = np.isin(self.marks, [Mark.BLANK, Mark.UNSURE, Mark.CROSS]).all()
        resolved = self.marks.copy()
        resolved[self.marks == Mark.SHORT_NO] = Mark.NO if self.negates or is_yes_or_no else Mark.OTHER
        resolved[self.marks == Mark.CROSS] = Mark.YES if only_crosses and self.named_by_user else Mark.OTHER
        return resolved

    @property
    def kinds(self) -> set[Mark]:
        """The distinct marks that occur, other than BLANK and UNSURE."""
        return set(map(Mark, np.unique(self._resolved()))) - {Mark.BLANK, Mark.UNSURE}

    @property
    def false_rows(self) -> np.ndarray:
        if self.negates:
            return np.isin(self._resolved(), [Mark.ONE, Mark.YES, Mark.TIME])  # such as the day it was retracted
        return np.isin(self._resolved(), [Mark.ZERO, Mark.NO])

    @property
    def true_rows(self) -> np.ndarray:
        if self.negates:
            return np.isin(self._resolved(), [Mark.BLANK, Mark.ZERO, Mark.NO])
        return np.isin(self._resolved(), [Mark.ONE, Mark.YES])

    def unclear_rows(self) -> np.ndarray:
        """Return a mask of the rows with an invalid mark. A column such as `status` may validly hold other words."""
        if self.negates:
            return self._resolved() == Mark.OTHER
        if self.named_by_user or self.has_clear_name or self.kinds & {Mark.ONE, Mark.ZERO}:
            return np.isin(self._resolved(), [Mark.OTHER, Mark.TIME])
        return np.zeros(len(self.marks), bool)

    def evidently_marks(self) -> bool:
        """Whether both its name and its cells show a truth column. A `label` from 0 to 9 is a class instead."""
        if not is_truth_name(self.name):
            return False
        if self.negates or Mark.NO in self.kinds:
            return True
        if self.has_clear_name:  # unless it mostly says when each fact held
            return bool(2 * (self.marks == Mark.TIME).sum() < np.count_nonzero(self.marks))
        unrecognised = (self._resolved() == Mark.OTHER).sum()
        is_label = _plain_name(self.name) in header_names.LABEL_WORDS
        return is_label and bool(unrecognised <= _MAX_UNRECOGNISED_SHARE * np.count_nonzero(self.marks))

    def may_mark(self, alone: bool) -> bool:
        """Whether its cells suggest a truth column.

        Boolean properties are common, so yes and no count only if it is `alone`, the table's only extra column.
        """
        name = _plain_name(self.name)
        if name in header_names.BOOKKEEPING_WORDS:
            return False
        if alone and self.has_only_ticks():
            return True
        if name in header_names.CLASS_WORDS or is_truth_name(self.name):
            return bool(self.false_rows.any()) and Mark.OTHER not in self.kinds
        return self.kinds == {Mark.ONE, Mark.ZERO} or (alone and self.kinds == {Mark.YES, Mark.NO})

    def has_only_ticks(self) -> bool:
        """Tell whether some cells say yes or x and all others are blank, as when a reviewer selects rows."""
        marks = set(np.unique(self.marks).tolist())
        return not self.negates and marks in ({Mark.BLANK, Mark.YES}, {Mark.BLANK, Mark.CROSS})

    def is_understood(self) -> bool:
        """Whether it has the name of a truth column, and every cell is recognised."""
        return is_truth_name(self.name) and Mark.OTHER not in self.kinds

    def is_row_index(self) -> bool:
        """Whether it is the index that pandas or R writes, which has 0 and 1 at most once each."""
        has_its_name = _plain_name(self.name) in ("1", "unnamed0", "index", "indexlevel0")
        counts = np.bincount(self.marks, minlength=len(Mark))
        numbers = counts[Mark.OTHER] + min(counts[Mark.ZERO], 1) + min(counts[Mark.ONE], 1)
        return has_its_name and numbers == len(self.marks) and all(map(str.isdecimal, self.unknown_values))


class MarkCollector:
    """Collects the marks of a table's extra columns while reading, and soon drops columns that hold other text."""

    def __init__(self, names: dict[int, str], wanted: Collection[int], keeps_all: bool) -> None:
        self.columns = {index: MarkColumn(name, index in wanted) for index, name in names.items()}
        self.seen = {index: bytearray() for index in names}
        self.others = dict.fromkeys(names, 0)
        self.kept = {index for index, name in names.items() if keeps_all or index in wanted or is_truth_name(name)}

    def add(self, batch: RowBatch) -> None:
        for index, column in list(self.columns.items()):
            cells = batch.cells(index)
            mark_of = {cell: column.mark(cell) for cell in dict.fromkeys(cells)}
            marks = bytes(map(mark_of.__getitem__, cells))
            self.seen[index] += marks
            self.others[index] += marks.count(Mark.OTHER)
            if self.others[index] > _MAX_UNRECOGNISED and index not in self.kept:
                del self.columns[index]

    def finish(self) -> dict[int, MarkColumn]:
        """Return the columns that were not dropped, by index."""
        for index, column in self.columns.items():
            column.marks = np.frombuffer(self.seen[index], np.uint8)
        return self.columns
