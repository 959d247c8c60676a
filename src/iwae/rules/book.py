"""All of a table's rules: finding them, changing them as a user asks, listing them and storing them."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from iwae.base.errors import IwaeError
from iwae.base.listing import first_few
from iwae.base.progress import log
from iwae.rules.finding_formulas import find_equations, find_orders
from iwae.rules.finding_lookups import find_lookups, find_same_within, whole_lookup
from iwae.rules.formulas import Formula
from iwae.rules.keeping import Rule
from iwae.rules.lookups import Lookup, SameWithin, leaves_empty
from iwae.rules.rows import Rows
from iwae.rules.stating import Reader
from iwae.sheets.columns import Column
from iwae.sheets.grid import spread_out

MOST_COLUMNS, MOST_ROWS = 100, 20_000  # among which rules are sought
MOST_LISTED = 25
KINDS: dict[str, Any] = {"formula": Formula, "lookup": Lookup, "same within": SameWithin}


def find_rules(table: Rows, people: np.ndarray | None) -> list[Rule]:
    """Returns the rules that nearly all rows keep, in too many rows for chance. Copies of a row count once."""
    searched = list(range(min(len(table.columns), MOST_COLUMNS)))
    chosen = spread_out(np.arange(len(table)), MOST_ROWS)
    content = np.ascontiguousarray(table.take(chosen).matrix(searched))
    distinct = np.sort(np.unique(content.view(f"V{content[0].nbytes}"), return_index=True)[1])
    exact = [own for own in searched if not table.columns[own].bin_width]  # a bin hides values that identify people
    numbers = [own for own in exact if not table.columns[own].levels]
    rows, rules = table.take(chosen[distinct]), list[Rule]()
    if len(numbers) > 1:
        equations = find_equations(rows, numbers)
        rules += [*equations, *find_orders(rows, numbers, equations)]
    # A table of a few classes has few different rows, and its copies are evidence like any other.
    chosen = chosen[distinct] if len(distinct) > len(chosen) / 2 else chosen
    related = [set(rule.positions) for rule in rules if rule.result is not None]
    lookups = find_lookups(table.take(chosen), exact, None if people is None else people[chosen]) if exact else []
    for rule in lookups:
        if leaves_empty(rule) or not any(set(rule.positions) <= own for own in related):
            rules.append(whole_lookup(table, rule.key, rule.column, people) if rule.whole else rule)  # from all rows
    # Rows of one id mostly stand together, so these are the first rows and not a spread.
    return [*rules, *find_same_within(table.take(np.arange(min(len(table), MOST_ROWS))), searched)]


def without(rules: Sequence[Rule], unwanted: Sequence[str], columns: Sequence[Column]) -> list[Rule]:
    """Removes the unwanted rules. Each is given as it is printed, by one of its columns, or as `all`."""
    kept = list(rules)
    for text in unwanted:
        matching = [rule for rule in rules if _plain(text) in map(_plain, _names_for(rule, columns))]
        if not matching and _plain(text) != "all":
            raise IwaeError(
                f"No rule is called {text!r}, or has such a column. {describe(rules, columns) or 'There is none.'}"
            )
        kept = [rule for rule in kept if rule not in matching]
    return kept


def with_stated(rules: Sequence[Rule], stated: Sequence[str], rows: Rows, people: np.ndarray | None) -> list[Rule]:
    """Adds the rules that a user states. One that most rows break is taken for a slip, and refused."""
    kept = list(rules)
    for text in stated:
        for rule in Reader(rows, people).read(text):
            tested = np.isfinite(rows.matrix(rule.positions[:1] if leaves_empty(rule) else rule.positions)).all(1)
            if (broken := int(rule.broken(rows).sum())) > tested.sum() / 2:
                raise IwaeError(
                    f"{broken:,} of the {len(rows):,} rows break the rule {text!r}. Correct it, or leave it out."
                )
            if broken:
                log.warning(
                    f"{broken:,} row(s) break the rule {text!r}. Their cells stay, and `iwae score` lists them."
                )
            kept += [rule] * (rule not in kept)
    return kept


def rule_texts(rules: Sequence[Rule], columns: Sequence[Column]) -> list[str]:
    return list(dict.fromkeys(rule.text(columns) for rule in rules))


def describe(rules: Sequence[Rule], columns: Sequence[Column]) -> str:
    lines = first_few(rule_texts(rules, columns), MOST_LISTED)
    return "The table's rules:" * bool(lines) + "".join(f"\n  {line}" for line in lines)


def to_json(rules: Sequence[Rule]) -> str:
    names = {kind: name for name, kind in KINDS.items()}
    return json.dumps([[names[type(rule)], asdict(rule)] for rule in rules])


def from_json(stored: str) -> list[Rule]:
    def as_tuples(value: Any) -> Any:
        return tuple(map(as_tuples, value)) if isinstance(value, list) else value

    return [
        KINDS[kind](**{name: as_tuples(own) for name, own in fields.items()}) for kind, fields in json.loads(stored)
    ]


def _names_for(rule: Rule, columns: Sequence[Column]) -> list[str]:
    groups = [rule.group] if isinstance(rule, SameWithin) else []
    return ["all", rule.text(columns), *groups, *(columns[own].name for own in rule.positions)]


def _plain(text: str) -> str:
    return "".join(text.casefold().split())
