"""Choosing the examples, their labels and their splits among several named arrays."""

import math
from dataclasses import replace

import numpy as np

from iwae.base import limits
from iwae.base.errors import IwaeError
from iwae.base.listing import first_few
from iwae.base.progress import log
from iwae.data.readers.archives import Archive
from iwae.data.readers.arrays import examples_come_last, read_array
from iwae.data.readers.column_roles import ROLES, as_text, attach
from iwae.data.readers.examples import Examples, Request
from iwae.data.readers.split_names import LABEL_WORDS, VALUE_WORDS, parse_name
from iwae.data.splits import SPLITS

Family = dict[str | None, str]
"""The arrays whose names differ only in the split, such as x_train and x_test, by split."""


def read_archive(archive: Archive, request: Request, origin: str, matlab: bool = False) -> list[Examples]:
    options, families = request.options, _families(archive)
    key = options.key or _if_present(request.remembered("key"), archive, families)
    family = _choose_values(archive, families, key, origin)
    aside = _choose_aside(archive, families, family, request, origin)
    request = replace(request, options=options.model_copy(update=dict.fromkeys(aside)))
    shapes = [archive[name].shape for name in family.values()]
    limits.check_values([sum(math.prod(archive[n].shape) for n in family.values() if archive[n].takes_memory)], origin)
    first_split, first_name = next(iter(family.items()))
    vectors = [archive[names[first_split]].shape for names in aside.values()]
    counts = [math.prod(shape) for shape in vectors if _is_vector(shape)]
    if len(shapes[0]) == 1:
        transposed = False
    else:
        transposed = examples_come_last(shapes, request, f"{origin}, array {first_name!r},", counts, matlab)
    if len(archive) > 1:
        log.info(f"{origin}: the examples are in {', '.join(map(repr, family.values()))}.")
    parts = []
    for split, name in family.items():
        part = read_array(archive[name].load(), request, f"{origin}, array {name!r}", transposed)
        part.split = split if len(family) > 1 else None
        for role, names in aside.items():
            limits.check_values(archive[names[split]].shape, origin)
            cells = _one_for_each(archive[names[split]].load(), len(part))
            if cells is not None:
                attach(part, role, as_text(cells.tolist(), role, origin))
            elif getattr(options, role) is not None:
                raise IwaeError(
                    f"{role} names {names[split]!r}, of shape {archive[names[split]].shape}, but {part.origin}, has "
                    f"{len(part):,} examples. Name an array with one entry for each."
                )
        parts.append(part)
    return parts


def _families(archive: Archive) -> dict[str, Family]:
    families: dict[str, Family] = {}
    for name in archive:
        split, rest = parse_name(name)
        if split in families.get(rest, {}):  # such as x_val beside x_valid, or X beside x
            split, rest = None, f"{name} "
        families.setdefault(rest, {})[split] = name
    for rest, family in families.items():
        if None in family and len(family) > 1:  # `data` is the training split beside `testdata`, but not `traindata`
            family.setdefault("train", family.pop(None))
        families[rest] = {split: family[split] for split in (None, *SPLITS) if split in family}
    return families


def _choose_values(archive: Archive, families: dict[str, Family], key: str | None, origin: str) -> Family:
    if key is not None:
        if family := _named(archive, families, key):
            return family
        raise IwaeError(f"key is {key!r}, but {origin} has no such array. {_contents(archive)}")
    entries = {rest: archive[next(iter(family.values()))] for rest, family in families.items()}
    numeric = [rest for rest, entry in entries.items() if entry.numeric and rest not in LABEL_WORDS]
    matrices = [rest for rest in numeric if not _is_vector(entries[rest].shape)]
    for candidates in (matrices or numeric, [rest for rest in matrices if rest in VALUE_WORDS]):
        if len(candidates) == 1:
            return families[candidates[0]]
    fix = "Set key to the one that holds the examples." if numeric else "None is an array of examples."
    raise IwaeError(f"Cannot tell which array of {origin} to read. {_contents(archive)} {fix}")


def _choose_aside(
    archive: Archive, families: dict[str, Family], values: Family, request: Request, origin: str
) -> dict[str, Family]:
    aside = {}
    for role in ROLES:
        name = getattr(request.options, role) or _if_present(request.remembered(role), archive, families)
        if name is None:
            usual = [families[word] for word in LABEL_WORDS if word in families and role == "label_column"]
            fits = len(usual) == 1 and usual[0].keys() == values.keys() and usual[0] != values
            if fits and all(archive[labels].numeric for labels in usual[0].values()):
                aside[role] = usual[0]
        elif family := _named(archive, families, name):
            if len(values) > 1 and len(family) == 1:
                family = families.get(parse_name(name)[1], family)
            if len(values) == 1 and len(family) == 1:
                family = dict(zip(values, family.values(), strict=True))
            if not values.keys() <= family.keys():
                raise IwaeError(f"{role} is {name!r}, but {origin} lacks it for some splits. {_contents(archive)}")
            aside[role] = family
        elif not name.isdecimal() and len(archive[next(iter(values.values()))].shape) > 1:
            raise IwaeError(f"{role} is {name!r}, but {origin} has no such array. {_contents(archive)}")
    return aside


def _named(archive: Archive, families: dict[str, Family], name: str) -> Family | None:
    name = name.strip("/")
    split, rest = parse_name(name)
    family = families.get(rest) if split is None else None
    if name in archive and not (family and name in family.values()):
        return {None: name}
    return family


def _if_present(name: str | None, archive: Archive, families: dict[str, Family]) -> str | None:
    return name if name and _named(archive, families, name) else None


def _one_for_each(array: np.ndarray, count: int) -> np.ndarray | None:
    """A vector as it is, and the class numbers of a one-hot matrix."""
    if array.size == count and _is_vector(array.shape):
        return array.ravel()
    if array.ndim == 2 and count in array.shape and array.dtype.kind in "biuf":
        array = array if len(array) == count else array.T
        if ((array == 1).sum(1) == 1).all() and np.count_nonzero(array) == count:
            return array.argmax(1)
    return None


def _is_vector(shape: tuple[int, ...]) -> bool:
    return sum(size > 1 for size in shape) <= 1


def _contents(archive: Archive) -> str:
    arrays = [f"{name!r} {entry.shape}" for name, entry in archive.items()]
    return f"It holds {', '.join(first_few(arrays, 20)) or 'nothing'}."
