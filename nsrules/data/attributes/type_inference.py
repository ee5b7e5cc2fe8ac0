"""Infer each attribute's type (number, date or category) from its cells, and parse its values.

An invalid or ambiguous cell is reported with its location. In a table that the user wrote, it is an error. A database
export is hard to correct and has other data to learn from, so there the cell or its attribute is dropped with a
warning.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nsrules.data.attributes import categorical
from nsrules.data.attributes.cells import AttributeCells, ParseResult
from nsrules.data.attributes.declared_types import CATEGORY, COMMA, POINT
from nsrules.data.attributes.parsing import ParsedValues, matches, parse_dates, parse_numbers
from nsrules.data.reader import listed
from nsrules.data.tables.raw_table import normalized
from nsrules.errors import InputError
from nsrules.graph.attributes import Attribute, Attributes, Kind, date_text
from nsrules.util.display import counted

_ORDERED: tuple[Kind, ...] = ("number", "date")
# If more than this fraction of the cells are numbers, or dates, the column has that type and the rest are invalid.
_MIN_VALID_IN_TABLE = 0.5
_MIN_VALID_IN_EXPORT = 0.8
_SAMPLE = 200  # texts that are tried first, to avoid parsing a whole column of another type
_MAX_LISTED = 4  # units in one warning
_AMBIGUOUS_PER_UNAMBIGUOUS = 50  # how many ambiguous cells one unambiguous cell can decide; it may be a typo


class _Column:
    """Parses one attribute's cells. The type is that of the model's attribute `known`, or else is inferred."""

    def __init__(self, cells: AttributeCells, known: Attribute | None) -> None:
        self.cells = cells
        self.known = known
        self.name = cells.attribute
        self.counts = np.bincount(cells.text_ids)  # [D]
        self.is_missing = categorical.missing_marks(cells.texts)  # [D]
        self.result = ParseResult(cells, type_was_known=known is not None)
        self.kind, self.parsed = self._type()

    def _read(self, kind: Kind, texts: Any) -> ParsedValues:
        if kind == "number":
            return parse_numbers(texts)
        # Exports and typed RDF literals often give only the year of a date.
        takes_years = not self.cells.origin.is_user_table or self.cells.declared.notation == POINT
        return parse_dates(texts, takes_years and self.cells.declared.kind != "text")

    def _type(self) -> tuple[Kind, ParsedValues | None]:
        texts = self.cells.texts
        declared = self.cells.declared
        if self.known is not None:
            return self.known.kind, self._read(self.known.kind, texts) if self.known.kind in _ORDERED else None
        if declared.kind in ("category", "boolean", "other"):
            return "category", None
        is_user_table = self.cells.origin.is_user_table
        for kind in _ORDERED:
            if declared.kind == kind and is_user_table:
                return kind, self._read(kind, texts)

        filled = texts.filter(~self.is_missing)
        if categorical.are_codes(self.name, filled, is_typed=declared.notation == POINT):
            return "category", None
        sample = filled[:: 1 + len(filled) // _SAMPLE]
        kinds: tuple[Kind, ...] = ("date",) if declared.kind in ("text", "date") else _ORDERED
        parsed = {kind: self._read(kind, texts) for kind in kinds if self._read(kind, sample).resembles.any()}
        if not parsed:
            return "category", None
        # Years alone are numbers, and years beside dates are dates.
        fitting = {kind: self.counts[parsed[kind].resembles].sum() for kind in parsed}
        kind = max(fitting, key=fitting.__getitem__)
        cell_count = self.counts[~self.is_missing].sum()
        # An export's serial numbers carry no meaning, but may be ordered by class and so leak the classes.
        if kind == "number" and not is_user_table:
            values = parsed[kind].by_notation[POINT][~self.is_missing]
            if categorical.are_serial_numbers(values, cell_count):
                return "category", None
        share = _MIN_VALID_IN_TABLE if is_user_table else _MIN_VALID_IN_EXPORT
        if fitting[kind] > share * cell_count or declared.kind == kind:
            return kind, parsed[kind]
        return "category", None

    def evident_notation(self) -> str | None:
        """Return the notation that the file declares or that enough unambiguous cells show, or None."""
        if self.parsed is None:
            return None
        if self.cells.declared.notation in self.parsed.by_notation:
            return self.cells.declared.notation
        unambiguous = {notation: self.counts[self.parsed.only(notation)].sum() for notation in self.parsed.by_notation}
        notation = max(unambiguous, key=unambiguous.__getitem__)
        ambiguous = self.counts[self.parsed.differ].sum()
        evidence = unambiguous[notation]
        return notation if evidence and evidence * _AMBIGUOUS_PER_UNAMBIGUOUS >= ambiguous else None

    def finish(self, file_notation: str | None) -> ParseResult:
        """Build the attribute. `file_notation` is the notation of the file's columns of this type, if they agree."""
        if self.parsed is None:
            self._take_categories()
        elif self.kind == "number" and len(self.cells.declared.units) > 1:
            self._drop("numbers in several units")
            self.result.warnings.append(
                f"{self.cells.origin.place}: {self.cells.shown!r} is left out, since it mixes the units "
                f"{listed(sorted(self.cells.declared.units), _MAX_LISTED)}. Give it in one unit with --attributes."
            )
        else:
            notation = self.evident_notation() or self._likely_notation(self.parsed, file_notation)
            if notation is not None:
                values = self.parsed.by_notation[notation]
                if not self.cells.origin.is_user_table:  # an export has many authors, so it may mix 2.5 with 2,5
                    values = np.where(np.isnan(values), np.fmax(*self.parsed.by_notation.values()), values)
                self._take_values(values)
                if self.result.attribute is not None:
                    self.result.attribute = replace(self.result.attribute, way=self.evident_notation())
        if self.result.attribute is not None and self.is_missing.any():
            where, text = self._first(self.is_missing)
            self.result.warnings.append(f"{where}: {text} is taken as a missing value{self._others(self.is_missing)}.")
        return self.result

    def _first(self, is_marked: np.ndarray) -> tuple[str, str]:
        """Return the location of the first marked cell, and a description of its text."""
        where, text_id = self.cells.first(is_marked)
        return where, f"{self.cells.texts[text_id].as_py()!r:.80} under {self.cells.shown!r}"

    def _others(self, is_marked: np.ndarray) -> str:
        others = self.counts[is_marked].sum() - 1
        return f", like {counted(others, 'other cell')}" if others else ""

    def _drop(self, reason: str) -> None:
        self.result.reason = reason
        self.result.left_out = int(self.counts[~self.is_missing].sum())

    def _keep(self, values: np.ndarray, categories: Sequence[str] = ()) -> None:
        """Build the attribute from the values [D] of the distinct texts. NaN means no value."""
        by_cell = values[self.cells.text_ids]
        has_value = ~np.isnan(by_cell)
        entities = self.cells.entities[has_value]
        self.result.attribute = Attribute.from_values(self.kind, entities, by_cell[has_value], categories)

    # Numbers and dates.

    def _likely_notation(self, parsed: ParsedValues, file_notation: str | None) -> str | None:
        """Choose a notation when the cells do not determine one. Return None if the attribute must be dropped."""
        differ = parsed.differ
        if not differ.any():
            return next(iter(parsed.by_notation))
        where, text = self._first(differ)
        _, text_id = self.cells.first(differ)
        shown = {notation: self._shown(values[text_id]) for notation, values in parsed.by_notation.items()}
        headers = " or ".join(f"{self.name}:{notation} for {value}" for notation, value in shown.items())
        is_user_table = self.cells.origin.is_user_table
        if file_notation is not None:
            self.result.warnings.append(
                f"{where}: {text} is read as {shown[file_notation]}, going by the other columns."
            )
            return file_notation
        if self.known is not None and self.known.way is not None:
            notation = self.known.way
            self.result.warnings.append(f"{where}: {text} is read as {shown[notation]}, going by the earlier values.")
            return notation
        if self.kind == "number" and self._has_decimal_points(differ):
            if is_user_table:
                self.result.warnings.append(
                    f"{where}: {text} is read as a decimal. If not, head it {self.name}:{COMMA}."
                )
            return POINT
        ambiguity = f"{where}: {text} can be read as {' or as '.join(shown.values())}"
        if is_user_table:
            raise InputError(f"{ambiguity}. Say which in the column's header: {headers}.")
        self._drop(f"{self.kind}s that can be read two ways")
        self.result.warnings.append(f"{ambiguity}, so the attribute is left out. To use it, give it with --attributes.")
        return None

    def _shown(self, value: float) -> str:
        if self.kind == "date":
            return date_text(value)
        return np.format_float_positional(value, trim="-")

    def _has_decimal_points(self, differ: np.ndarray) -> bool:
        """Whether the dot in cells such as 1.234 can be taken as a decimal point, since nothing suggests thousands."""
        texts = self.cells.texts
        if self.cells.origin.delimiter == ";" or not matches(texts.filter(differ), r".*\..*").all():
            return False
        ambiguous = self.counts[differ].sum()
        are_round = 2 * self.counts[differ & matches(texts, r".*00\D*")].sum() > ambiguous
        stand_among_hundreds = ambiguous > 1 and matches(texts, r"\D*[1-9]\d\d?\D*").any()
        return not are_round and not stand_among_hundreds

    def _take_values(self, values: np.ndarray) -> None:
        is_invalid = np.isnan(values) & ~self.is_missing
        if is_invalid.any():
            where, text = self._first(is_invalid)
            if self.cells.origin.is_user_table:
                raise InputError(f"{where}: {text} {self._problem(is_invalid)}. {self._advice()}")
            self.result.warnings.append(f"{where}: {text} {self._problem(is_invalid)}, and is left out.")
            self.result.left_out = int(self.counts[is_invalid].sum())
        if np.isnan(values).all():
            self._drop(f"no {self.kind}s that can be read")
        else:
            self._keep(values)

    def _problem(self, is_invalid: np.ndarray) -> str:
        _, text_id = self.cells.first(is_invalid)
        is_miswritten = self.parsed is not None and self.parsed.resembles[text_id]
        if not is_miswritten:
            problem = f"is not a {self.kind}"
        elif self.kind == "number":
            problem = "has another unit or decimal mark than the other numbers"
        else:
            problem = "lacks its century, or has another order than the other dates"
        return problem + self._others(is_invalid)

    def _advice(self) -> str:
        example = "1234.5" if self.kind == "number" else "2024-12-31"
        fix = f"Write it as in {example}, or leave it empty."
        if self.known is not None:
            return f"The model has this attribute as a {self.kind}. {fix}"
        return f"{fix} If the column holds no {self.kind}s, name it {self.name}:category or {self.name}:ignore."

    # Categories.

    def _take_categories(self) -> None:
        cells = self.cells
        known = () if self.known is None else self.known.categories
        if cells.declared == CATEGORY:
            self.is_missing[:] = False
        else:
            self.is_missing = categorical.missing_among_texts(cells.texts, self.is_missing, known)
            is_kept_na = matches(cells.texts, "NA") & ~self.is_missing
            if is_kept_na.any() and not known:
                where, text = self._first(is_kept_na)
                self.result.warnings.append(f"{where}: {text} is taken as a category. A missing value is empty.")
        filled = cells.texts.filter(~self.is_missing)
        reason = self._why_no_category(filled)
        if reason is not None:
            self._drop(reason)
            return

        categories = categorical.merged_spellings(cells.texts.to_pylist(), known)
        if categorical.are_booleans(known):
            categories = categorical.spelled_alike(categories, known)
        elif cells.declared.kind == "boolean":
            categories = categorical.spelled_alike(categories, ["true", "false"])
        elif categorical.are_booleans(filled.to_pylist()):
            by_frequency = np.argsort(-self.counts[~self.is_missing], kind="stable")
            categories = categorical.spelled_alike(categories, filled.take(by_frequency).to_pylist())
        self._keep(np.where(self.is_missing, np.nan, np.arange(len(categories))), categories)
        self._warn_of_lookalikes(categories, known)

    def _warn_of_lookalikes(self, categories: list[str], known: Sequence[str]) -> None:
        """Warn of categories such as `red` and `Red`. They remain distinct, which is seldom intended."""
        usual = {normalized(category): category for category in known}
        for text_id in np.argsort(-self.counts, kind="stable").tolist():
            category = categories[text_id]
            other = usual.setdefault(normalized(category), category)
            if other != category and category not in known and not self.is_missing[text_id]:
                where, text = self._first(np.arange(len(categories)) == text_id)
                self.result.warnings.append(f"{where}: {text} looks like {other!r:.80}, but is another category.")
                return

    def _why_no_category(self, filled: Any) -> str | None:
        declared = self.cells.declared.kind
        if not len(filled):
            return "no values"
        is_boolean = categorical.are_booleans(filled[:_SAMPLE].to_pylist())
        if self.known is not None or declared in ("category", "boolean") or is_boolean:
            return None
        if declared == "other":
            return "a type that rules cannot test"
        return categorical.why_no_category(filled, int(self.counts[~self.is_missing].sum()))


def parse_attributes(all_cells: Sequence[AttributeCells], known: Attributes) -> list[ParseResult]:
    """Parse each attribute's cells. An attribute that is in `known` keeps its type."""
    columns = [_Column(cells, known.get(cells.attribute)) for cells in all_cells]
    notations = defaultdict(set)  # for each file and type, the notations that its columns show
    for column in columns:
        notation = column.evident_notation()
        if notation is not None and column.cells.origin.is_user_table:
            notations[column.cells.origin, column.kind].add(notation)
    file_notations = {key: found.pop() for key, found in notations.items() if len(found) == 1}
    return [column.finish(file_notations.get((column.cells.origin, column.kind))) for column in columns]
