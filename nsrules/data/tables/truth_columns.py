"""Columns that mark some rows as false."""

from collections.abc import Collection, Iterable
from enum import IntEnum

import numpy as np

from nsrules.data.attributes import syntax
from nsrules.data.tables import header_names
from nsrules.data.tables.raw_table import Block


class Mark(IntEnum):
    """What one cell says."""

    BLANK = 0
    ONE = 1
    ZERO = 2  # or −1
    YES = 3
    NO = 4
    OTHER = 5
    SHORT_NO = 6  # "n" or "-", which means no only in a column of yes and no
    TIME = 7  # told from OTHER only in a column whose name is clear, such as `valid`
    CROSS = 8  # "x", which is a tick only as the sole mark of a column that the user has named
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
# Verdicts judge the row itself, whatever the column asks: "ok" means yes under `correct`, and no under `wrong`.
_ACCEPTANCES = {"positive", "pos", "correct", "valid", "confirmed", "accept", "accepted", "approved", "keep", "ok"}
_REJECTIONS = {"negative", "neg", "incorrect", "invalid", "not", "negated", "refuted", "reject", "rejected", "wrong"}
_MARKS = {spelling: mark for mark, spellings in _SPELLINGS.items() for spelling in spellings}
_STRAY_SHARE = 0.2  # of cells that are no marks, up to which a column with a telling name is one of marks
_MOST_NAMED = 5  # unknown values in one message
_MOST_OTHERS = 200  # cells that are no marks, after which a column is no longer watched


def only_marks(values: set[str]) -> bool:
    """Whether there are values, and all say yes or no."""
    return bool(values) and values <= _MARKS.keys() | _ACCEPTANCES | _REJECTIONS


def _plain_name(name: str) -> str:
    """`is_negated:boolean` becomes `negated`."""
    return header_names.word(name.partition(":")[0]).removeprefix("is")


def names_truth(name: str) -> bool:
    """Whether a column of this name says which rows are true, or which are false."""
    return _plain_name(name) in header_names.TRUTH_WORDS | header_names.NEGATION_WORDS


def is_from_complete(header: Iterable[str]) -> bool:
    """Whether a header has most of the columns that `complete` writes. A reviewer may have deleted some."""
    found = header_names.SHORTLIST_WORDS.intersection(map(_plain_name, header))
    return len(found) >= 3 and not found.isdisjoint(("rule", "mirror"))


def added_by_reviewer(names: dict[int, str]) -> set[int]:
    """The indexes of the columns that `complete` did not write. Of two with one name, it wrote the first."""
    first_index = {_plain_name(name): index for index, name in reversed(names.items())}
    written = header_names.SHORTLIST_WORDS | header_names.SHORTLIST_EXTRAS
    return names.keys() - {index for name, index in first_index.items() if name in written}


class MarkColumn:
    """A column beside head, relation and tail, with what its cells would say if it marked rows as false."""

    def __init__(self, name: str, named_by_user: bool) -> None:
        self.name = name
        self.named_by_user = named_by_user  # as the column that marks rows
        self.negates = _plain_name(name) in header_names.NEGATION_WORDS
        self.has_clear_name = self.negates or _plain_name(name) in header_names.CLEAR_TRUTH_WORDS
        self.unknown_values: list[str] = []  # the first few
        self.marks = np.empty(0, np.uint8)  # [F], once the file is read

    def mark(self, cell: str) -> Mark:
        """Return what a cell says, and note it if that is not known."""
        text = cell.strip().lower()
        if text in _ACCEPTANCES:
            return Mark.NO if self.negates else Mark.YES
        if text in _REJECTIONS:
            return Mark.YES if self.negates else Mark.NO
        if text in _MARKS:
            return _MARKS[text]
        if len(self.unknown_values) < _MOST_NAMED and cell not in self.unknown_values:
            self.unknown_values.append(cell)
        if self.named_by_user and text == "x":
            return Mark.CROSS
        if self.has_clear_name and (syntax.TIME.fullmatch(text) or syntax.YEAR.match(text)):
            return Mark.TIME
        return Mark.OTHER

    def _settled(self) -> np.ndarray:
        """The marks, with each short no and each cross as what it means in this column."""
        is_yes_or_no = Mark.YES in self.marks and Mark.OTHER not in self.marks
        only_crosses = np.isin(self.marks, [Mark.BLANK, Mark.UNSURE, Mark.CROSS]).all()
        settled = self.marks.copy()
        settled[self.marks == Mark.SHORT_NO] = Mark.NO if self.negates or is_yes_or_no else Mark.OTHER
        settled[self.marks == Mark.CROSS] = Mark.YES if only_crosses else Mark.OTHER
        return settled

    @property
    def kinds(self) -> set[Mark]:
        """The marks that occur, without those that decide nothing."""
        return set(map(Mark, np.unique(self._settled()))) - {Mark.BLANK, Mark.UNSURE}

    @property
    def false_rows(self) -> np.ndarray:
        if self.negates:
            return np.isin(self._settled(), [Mark.ONE, Mark.YES, Mark.TIME])  # such as the day it was retracted
        return np.isin(self._settled(), [Mark.ZERO, Mark.NO])

    @property
    def true_rows(self) -> np.ndarray:
        if self.negates:
            return np.isin(self._settled(), [Mark.BLANK, Mark.ZERO, Mark.NO])
        return np.isin(self._settled(), [Mark.ONE, Mark.YES])

    def unclear_rows(self) -> np.ndarray:
        """The rows that say neither true nor false. A column such as `status` may hold other words beside those."""
        if self.negates:
            return self._settled() == Mark.OTHER
        if self.named_by_user or self.has_clear_name or self.kinds & {Mark.ONE, Mark.ZERO}:
            return np.isin(self._settled(), [Mark.OTHER, Mark.TIME])
        return np.zeros(len(self.marks), bool)

    def evidently_marks(self) -> bool:
        """Whether its name and its cells both say so. A `label` from 0 to 9 is a class, and marks nothing."""
        if not names_truth(self.name):
            return False
        if self.negates or Mark.NO in self.kinds:
            return True
        if self.has_clear_name:  # unless it mostly says when each fact held
            return bool(2 * (self.marks == Mark.TIME).sum() < np.count_nonzero(self.marks))
        strays = (self._settled() == Mark.OTHER).sum()
        is_label = _plain_name(self.name) in header_names.LABEL_WORDS
        return is_label and bool(strays <= _STRAY_SHARE * np.count_nonzero(self.marks))

    def may_mark(self, alone: bool) -> bool:
        """Whether its cells alone suggest it. True and false are common properties, unless no other column is there."""
        name = _plain_name(self.name)
        if name in header_names.BOOKKEEPING_WORDS:
            return False
        if name in header_names.CLASS_WORDS or names_truth(self.name):
            return bool(self.false_rows.any()) and Mark.OTHER not in self.kinds
        return self.kinds == {Mark.ONE, Mark.ZERO} or (alone and self.kinds == {Mark.YES, Mark.NO})

    def is_understood(self) -> bool:
        """Whether its name says that it marks rows, and each cell is blank or says yes or no."""
        return names_truth(self.name) and Mark.OTHER not in self.kinds

    def is_row_index(self) -> bool:
        """Whether it is the index that pandas or R writes, which has 0 and 1 at most once each."""
        has_its_name = _plain_name(self.name) in ("1", "unnamed0", "index", "indexlevel0")
        counts = np.bincount(self.marks, minlength=len(Mark))
        numbers = counts[Mark.OTHER] + min(counts[Mark.ZERO], 1) + min(counts[Mark.ONE], 1)
        return has_its_name and numbers == len(self.marks) and all(map(str.isdecimal, self.unknown_values))


class MarkWatcher:
    """Collects the marks of a table's other columns while it is read, and soon gives up on those that hold none."""

    def __init__(self, names: dict[int, str], wanted: Collection[int], keeps_all: bool) -> None:
        self.columns = {index: MarkColumn(name, index in wanted) for index, name in names.items()}
        self.seen = {index: bytearray() for index in names}
        self.others = dict.fromkeys(names, 0)
        self.kept = {index for index, name in names.items() if keeps_all or index in wanted or names_truth(name)}

    def watch(self, block: Block) -> None:
        for index, column in list(self.columns.items()):
            cells = block.cells(index)
            mark_of = {cell: column.mark(cell) for cell in dict.fromkeys(cells)}
            marks = bytes(map(mark_of.__getitem__, cells))
            self.seen[index] += marks
            self.others[index] += marks.count(Mark.OTHER)
            if self.others[index] > _MOST_OTHERS and index not in self.kept:
                del self.columns[index]

    def finish(self) -> dict[int, MarkColumn]:
        """The columns that were watched to the end, by their indexes."""
        for index, column in self.columns.items():
            column.marks = np.frombuffer(self.seen[index], np.uint8)
        return self.columns
