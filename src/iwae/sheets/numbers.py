"""Numbers as people write them: reading them from text, and writing new ones in the same style."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from iwae.sheets.grid import TEXT, as_numpy, matches, wrapped

OTHER_MARK = {".": ",", ",": "."}
MINUS = "\N{MINUS SIGN}"
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
SPACERS = SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"  # between thousands
CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY|kr|zł"
UNIT = rf"{CURRENCY}|[%‰℃]|[A-Za-zµ°][A-Za-z/²³]{{0,7}}"
FLAG = re.compile(r" (?!bn$)[bcdefnprsuz]{1,3}")  # a statistical office's remark on a number, as in 12.3 p
FACTORS = ("%", "‰", "k", "M", "B", "bn")
SYMBOL_WITH_CASE = re.compile(r"[MmPp][A-Z]\w?|[Mm][a-z]?|([kKMGT]i?)?[Bb][p/]?")  # mega or milli, bytes or bits
SWITCHES = {"true": 1.0, "false": 0.0}


def _unsigned(mark: str) -> str:
    return rf"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"


def _number(mark: str) -> str:
    group = f"[{OTHER_MARK[mark]}{SPACERS}]"
    grouped = rf"[1-9]\d{{0,2}}(?:,\d\d)*(?:{group}\d{{3}})+(?:[{mark}]\d*)?"
    before = rf"\(?[-+{MINUS}]?(?:(?:{CURRENCY})[{SPACES}]?[-{MINUS}]?)?"
    return rf"(?P<before>{before})(?P<digits>{grouped}|{_unsigned(mark)})(?P<after>(?:[{SPACES}]?(?:{UNIT}))?\)?)"


NUMBER = {mark: re.compile(_number(mark), re.ASCII) for mark in OTHER_MARK}


class Numbers(NamedTuple):
    values: np.ndarray  # NaN where a cell is no number in the column's unit
    unit: str = ""  # such as "$", "%" or "kg"


def parse_numbers(text: pa.Array, mark: str) -> Numbers:
    values, plain = np.full(len(text), np.nan), matches(text, f"[-+]?{_unsigned(mark)}")
    values[plain] = _floats(text.filter(plain), mark)
    others = np.flatnonzero(~plain & as_numpy(pc.not_equal(text, "")))
    if not len(others):
        return Numbers(values)
    distinct = text.take(others).dictionary_encode()
    codes = as_numpy(distinct.indices)
    found, unit = _parse_adorned(distinct.dictionary, np.bincount(codes), int(plain.sum()), mark)
    values[others] = found[codes]
    if _unit_key(unit) in FACTORS:  # 0.07 beside 5% may mean 7% or 0.07%, and 950 beside 1.2k is not 950k
        values[plain & (values != 0)] = np.nan
    return Numbers(values, unit)


def _parse_adorned(cells: pa.Array, counts: np.ndarray, plain_cells: int, mark: str) -> Numbers:
    """Different cells with a unit, a flag, brackets or thousands. One in another unit than most stays unknown."""
    cells = pc.if_else(matches(cells, ".*[\uff10-\uff19].*"), pc.utf8_normalize(cells, "NFKC"), cells)  # wide digits
    switches = pc.index_in(pc.utf8_lower(cells), pa.array(list(SWITCHES))).fill_null(-1)
    values = np.array([*SWITCHES.values(), np.nan])[as_numpy(switches)]
    is_number = matches(cells, NUMBER[mark].pattern)
    parts = pc.extract_regex(cells.filter(is_number), f"^{NUMBER[mark].pattern}$")
    sizes = _floats(pc.replace_substring_regex(parts.field("digits"), f"[{OTHER_MARK[mark]}{SPACERS}]", ""), mark)
    styles = pc.binary_join_element_wise(parts.field("before"), parts.field("after"), pa.scalar("0", cells.type))
    styles = styles.dictionary_encode()
    affixes = [style.split("0") for style in styles.dictionary.to_pylist()]
    has_flags = plain_cells > 0 or len(affixes) > 1  # otherwise "5 s" is a number of seconds
    units = [_unit(before, "" if has_flags and FLAG.fullmatch(after) else after) for before, after in affixes]
    if any(units):  # then letters are units too: beside £2, 45 p is no flagged 45
        units = [_unit(before, after) for before, after in affixes]
    spellings = {_unit_key(unit): unit for unit in sorted(units, key=_is_currency)}
    units = [spellings[_unit_key(unit)] for unit in units]
    held = Counter({"": plain_cells})
    for unit, count in zip(units, np.bincount(styles.indices, counts[is_number]), strict=True):
        held[unit] += count
    currencies = list(filter(_is_currency, held))
    unit = currencies[0] if len(currencies) == 1 else max(held, key=held.__getitem__)
    signs = [-1.0 if _is_negative(before) else 1.0 for before, _ in affixes]
    known = [own == "" or (own == unit and len(currencies) < 2) for own in units]
    values[is_number] = sizes * np.where(known, signs, np.nan)[as_numpy(styles.indices)]
    return Numbers(values, unit)


def settled_mark(text: pa.Array) -> str | None:
    """The decimal mark, if the column holds numbers that can be read in only one way. 1.234 can be read in two."""
    for cells in (text[:200], text):
        marked = cells.filter(pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ",")))
        point, comma = (matches(marked, NUMBER[mark].pattern) for mark in ".,")
        comma = comma & ~(point & matches(marked, r"[(-]*[$£].*,.*"))
        votes = {".": (point & ~comma).sum(), ",": (comma & ~point).sum()}
        if max(votes.values()) > (~point & ~comma).sum():
            return max(votes, key=votes.__getitem__)
    return None


def pattern_of(like: Sequence[str], mark: str) -> str:
    """What stands around most of these numbers, such as "${}" or "{} %"."""
    return _patterns(_parts(like, mark))[0]


def spell_numbers(values: np.ndarray, decimals: int, like: Sequence[str], mark: str) -> list[str]:
    """Writes numbers with the unit, the signs, the thousands and the decimals of the cells in `like`."""
    parts = _parts(like, mark)
    digits, (positive, negative) = [part["digits"] for part in parts], _patterns(parts)
    places = [len(re.split("[eE]", cell.partition(mark)[2])[0]) for cell in digits] or [decimals]
    groups = [found[0] for cell in digits if (found := re.search(f"[{OTHER_MARK[mark]}{SPACERS}]", cell))]
    if sum("e" in cell.lower() for cell in digits) > len(digits) / 2:
        texts = list(map(f"{{:.{max(places)}{'E' if 'E' in digits[0] else 'e'}}}".format, np.abs(values).tolist()))
    else:
        texts = list(map(f"{{:{',' * bool(groups)}.{max(decimals, min(places))}f}}".format, np.abs(values).tolist()))
        if spare := max(decimals - min(places), 0):  # the neighbours leave out trailing zeros
            texts = [(text[:-spare] + text[-spare:].rstrip("0")).removesuffix(".") for text in texts]
    if groups or mark != ".":
        marks = {ord("."): mark, ord(","): groups[0] if groups else ""}
        texts = [text.translate(marks) for text in texts]
    cells = pa.array(texts, TEXT)
    return pc.if_else(values < 0, *(wrapped(cells, *own.split("{}")) for own in (negative, positive))).to_pylist()


def _parts(like: Sequence[str], mark: str) -> list[re.Match[str]]:
    parts = list(filter(None, map(NUMBER[mark].fullmatch, like)))
    return [part for part in parts if not FLAG.fullmatch(part["after"])] or parts


def _patterns(parts: Sequence[re.Match[str]]) -> tuple[str, str]:
    """For a positive and for a negative number."""
    usual = [pattern for pattern, _ in Counter(f"{part['before']}{{}}{part['after']}" for part in parts).most_common()]
    unsigned = re.sub(f"[-(){MINUS}]", "", usual[0]) if usual else "{}"
    return unsigned, next(filter(_is_negative, usual), "-" + unsigned.removeprefix("+"))


def _is_negative(before: str) -> bool:
    return any(sign in before for sign in ("-", MINUS, "("))  # accountants write (5) for -5


def _unit(before: str, after: str) -> str:
    return (before + after).strip(f"()-+{MINUS}{SPACES}")


def _is_currency(unit: str) -> bool:
    return bool(re.fullmatch(CURRENCY, unit))


def _unit_key(unit: str) -> str:
    """What the spellings of one unit have in common: day and Days, or kg and KG. But mW is not MW, nor Gb GB."""
    stem = unit[:-1] if len(unit) > 2 and unit[-1] in "sS" else unit
    return stem if SYMBOL_WITH_CASE.fullmatch(stem) else stem.lower()


def _floats(digits: pa.Array, mark: str) -> np.ndarray:
    return as_numpy((digits if mark == "." else pc.replace_substring(digits, mark, ".")).cast(pa.float64()))
