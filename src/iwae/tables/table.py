"""A user's table, read for a model: its cells as the model takes them, and new values as a patch for its file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.data.columns import from_model
from iwae.data.readers.column_roles import as_list
from iwae.data.readers.examples import Request
from iwae.data.readers.tabular import find_roles, id_groups, read_columns
from iwae.rules.keeping import Rule, deduced
from iwae.rules.lookups import Lookup, SameWithin
from iwae.rules.rows import Rows
from iwae.sheets.cells import Cells
from iwae.sheets.columns import Column
from iwae.sheets.grid import Fill, Patch
from iwae.sheets.names import find_column, name_finder
from iwae.sheets.sheet import Sheet
from iwae.sheets.summary import describe_doubts, why_not_filled
from iwae.tables.rare_words import RareWords
from iwae.tables.space import Space
from iwae.tables.values import as_tensor


@dataclass
class Table:
    sheet: Sheet
    cells: list[Cells]  # of the modelled columns
    columns: list[Column]
    values: list[np.ndarray]  # in float64, as they are in the table
    x: Tensor
    left_out: list[tuple[Cells, Column]]  # the columns that the model knows, but does not take
    fillable: set[int]  # the positions in the sheet of the columns whose gaps are to be filled
    rules: Sequence[Rule] = ()

    @classmethod
    def read(cls, sheet: Sheet, request: Request) -> "Table":
        """Reads a sheet with the model's columns, which `request.table` holds."""
        known = request.table or ()
        cells = [sheet.columns[position] for position in find_roles(sheet, request).features]
        columns = [column for column in known if column.modelled]
        x = as_tensor(values := read_columns(cells, columns), columns)
        for row, position in x.isinf().nonzero()[:1].tolist():
            raise IwaeError(f"{cells[position].quote(row)}, beyond float32's 3.4e38. Correct it, or empty the cell.")
        find, taken = name_finder([own.name for own in sheet.columns]), {own.position for own in cells}
        found = [(find(column.name), column) for column in known if not column.modelled]
        left_out = [
            (sheet.columns[place], column) for place, column in found if place is not None and place not in taken
        ]
        constants = [name for name, kind in (request.option("types") or {}).items() if kind == "constant"]
        fillable = {own.position for own, column in zip(cells, columns, strict=True) if column.kind != "tickbox"}
        fillable |= {own.position for own, column in left_out if column.levels and own.position in map(find, constants)}
        return cls(sheet, cells, columns, values, x, left_out, fillable)

    @property
    def typed(self) -> list[tuple[Cells, Column]]:
        return sorted([*zip(self.cells, self.columns, strict=True), *self.left_out], key=lambda pair: pair[0].position)

    @property
    def labels(self) -> set[int]:
        """The positions of the columns whose digits are no amounts."""
        amounts = {
            own.position for own, column in self.typed if column.kind not in ("category", "id", "personal", "text")
        }
        return set(range(len(self.sheet.columns))) - amounts

    def rows(self, rules: Sequence[Rule] | None = None) -> Rows:
        """Returns the values for these rules to read. Without any, they are grouped by every column of ids."""
        names = None if rules is None else {rule.group for rule in rules if isinstance(rule, SameWithin)}
        return Rows.of(self.values, self.columns, id_groups(self.sheet, self.cells, self.columns, names))

    def with_decided_cells(self, rules: Sequence[Rule]) -> "Table":
        """Returns the table in which the gaps that the rules decide are known, to the model too."""
        if not rules:
            return self
        return replace(
            self, values=(values := deduced(rules, self.rows(rules))), x=as_tensor(values, self.columns), rules=rules
        )

    def to_fill(self, names: Collection[str | int] | None) -> "Table":
        """Prepares to fill these columns, or all."""
        sheet, fillable = self.sheet, self.fillable
        if names is not None:
            wanted = as_list([names] if isinstance(names, str) else list(map(str, names)), sheet.names)
            fillable = {find_column(name, "columns", sheet.names, len(sheet.columns), sheet.origin) for name in wanted}
            reasons = {
                own.position: why_not_filled(own, column)
                for own, column in self.typed
                if own.position not in self.fillable
            }
            for position in fillable - self.fillable:
                reason = reasons.get(position, "the model does not take it.")
                raise IwaeError(f"Column {sheet.columns[position].name!r} cannot be filled, because {reason}")
        return replace(self, fillable=fillable)

    def completed(self, x: Tensor) -> list[np.ndarray]:
        """The table's own values, with those of x in the gaps."""
        return from_model(x.numpy(), self.columns, self.values)

    def patch(self, values: Sequence[np.ndarray], space: Space) -> Patch:
        """The text of these values for each gap that is to be filled. A gap whose value is NaN stays."""
        completed = dict(zip((own.position for own in self.cells), values, strict=True))
        patch, rare = {}, self.rare_words(space, values)
        for cells, column in self.typed:
            if cells.position in self.fillable and len(rows := np.flatnonzero(cells.gaps(column))):
                own = completed[cells.position][rows] if column.modelled else np.zeros(len(rows))
                rows, own = rows[~np.isnan(own)], own[~np.isnan(own)]
                texts = np.array(cells.spell(own, column), object)
                if column.levels:
                    texts[own == len(column.levels)] = ""  # a person's word that the model does not know
                if cells.position in rare and (is_rare := own == len(column.levels) - 1).any():
                    texts[is_rare] = rare[cells.position].words_for(rows[is_rare])
                if (has_text := texts != "").any():
                    patch[cells.position] = Fill(self.sheet.rows[rows[has_text]], texts[has_text].tolist())
        return patch

    def doubts(self, with_gaps: bool = False) -> str:
        typed = [(own, column) for own, column in self.typed if column.modelled or own.position not in self.fillable]
        return describe_doubts(self.sheet, typed, with_gaps)

    def rare_words(self, space: Space, values: Sequence[np.ndarray]) -> dict[int, RareWords]:
        """Returns the rare words of each column that holds some, by its position in the sheet.

        `values` are the table's, as far as they are filled.
        """
        is_rare = {
            cells: cells.read_as(column) == len(column.levels) - 1
            for cells, column in zip(self.cells, self.columns, strict=True)
            if column.rare
        }
        keys = {cells: np.where(mask, cells.words[0], -1) for cells, mask in is_rare.items()}
        people = [] if self.sheet.people is None else [self.sheet.people]
        found = {}
        for cells, mask in is_rare.items():
            if mask.any():
                others = [key for other, key in keys.items() if other is not cells]
                tied = self._tied_by_rules(self.cells.index(cells), values)
                found[cells.position] = RareWords(cells, np.flatnonzero(mask), self.x, space, tied or people + others)
        return found

    def _tied_by_rules(self, position: int, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each column or id that decides this column, or that it decides: a number for each value, or -1."""
        rules = [
            rule for rule in self.rules if isinstance(rule, SameWithin) or (isinstance(rule, Lookup) and rule.whole)
        ]
        deciding, name = [rule for rule in rules if rule.column == position], self.columns[position].name
        others = [rule.key for rule in deciding if isinstance(rule, Lookup)]
        others += [rule.column for rule in rules if isinstance(rule, SameWithin) and rule.group == name]
        return [*(pd.factorize(values[other])[0] for other in others), *self.rows(deciding).groups.values()]
