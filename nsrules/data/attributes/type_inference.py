"""From an attribute's cells to its type and its values.

A cell that does not fit, or that can be read two ways, is named. In the user's own table it is refused. An export of a
database cannot well be mended and has other things to learn from, so there the cell or its attribute is left out.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nsrules.data.attributes import texts as plain
from nsrules.data.attributes.cells import Cells, Outcome
from nsrules.data.attributes.declared import CATEGORY, COMMA, POINT
from nsrules.data.attributes.parsing import Readings, matches, read_dates, read_numbers
from nsrules.data.reader import listed
from nsrules.data.tables.raw_table import loose_form
from nsrules.errors import InputError
from nsrules.graph.attributes import Attribute, Attributes, Kind, date_text
from nsrules.util.display import counted

_ORDERED: tuple[Kind, ...] = ("number", "date")
# The share of the cells that must be numbers, or dates, if the others are to count as mistakes.
_MOST_OF_A_TABLE = 0.5
_MOST_OF_AN_EXPORT = 0.8
_SAMPLE = 200  # texts, which spare a column of other things a whole reading
_MOST_UNITS = 4  # in one warning
_DOUBTS_PER_PROOF = 50  # cells that read two ways; one cell that reads one way settles no more, for it may be a slip


class _Column:
    """One attribute's cells, with the type that they have or that the model's attribute `known` gives them."""

    def __init__(self, cells: Cells, known: Attribute | None) -> None:
        self.cells = cells
        self.known = known
        self.name = cells.attribute
        self.counts = np.bincount(cells.text_ids)  # [D]
        self.is_missing = plain.missing_marks(cells.texts)  # [D]
        self.outcome = Outcome(cells, had_its_type=known is not None)
        self.kind, self.readings = self._type()

    def _read(self, kind: Kind, texts: Any) -> Readings:
        if kind == "number":
            return read_numbers(texts)
        # An export, or a cell with an RDF type, often knows a date only to the year.
        takes_years = not self.cells.origin.is_own_table or self.cells.declared.way == POINT
        return read_dates(texts, takes_years and self.cells.declared.kind != "text")

    def _type(self) -> tuple[Kind, Readings | None]:
        texts = self.cells.texts
        declared = self.cells.declared
        if self.known is not None:
            return self.known.kind, self._read(self.known.kind, texts) if self.known.kind in _ORDERED else None
        if declared.kind in ("category", "boolean", "other"):
            return "category", None
        is_own_table = self.cells.origin.is_own_table
        for kind in _ORDERED:
            if declared.kind == kind and is_own_table:
                return kind, self._read(kind, texts)

        filled = texts.filter(~self.is_missing)
        if plain.are_codes(self.name, filled, is_typed=declared.way == POINT):
            return "category", None
        sample = filled[:: 1 + len(filled) // _SAMPLE]
        kinds: tuple[Kind, ...] = ("date",) if declared.kind in ("text", "date") else _ORDERED
        readings = {kind: self._read(kind, texts) for kind in kinds if self._read(kind, sample).resembles.any()}
        if not readings:
            return "category", None
        # Years alone are numbers, and years beside dates are dates.
        fitting = {kind: self.counts[readings[kind].resembles].sum() for kind in readings}
        kind = max(fitting, key=fitting.__getitem__)
        cell_count = self.counts[~self.is_missing].sum()
        # An export's record numbers mean nothing, but may follow its classes and so give them away.
        if kind == "number" and not is_own_table:
            values = readings[kind].by_way[POINT][~self.is_missing]
            if plain.are_serial_numbers(values, cell_count):
                return "category", None
        share = _MOST_OF_A_TABLE if is_own_table else _MOST_OF_AN_EXPORT
        if fitting[kind] > share * cell_count or declared.kind == kind:
            return kind, readings[kind]
        return "category", None

    def proven_way(self) -> str | None:
        """The way of reading that the file declares, or that enough cells need and that most need."""
        if self.readings is None:
            return None
        if self.cells.declared.way in self.readings.by_way:
            return self.cells.declared.way
        proofs = {way: self.counts[self.readings.only(way)].sum() for way in self.readings.by_way}
        way = max(proofs, key=proofs.__getitem__)
        doubts = self.counts[self.readings.differ].sum()
        return way if proofs[way] and proofs[way] * _DOUBTS_PER_PROOF >= doubts else None

    def finish(self, file_way: str | None) -> Outcome:
        """Make the attribute. `file_way` is how the other columns of the file write this type, if they agree."""
        if self.readings is None:
            self._take_categories()
        elif self.kind == "number" and len(self.cells.declared.units) > 1:
            self._leave_out("numbers in several units")
            self.outcome.remarks.append(
                f"{self.cells.origin.place}: {self.cells.shown!r} is left out, since it mixes the units "
                f"{listed(sorted(self.cells.declared.units), _MOST_UNITS)}. Give it in one unit with --attributes."
            )
        else:
            way = self.proven_way() or self._likely_way(self.readings, file_way)
            if way is not None:
                values = self.readings.by_way[way]
                if not self.cells.origin.is_own_table:  # many hands made it, so 2.5 may well stand beside 2,5
                    values = np.where(np.isnan(values), np.fmax(*self.readings.by_way.values()), values)
                self._take_values(values)
                if self.outcome.attribute is not None:
                    self.outcome.attribute = replace(self.outcome.attribute, way=self.proven_way())
        if self.outcome.attribute is not None and self.is_missing.any():
            where, text = self._first(self.is_missing)
            self.outcome.remarks.append(f"{where}: {text} is taken as a missing value{self._others(self.is_missing)}.")
        return self.outcome

    def _first(self, is_marked: np.ndarray) -> tuple[str, str]:
        """Say where the first marked cell is, and what it holds."""
        where, text_id = self.cells.first(is_marked)
        return where, f"{self.cells.texts[text_id].as_py()!r:.80} under {self.cells.shown!r}"

    def _others(self, is_marked: np.ndarray) -> str:
        others = self.counts[is_marked].sum() - 1
        return f", like {counted(others, 'other cell')}" if others else ""

    def _leave_out(self, reason: str) -> None:
        self.outcome.reason = reason
        self.outcome.left_out = int(self.counts[~self.is_missing].sum())

    def _keep(self, values: np.ndarray, categories: Sequence[str] = ()) -> None:
        """Make the attribute from the value [D] of each text, which is NaN for those that give none."""
        by_cell = values[self.cells.text_ids]
        has_value = ~np.isnan(by_cell)
        entities = self.cells.entities[has_value]
        self.outcome.attribute = Attribute.from_values(self.kind, entities, by_cell[has_value], categories)

    # Numbers and dates.

    def _likely_way(self, readings: Readings, file_way: str | None) -> str | None:
        """Choose a way of reading where the cells prove none, or return None and leave the attribute out."""
        differ = readings.differ
        if not differ.any():
            return next(iter(readings.by_way))
        where, text = self._first(differ)
        _, text_id = self.cells.first(differ)
        shown = {way: self._shown(values[text_id]) for way, values in readings.by_way.items()}
        headers = " or ".join(f"{self.name}:{way} for {value}" for way, value in shown.items())
        is_own_table = self.cells.origin.is_own_table
        if file_way is not None:
            self.outcome.remarks.append(f"{where}: {text} is read as {shown[file_way]}, going by the other columns.")
            return file_way
        if self.known is not None and self.known.way is not None:
            way = self.known.way
            self.outcome.remarks.append(f"{where}: {text} is read as {shown[way]}, going by the earlier values.")
            return way
        if self.kind == "number" and self._has_decimal_points(differ):
            if is_own_table:
                self.outcome.remarks.append(
                    f"{where}: {text} is read as a decimal. If not, head it {self.name}:{COMMA}."
                )
            return POINT
        doubt = f"{where}: {text} can be read as {' or as '.join(shown.values())}"
        if is_own_table:
            raise InputError(f"{doubt}. Say which in the column's header: {headers}.")
        self._leave_out(f"{self.kind}s that can be read two ways")
        self.outcome.remarks.append(f"{doubt}, so the attribute is left out. To use it, give it with --attributes.")
        return None

    def _shown(self, value: float) -> str:
        if self.kind == "date":
            return date_text(value)
        return np.format_float_positional(value, trim="-")

    def _has_decimal_points(self, differ: np.ndarray) -> bool:
        """Whether cells such as 1.234 may be taken as programs write them, since nothing hints at thousands."""
        texts = self.cells.texts
        if self.cells.origin.delimiter == ";" or not matches(texts.filter(differ), r".*\..*").all():
            return False
        doubts = self.counts[differ].sum()
        are_round = 2 * self.counts[differ & matches(texts, r".*00\D*")].sum() > doubts
        stand_among_hundreds = doubts > 1 and matches(texts, r"\D*[1-9]\d\d?\D*").any()
        return not are_round and not stand_among_hundreds

    def _take_values(self, values: np.ndarray) -> None:
        is_stray = np.isnan(values) & ~self.is_missing
        if is_stray.any():
            where, text = self._first(is_stray)
            if self.cells.origin.is_own_table:
                raise InputError(f"{where}: {text} {self._fault(is_stray)}. {self._advice()}")
            self.outcome.remarks.append(f"{where}: {text} {self._fault(is_stray)}, and is left out.")
            self.outcome.left_out = int(self.counts[is_stray].sum())
        if np.isnan(values).all():
            self._leave_out(f"no {self.kind}s that can be read")
        else:
            self._keep(values)

    def _fault(self, is_stray: np.ndarray) -> str:
        _, text_id = self.cells.first(is_stray)
        is_miswritten = self.readings is not None and self.readings.resembles[text_id]
        if not is_miswritten:
            fault = f"is not a {self.kind}"
        elif self.kind == "number":
            fault = "has another unit or decimal mark than the other numbers"
        else:
            fault = "lacks its century, or has another order than the other dates"
        return fault + self._others(is_stray)

    def _advice(self) -> str:
        example = "1234.5" if self.kind == "number" else "2024-12-31"
        mend = f"Write it as in {example}, or leave it empty."
        if self.known is not None:
            return f"The model has this attribute as a {self.kind}. {mend}"
        return f"{mend} If the column holds no {self.kind}s, head it {self.name}:category or {self.name}:ignore."

    # Categories.

    def _take_categories(self) -> None:
        cells = self.cells
        known = () if self.known is None else self.known.categories
        if cells.declared == CATEGORY:
            self.is_missing[:] = False
        else:
            self.is_missing = plain.missing_among_texts(cells.texts, self.is_missing, known)
            is_kept_na = matches(cells.texts, "NA") & ~self.is_missing
            if is_kept_na.any() and not known:
                where, text = self._first(is_kept_na)
                self.outcome.remarks.append(f"{where}: {text} is taken as a category. A missing value is empty.")
        filled = cells.texts.filter(~self.is_missing)
        reason = self._why_no_category(filled)
        if reason is not None:
            self._leave_out(reason)
            return

        categories = plain.merged_spellings(cells.texts.to_pylist(), known)
        if plain.are_booleans(known):
            categories = plain.spelled_alike(categories, known)
        elif cells.declared.kind == "boolean":
            categories = plain.spelled_alike(categories, ["true", "false"])
        elif plain.are_booleans(filled.to_pylist()):
            commonest_first = np.argsort(-self.counts[~self.is_missing], kind="stable")
            categories = plain.spelled_alike(categories, filled.take(commonest_first).to_pylist())
        self._keep(np.where(self.is_missing, np.nan, np.arange(len(categories))), categories)
        self._remark_on_lookalikes(categories, known)

    def _remark_on_lookalikes(self, categories: list[str], known: Sequence[str]) -> None:
        """Categories such as `red` and `Red` are kept apart, as names are, but that is seldom meant."""
        usual = {loose_form(category): category for category in known}
        for text_id in np.argsort(-self.counts, kind="stable").tolist():
            category = categories[text_id]
            other = usual.setdefault(loose_form(category), category)
            if other != category and category not in known and not self.is_missing[text_id]:
                where, text = self._first(np.arange(len(categories)) == text_id)
                self.outcome.remarks.append(f"{where}: {text} looks like {other!r:.80}, but is another category.")
                return

    def _why_no_category(self, filled: Any) -> str | None:
        declared = self.cells.declared.kind
        if not len(filled):
            return "no values"
        is_boolean = plain.are_booleans(filled[:_SAMPLE].to_pylist())
        if self.known is not None or declared in ("category", "boolean") or is_boolean:
            return None
        if declared == "other":
            return "a type that rules cannot test"
        return plain.why_no_category(filled, int(self.counts[~self.is_missing].sum()))


def read_attributes(all_cells: Sequence[Cells], known: Attributes) -> list[Outcome]:
    """Return the outcome for each attribute's cells. One that a model has already, in `known`, keeps its type."""
    columns = [_Column(cells, known.get(cells.attribute)) for cells in all_cells]
    ways = defaultdict(set)  # by file and type, the ways that its columns prove
    for column in columns:
        way = column.proven_way()
        if way is not None and column.cells.origin.is_own_table:
            ways[column.cells.origin, column.kind].add(way)
    file_ways = {key: found.pop() for key, found in ways.items() if len(found) == 1}
    return [column.finish(file_ways.get((column.cells.origin, column.kind))) for column in columns]
