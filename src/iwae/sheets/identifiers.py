"""Recognising, by header or by values, the columns that identify a person or a record. They stay out of a model."""

import re
from collections.abc import Sequence

import numpy as np

from iwae.sheets.cells import Cells


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


IDS = _words("id ids uuid guid identifier ssn mrn nhs iban passport")
NUMBERING = _words("no nr num number key ref reference")
COUNTERS = NUMBERING | _words("index row")
PEOPLE = _words(
    "patient customer client employee user member person participant respondent subject student doctor physician "
    "nurse attending author owner manager driver teacher donor guest passenger applicant contact agent rep assignee "
    "buyer seller sender recipient player staff worker tenant by who kunde kunden paciente cliente"
)
RECORDS = PEOPLE | _words("account order invoice ticket case record serial tracking card policy licence license")
CONTACTS = _words("email mail phone telephone tel mobile fax address street ip telefon adresse")
NAMES = _words("name surname forename firstname lastname fullname username nickname vorname nachname nom prénom nombre")
NAME_PARTS = _words("first last full given family middle maiden your nick display")
THINGS = _words(
    "country city town state county region district zone area borough neighborhood neighbourhood place location "
    "station airport port product item model brand category class type group title job role position occupation "
    "department dept team company store shop branch school course education status species indicator series "
    "diagnosis drug colour color genre industry sector origin destination"
)
LABELS = _words("zip zipcode postcode postal plz code fips sku")
ANSWERS = _words("yes no y n true false none unknown 0 1 ja nein")

PERSONAL_VALUE = re.compile(
    r".*\S@\S+\.\w.*"  # an e-mail address
    r"|(?=(\D*\d){9})(\+|\(|0\d|\d{3}([ .-])\d{2,3}\3)[\d ()./-]+( ?(x|ext\.?) ?\d+)?"  # a phone number
    r"|\d{1,3}(\.\d{1,3}){3}"  # an IP address
)
ID_VALUE = re.compile(r"[A-Za-z]{1,5}[-_ ]?\d{5,}\w*|(?=.*\d)(?=.*[a-fA-F])[\da-fA-F-]{16,}|\d{16,}")
UNIX_TIME = re.compile(r"1\d{9}(\d{3})?")
FEWEST_NAMES, FEWEST_ROWS, FEWEST_PEOPLE = 8, 20, 5


def header_words(cells: Cells) -> list[str]:
    """Returns the header's words: customer and id for `customerID`, `Customer id` or `customer_id_2`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", (cells.header or "").replace("#", " no"))
    spaced = re.sub(rf"^({'|'.join(RECORDS)})(id|no|nr|name|nummer)$", r"\1 \2", spaced.casefold())
    return re.findall(r"[^\W\d_]+", spaced.replace("nummer", "nr"))


def identifier_kind(cells: Cells) -> str | None:
    """`personal` for names and contact details, `id` for other identifiers, and None for the rest."""
    words, sample = header_words(cells), set(cells.sample)
    if {cell.casefold() for cell in sample} <= ANSWERS:  # such as "phone: yes"
        return None
    numbers = cells.numbers.values[np.isfinite(cells.numbers.values)] if cells.is_mostly_numbers else np.empty(0)
    is_measured = bool(cells.numbers.unit) or (numbers != numbers.round()).any()
    if len(numbers) and is_measured and not _most(PERSONAL_VALUE, sample):
        return None
    if not len(numbers) and _is_personal(words, sample):
        return "personal"
    subject = [word for word in words if word not in NUMBERING][-1:]
    if _most(PERSONAL_VALUE, sample) or (CONTACTS.intersection(subject) and len(numbers) and np.median(numbers) > 1e4):
        return "personal"
    is_numbered = bool(words) and words[-1] in NUMBERING and not (RECORDS | IDS).isdisjoint(words[-3:-1])
    if IDS.intersection(words[:1] + words[-1:]) or is_numbered:
        return "id"
    is_role = len(words) == 1 if len(numbers) else bool(words)
    if is_role and words[-1] in PEOPLE - {"staff"} and len(sample) >= FEWEST_NAMES:
        return "id"
    if not LABELS.isdisjoint(words):
        return None
    return "id" if _most(ID_VALUE, sample) or _numbers_are_ids(numbers, words, sample) else None


def is_label(cells: Cells) -> bool:
    """Whether digits are codes and not amounts: with leading zeros, or under a name such as zip."""
    if not all(map(str.isdecimal, cells.sample)):
        return False
    has_zeros = any(len(cell) > 1 and cell[0] == "0" for cell in cells.sample)
    return has_zeros or not LABELS.isdisjoint(header_words(cells)[-1:])


def is_birth_date(cells: Cells) -> bool:
    return bool(re.search(r"birth|born|geburt|naissance|\bdob\b", " ".join(header_words(cells))))


def find_people(columns: Sequence[Cells]) -> np.ndarray | None:
    """Each row's person as a number, or -1, if an identifier shows that people have several rows."""
    found = []
    for cells in columns:
        if identifier_kind(cells) and THINGS.isdisjoint(header_words(cells)):
            people = cells.groups
            rows = np.bincount(people[people >= 0])
            found.append((np.count_nonzero(rows), np.count_nonzero(rows > 1), people))
    _, returning, finest = max(found, key=lambda each: each[0], default=(0, 0, None))
    return finest if returning >= FEWEST_PEOPLE else None


def is_per_person(values: np.ndarray, people: np.ndarray) -> bool:
    """Whether a column hardly ever changes for a person."""
    known = ~np.isnan(values) & (people >= 0)
    low, high = np.full((2, people.max() + 2), np.nan)
    np.fmin.at(low, people[known], values[known])
    np.fmax.at(high, people[known], values[known])
    seen_again = np.bincount(people[known], minlength=len(low)) > 1
    is_steady = seen_again.sum() >= FEWEST_PEOPLE and (low != high)[seen_again].mean() <= 0.05
    by_chance = (
        np.square(np.unique(values[known], return_counts=True)[1] / max(known.sum(), 1)).sum() ** seen_again.sum()
    )
    return bool(is_steady and by_chance < 1e-3)


def _is_personal(words: list[str], sample: set[str]) -> bool:
    subject = [word for word in words if word not in NUMBERING | {"line"}][-1:]
    if CONTACTS.intersection(subject):
        return True
    if not NAMES.isdisjoint(words) and (len(words) == 1 or not (PEOPLE | NAME_PARTS).isdisjoint(words)):
        return True
    full_names = sum(map(_looks_like_full_name, sample))
    if PEOPLE.intersection(words[-1:]):
        return full_names > len(sample) / 2
    return THINGS.isdisjoint(words) and full_names >= max(FEWEST_NAMES, 0.9 * len(sample))


def _looks_like_full_name(cell: str) -> bool:
    parts = cell.split()
    is_worded = 2 <= len(parts) <= 4 and all(
        re.fullmatch(r"[^\W\d_]+([-'.\u2019][^\W\d_]+)*[.,]?", part) for part in parts
    )
    return is_worded and parts[0][0].isupper() and parts[-1][0].isupper()


def _numbers_are_ids(numbers: np.ndarray, words: list[str], sample: set[str]) -> bool:
    """Long numbers of one width, or all different ones that only count the rows. Years and days are information."""
    if len(numbers) < FEWEST_ROWS:
        return False
    widths = set(map(len, sample))
    if len(widths) == 1 and min(widths) >= 9 and all(map(str.isdecimal, sample)) and not _most(UNIX_TIME, sample):
        return True
    counts_rows = numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())
    is_named = bool(words) and words[-1] in COUNTERS and (len(words) == 1 or words[-1] in ("key", "ref"))
    return (counts_rows and not words) or (is_named and len(np.unique(numbers)) == len(numbers))


def _most(pattern: re.Pattern[str], sample: set[str]) -> bool:
    return sum(bool(pattern.fullmatch(cell[:200])) for cell in sample) > 0.8 * len(sample)
