"""Reading a rule that a user states. Its text is parsed into the same trees as a found rule's, and never run."""

import ast
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from iwae.base.errors import IwaeError
from iwae.base.listing import listed
from iwae.rules.finding_lookups import whole_lookup
from iwae.rules.formulas import DAY, Formula, Term
from iwae.rules.keeping import Rule
from iwae.rules.lookups import OPEN_END, Lookup, SameWithin
from iwae.rules.rows import Rows
from iwae.sheets.cells import level_key
from iwae.sheets.columns import CLASSES, RARE, Column
from iwae.sheets.names import name_finder

LONGEST = 2000  # characters
MOST_OPERATORS = 100
FORMS = '"total = price * count", "start <= end", "code decides product" or "dose is empty if treated = no"'
OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}
SPELLINGS = {
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    "==": "=",
    "<>": "!=",
    "\N{MULTIPLICATION SIGN}": "*",
    "\N{MINUS SIGN}": "-",
}
QUOTES = "\"'`"
DATE = re.compile(r"\b\d{4}-\d\d-\d\d\b")


class Reader:
    """Reads rules about these rows. Names may be in any letter case, and need no quotes."""

    def __init__(self, rows: Rows, people: np.ndarray | None) -> None:
        self.rows, self.people, self.columns = rows, people, rows.columns
        self.names = [*(column.name for column in rows.columns), *rows.groups]
        longest_first = "|".join(map(re.escape, sorted(self.names, key=len, reverse=True)))
        self.name = f"[{QUOTES}]?({longest_first})[{QUOTES}]?"

    def read(self, text: str) -> list[Rule]:
        """Returns one rule, or one for each step of a chain such as `0 <= share <= 1`."""
        try:
            if len(text) > LONGEST:
                raise IwaeError(f"It has more than {LONGEST:,} characters.")
            return self._read(text.strip())
        except IwaeError as error:
            raise IwaeError(f"The rule {text[:200]!r} cannot be used. {error}") from None

    def _read(self, text: str) -> list[Rule]:
        for other, usual in SPELLINGS.items():
            text = text if any(other in name for name in self.names) else text.replace(other, usual)
        if found := re.fullmatch(rf"{self.name}\s+decides\s+{self.name}", text, re.IGNORECASE):
            return self._decides(*found.groups())
        condition = rf"\s+(?:if|when)\s+{self.name}\s*(<=|>=|!=|=|<|>|\sis\s)\s*(.+)"
        if found := re.fullmatch(
            rf"{self.name}(?:\s+is\s+(?:empty|blank)|\s*=\s*(.+?)){condition}", text, re.IGNORECASE
        ):
            column, value, key, relation, keys = found.groups()
            return [self._if(self._position(column), value, self._position(key), relation.strip().lower(), keys)]
        return list(self._formulas(text))

    def _decides(self, key: str, column: str) -> list[Rule]:
        position, key = self._position(column), self.names[self._index(key)]
        rules: list[Rule] = [SameWithin(key, position)] if key in self.rows.groups else []
        if self._index(key) < len(self.columns):
            lookup = whole_lookup(self.rows, self._index(key), position, self.people)
            rules += [lookup] if lookup.cases else []
        if not rules:
            raise IwaeError(f"No value of {key} recurs in five rows. If it holds ids, set types.{key} to id.")
        return rules

    def _if(self, position: int, value: str | None, key: int, relation: str, keys: str) -> Lookup:
        column = self.columns[key]
        result = None if value is None else _value(value, self.columns[position])
        if relation in ("=", "is", "!="):
            words = [keys] if level_key(keys) in map(level_key, column.levels) else re.split(r"(?i)\s+or\s+", keys)
            chosen = {_value(word, column) for word in words}
            if relation == "!=":
                if not (possible := range(len(column.levels)) or column.grid):
                    raise IwaeError(f"{column.name} has too many values for !=. Use < or >.")
                chosen = set(map(float, possible)) - chosen
            if not chosen:
                raise IwaeError("Its condition is never met.")
            return Lookup(key, position, tuple((own, own, result) for own in sorted(chosen)))
        if column.kind in CLASSES:
            raise IwaeError(f"{column.name} holds classes, which have no order. Use = or !=.")
        bound = _value(keys, column) + {"<": -1, ">": 1}.get(relation, 0) * column.resolution
        return Lookup(key, position, ((-OPEN_END, bound, result) if "<" in relation else (bound, OPEN_END, result),))

    def _formulas(self, text: str) -> list[Formula]:
        def placeholder(found: re.Match[str]) -> str:
            return f"_{self._position(found[1])}"

        text = re.sub(rf"(?<![\w.]){self.name}(?!\w)", placeholder, text, flags=re.IGNORECASE)
        text = DATE.sub(lambda found: repr(_seconds(found[0]) / DAY), text)
        sides = re.split(r"(<=|>=|=|<|>)", text.replace("^", "**"))
        if len(sides) < 3 or len(re.findall(r"[-+*/(]", text)) > MOST_OPERATORS:
            raise IwaeError(f"Write it as {FORMS}, with at most {MOST_OPERATORS} operators.")
        pairs = itertools.pairwise(map(self._side, sides[::2]))
        return [
            self._formula(left, relation, right) for (left, right), relation in zip(pairs, sides[1::2], strict=True)
        ]

    def _formula(self, left: Term, relation: Any, right: Term) -> Formula:
        if ">" in relation or (relation == "=" and left[0] != "column" == right[0]):
            left, relation, right = right, relation.replace(">", "<"), left
        formula = Formula(left, relation, right)
        if not formula.positions:
            raise IwaeError(f"It names no column. The table has {listed(self.names)}.")
        loose = replace(formula, loose=relation == "=")
        return loose if 2 * loose.broken(self.rows).sum() < formula.broken(self.rows).sum() > 2 else formula

    def _side(self, text: str) -> Term:
        try:
            return self._term(ast.parse(text.strip(), mode="eval").body)
        except (SyntaxError, OverflowError, UnicodeError):
            raise IwaeError(f"Write it as {FORMS}. The table has {listed(self.names)}.") from None

    def _term(self, node: ast.expr) -> Term:
        match node:
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                return OPERATORS[type(operator)], self._term(left), self._term(right)
            case ast.UnaryOp(ast.USub(), operand):
                term = self._term(operand)
                return ("number", -term[1]) if term[0] == "number" else ("*", ("number", -1.0), term)
            case ast.Constant(int(value) | float(value)) if np.isfinite(float(value)):
                return "number", float(value)
            case ast.Name(name) if name[0] == "_" and name[1:].isdecimal() and int(name[1:]) < len(self.columns):
                if (column := self.columns[int(name[1:])]).levels:
                    raise IwaeError(
                        f"{column.name} holds classes. If they are amounts, set types.{column.name} to real."
                    )
                return "column", int(name[1:])
            case ast.Name(name):
                raise IwaeError(f"There is no column {name!r}. The table has {listed(self.names)}.")
        raise IwaeError("A formula has only columns, numbers, brackets and + - * / ^.")

    def _index(self, name: str) -> int:
        if (index := name_finder(self.names[: len(self.columns)])(name)) is not None:
            return index
        if (index := name_finder(self.names)(name)) is None:
            raise IwaeError(f"Several columns differ from {name!r} only in letter case. Write it exactly.")
        return index

    def _position(self, name: str) -> int:
        if (index := self._index(name)) >= len(self.columns):
            raise IwaeError(f"{name} is left out of the model. To use it, give it a type with types.{name}.")
        return index


def _value(text: str, column: Column) -> float:
    text = text.strip().strip(QUOTES)
    if column.levels:
        known: Sequence[str] = [level_key(level or "empty") for level in column.levels]
        if level_key(text) not in known:
            raise IwaeError(
                f"{column.name} has no value {text!r}. It has {listed([w for w in column.levels if w != RARE])}."
            )
        return float(known.index(level_key(text)))
    if column.kind == "time":
        return _seconds(text)
    if not re.fullmatch(r"[-+]?(\d{1,30}\.?\d*|\.\d+)(e[-+]?\d\d?)?", text, re.IGNORECASE):
        raise IwaeError(f"{column.name} holds numbers, and {text!r} is not one.")
    return float(text)


def _seconds(text: str) -> float:
    try:
        return float(np.datetime64(text, "s").astype(np.int64))
    except ValueError:
        raise IwaeError(f"{text!r} is not a date of the form 2024-01-31.") from None
