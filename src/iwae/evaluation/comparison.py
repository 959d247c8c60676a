"""A paired comparison of two estimates. Pairing removes the spread over examples, which dwarfs most differences."""

from dataclasses import dataclass

from iwae.base.errors import IwaeError
from iwae.evaluation.estimate import Estimate, standard_error


@dataclass(frozen=True)
class Comparison:
    """The second model's NLL minus the first's, in nats: negative when the second is better."""

    nll_change: float
    stderr: float
    low: float  # the ends of the confidence interval
    high: float
    confidence: float
    examples: int


def compare(first: Estimate, second: Estimate, confidence: float = 0.95) -> Comparison:
    """Compares two models example by example, which is far more exact than comparing their means.

    Args:
        first: The baseline's result from `log_likelihood` or `ais`.
        second: The other model's, on the same examples and with the same seed.
        confidence: Of the Student's t interval.

    Returns:
        `.nll_change`, which is negative if the second is better, its `.stderr`, and the ends `.low` and `.high`.
    """
    from scipy.special import stdtrit  # slow to import

    if not isinstance(first, Estimate) or not isinstance(second, Estimate):
        raise IwaeError("compare takes two results of iwae.log_likelihood. Score each model on the same split first.")
    if not 0 < confidence < 1:
        raise IwaeError(f"confidence is {confidence}: it should lie between 0 and 1, such as 0.95.")
    if reason := _mismatch(first, second):
        raise IwaeError(f"These estimates cannot be compared: {reason}")
    changes = first.per_example - second.per_example
    mean, stderr = float(changes.mean()), standard_error(changes)
    margin = float(stdtrit(len(changes) - 1, (1 + confidence) / 2)) * stderr
    return Comparison(mean, stderr, mean - margin, mean + margin, confidence, len(changes))


def _mismatch(first: Estimate, second: Estimate) -> str | None:
    a, b = first.data, second.data
    if a.binarisation != b.binarisation:
        return (
            f"one has binarisation '{a.binarisation}' and the other '{b.binarisation}', which alone moves the NLL by "
            "several nats. Score both on the same data, binarised alike."
        )
    if a.source_hash != b.source_hash:
        return (
            f"they were scored on different data ({len(first.per_example):,} examples of {a.name}, and "
            f"{len(second.per_example):,} of {b.name}). Score both on the same examples, in the same order."
        )
    if a.observed_hash != b.observed_hash:
        return "the images are the same, but their binarisations were drawn differently. Score both with one seed."
    if a.given_label != b.given_label:
        return "only one model is given the labels, so they answer different questions. Make both conditional, or none."
    if a.measure != b.measure:
        return f"one is a {a.measure} and the other a {b.measure}. Use likelihoods of the same kind."
    return None
