"""Columns that mark some rows as false."""

from collections.abc import Iterable
from enum import IntEnum

import numpy as np

from nsrules.data import vocabulary
from nsrules.data.sheets import Block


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


_SPELLINGS = {
    Mark.BLANK: ("", "?", "na", "n/a", "<na>", "nan", "none", "null", "unknown", "\\n"),
    Mark.ONE: ("1", "+1", "1.0", "1,0", "1.00"),
    Mark.ZERO: ("0", "0.0", "0,0", "0.00", "-1", "-1.0", "-1,0", "-1.00", "−1"),
    Mark.YES: ("true", "t", "yes", "y", "+", "positive", "pos", "correct", "valid", "confirmed", "accepted"),
    Mark.NO: (
        "false",
        "no",
        "negative",
        "neg",
        "incorrect",
        "invalid",
        "not",
        "negated",
        "refuted",
        "rejected",
        "wrong",
    ),
    Mark.SHORT_NO: ("f", "n", "-"),
}
_MARKS = {spelling: mark for mark, spellings in _SPELLINGS.items() for spelling in spellings}
_NEGATIONS = {"not", "negated", "negative", "neg", "refuted"}  # in a column named `negated`, these mean yes
_STRAY_SHARE = 0.2  # of cells that are no marks, up to which a column with a telling name is one of marks
_MOST_NAMED = 5  # unknown values in one message
_MOST_OTHERS = 200  # cells that are no marks, after which a column is no longer watched


def only_marks(values: set[str]) -> bool:
    """Whether there are values, and all say yes or no."""
    return bool(values) and values <= _MARKS.keys()


def _plain_name(name: str) -> str:
    """`is_negated:boolean` becomes `negated`."""
    return vocabulary.word(name.partition(":")[0]).removeprefix("is")


def names_truth(name: str) -> bool:
    """Whether a column of this name says which rows are true, or which are false."""
    return _plain_name(name) in vocabulary.TRUTH_WORDS | vocabulary.NEGATION_WORDS


class MarkColumn:
    """A column beside head, relation and tail, with what its cells would say if it marked rows as false."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.negates = _plain_name(name) in vocabulary.NEGATION_WORDS
        self.has_clear_name = self.negates or _plain_name(name) in vocabulary.CLEAR_TRUTH_WORDS
        self.unknown_values: list[str] = []  # the first few
        self.marks = np.empty(0, np.uint8)  # [F], once the file is read

    def mark(self, cell: str) -> Mark:
        """Return what a cell says, and note it if that is not known."""
        text = cell.strip().lower()
        if self.negates and text in _NEGATIONS:
            return Mark.YES
        if text in _MARKS:
            return _MARKS[text]
        if len(self.unknown_values) < _MOST_NAMED and cell not in self.unknown_values:
            self.unknown_values.append(cell)
        if self.has_clear_name and (vocabulary.TIME.fullmatch(text) or vocabulary.YEAR.match(text)):
            return Mark.TIME
        return Mark.OTHER

    def _settled(self) -> np.ndarray:
        """The marks, with each short no as what it means in this column."""
        is_yes_or_no = Mark.YES in self.marks and Mark.OTHER not in self.marks
        meaning = Mark.NO if self.negates or is_yes_or_no else Mark.OTHER
        return np.where(self.marks == Mark.SHORT_NO, np.uint8(meaning), self.marks)

    @property
    def kinds(self) -> set[Mark]:
        """The marks that occur, without the blank."""
        return set(map(Mark, np.unique(self._settled()))) - {Mark.BLANK}

    @property
    def false_rows(self) -> np.ndarray:
        if self.negates:
            return np.isin(self._settled(), [Mark.ONE, Mark.YES, Mark.TIME])  # such as the day it was retracted
        return np.isin(self._settled(), [Mark.ZERO, Mark.NO])

    @property
    def true_rows(self) -> np.ndarray:
        return np.isin(self.marks, [Mark.ONE, Mark.YES])

    def unclear_rows(self, named_by_user: bool) -> np.ndarray:
        """The rows that say neither true nor false. A column such as `status` may hold other words beside those."""
        if self.negates:
            return self._settled() == Mark.OTHER
        if named_by_user or self.has_clear_name or self.kinds & {Mark.ONE, Mark.ZERO}:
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
        return bool((self._settled() == Mark.OTHER).sum() <= _STRAY_SHARE * np.count_nonzero(self.marks))

    def may_mark(self, alone: bool) -> bool:
        """Whether its cells alone suggest it. True and false are common properties, unless no other column is there."""
        if _plain_name(self.name) in vocabulary.BOOKKEEPING_WORDS:
            return False
        return self.kinds == {Mark.ONE, Mark.ZERO} or (alone and self.kinds == {Mark.YES, Mark.NO})

    def may_hold_decisions(self) -> bool:
        """Whether, beside a list of predictions, it may be where a reviewer has written yes or no."""
        if _plain_name(self.name) in vocabulary.BOOKKEEPING_WORDS | vocabulary.WEIGHT_WORDS:
            return False
        if self.name.endswith("_label"):  # of an entity, which may be a number
            return False
        return bool(self.kinds & {Mark.YES, Mark.NO}) or (bool(self.kinds) and Mark.OTHER not in self.kinds)


class MarkWatcher:
    """Collects the marks of a table's other columns while it is read, and soon gives up on those that hold none."""

    def __init__(self, names: dict[int, str], wanted: Iterable[int]) -> None:
        self.columns = {index: MarkColumn(name) for index, name in names.items()}
        self.seen = {index: bytearray() for index in names}
        self.others = dict.fromkeys(names, 0)
        self.kept = {*wanted, *(index for index, name in names.items() if names_truth(name))}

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
