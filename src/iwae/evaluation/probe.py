"""How much the codes know about the labels: logistic regression on the posterior means."""

import warnings
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.base.validation import check_count
from iwae.data.dataset import Data
from iwae.data.splits import Split
from iwae.models.model import Model, check_model

MAX_CLASSES, MAX_TRAINING_EXAMPLES = 1000, 60_000


class NoClasses(IwaeError):
    """The labels do not pose a classification problem."""


def linear_probe(model: Model, data: Data, *, top_k: int = 5, threshold: float = 0.5, seed: int = 0) -> dict[str, Any]:
    """Measures how well a logistic regression predicts the labels from the codes. Rows without one are left out.

    Args:
        model: A trained model.
        data: With labels. It fits on the training split, and scores the test split.
        top_k: For `top_k_accuracy`, with more than two classes.
        threshold: With two classes, the one that sorts last is predicted from this probability up.
        seed: Draws dynamic pixels.

    Returns:
        The content of `metrics/probe.json`.
    """
    check_model(model)
    check_count("top_k", top_k)
    if not 0 <= threshold <= 1:
        raise IwaeError(f"threshold is {threshold}: it should be a probability, from 0 to 1.")
    if model.schema.classes:
        raise NoClasses(
            "This model's encoder is given the labels, so a probe would measure nothing. Use another model."
        )
    train, test = _labelled(data.train).subset(MAX_TRAINING_EXAMPLES), _labelled(data.test)
    assert train.labels is not None and test.labels is not None
    classes = sorted(set(train.labels.tolist()))
    if not 2 <= len(classes) <= MAX_CLASSES or any(isinstance(c, float) and not c.is_integer() for c in classes):
        raise NoClasses(
            f"The probe needs 2 to {MAX_CLASSES:,} classes, not fractions, and the labels take {len(classes):,} values."
        )
    numbers = {label: number for number, label in enumerate(classes)}
    seen, unseen = (
        torch.tensor([numbers.get(label, -1) for label in labels.tolist()]) for labels in (train.labels, test.labels)
    )
    codes, test_codes = (all_codes(model, split, seed).cpu().double() for split in (train, test))
    centre, spread = codes.mean(0), codes.std(0).clamp(min=1e-3)
    weight, bias = _fit_logistic((codes - centre) / spread, seen)
    logits = (test_codes - centre) / spread @ weight + bias
    if len(classes) == 2:
        scores = {"accuracy": accuracy_at(logits.softmax(1)[:, 1], unseen, threshold), "threshold": threshold}
    else:
        top_k = min(top_k, len(classes) - 1)
        scores = {
            "accuracy": top_k_accuracy(logits, unseen, 1),
            "top_k": top_k,
            "top_k_accuracy": top_k_accuracy(logits, unseen, top_k),
        }
    scores["majority_accuracy"] = float((unseen == seen.mode().values).double().mean())
    return {name: round(score, 4) for name, score in scores.items()} | {"classes": len(classes), "examples": len(test)}


def all_codes(model: Model, x: Any, seed: int = 0) -> Tensor:
    """The posterior means of every layer, side by side."""
    return torch.cat([layer.flatten(1) for layer in model.codes(x, seed)], dim=1)


def top_k_accuracy(logits: Tensor, labels: Tensor, k: int) -> float:
    return float((logits.topk(k).indices == labels[:, None]).any(1).double().mean())


def accuracy_at(probabilities: Tensor, labels: Tensor, threshold: float) -> float:
    return float(((probabilities >= threshold).long() == labels).double().mean())


def _labelled(split: Any) -> Split:
    if isinstance(split, Split) and split.labels is not None:
        present = np.array([label not in (None, "") and label == label for label in split.labels.tolist()])
        if present.any():
            return split[present]
    raise NoClasses("The probe needs labels in the training and the test split. Name them with label_column.")


def _fit_logistic(codes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the weights and the biases, under a standard normal prior on the weights, so nothing needs tuning."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the accuracy settles long before the weights do
        fitted = LogisticRegression().fit(codes.numpy(), labels.numpy())
    weight, bias = torch.from_numpy(fitted.coef_).T, torch.from_numpy(fitted.intercept_)
    return (F.pad(weight, (1, 0)), F.pad(bias, (1, 0))) if len(bias) == 1 else (weight, bias)
