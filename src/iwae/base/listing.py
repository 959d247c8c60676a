"""Long lists in messages, cut to what a reader can take in."""

from collections.abc import Sequence


def first_few(texts: Sequence[str], most: int) -> list[str]:
    """Returns at most so many texts, and then one that counts the rest."""
    return [*texts[:most], f"and {len(texts) - most:,} more"] if len(texts) > most else list(texts)


def listed(names: Sequence[str]) -> str:
    """Returns the first names in quotes, for use in a sentence."""
    return ", ".join(first_few([repr(name) for name in names], 12))
