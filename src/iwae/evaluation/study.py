"""The analysis of a trained model. The pipeline runs a step of it in each stage, and the commands run it whole."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from iwae.base.errors import IwaeError
from iwae.data.splits import Split
from iwae.evaluation.activity import Activity, unit_activity
from iwae.evaluation.comparison import compare
from iwae.evaluation.estimate import Estimate, rounded
from iwae.evaluation.likelihood import Scoring
from iwae.evaluation.pruning import prune
from iwae.models.model import Model
from iwae.models.run import Run


@dataclass
class Study:
    """A step that an earlier stage has done can be assigned, and is then not done again."""

    run: Run
    splits: dict[str, Split]  # undivided data, named "", serve as the test examples, and for the units' activity too
    samples: int = 1
    examples: int | None = None
    seed: int = 0
    backend: str = "auto"

    def split(self, name: str) -> Split:
        if name not in self.splits and "" not in self.splits:
            raise IwaeError(f"The data have no {name} split. Give other data with --data.")
        return self.splits[name if name in self.splits else ""]

    def scored(self, name: str) -> Split:
        """Returns the examples of a split that are scored: all of them, or a random subset."""
        return self.split(name).subset(self.examples, self.seed)

    def score(self, name: str, model: Model | None = None) -> Estimate:
        return Scoring(model or self.run.model, self.scored(name), self.samples, self.seed, self.backend).run()

    @cached_property
    def test(self) -> Estimate:
        return self.score("test")

    @cached_property
    def activity(self) -> Activity:
        examples = max(self.splits.values(), key=len) if "" in self.splits else self.split("train")
        return unit_activity(self.run.model, examples, seed=self.seed)

    def pruned(self, threshold: float) -> Run:
        return self.run.with_model(prune(self.run.model, self.activity, threshold))

    def pruning_metrics(self, small: Model, unchanged: bool = False) -> dict[str, Any]:
        """The content of `metrics/pruned.json`."""
        pruned = self.test if unchanged else self.score("test", small)
        change = compare(self.test, pruned)
        metrics = pruned.metrics() | rounded({"nll_change": change.nll_change, "nll_change_stderr": change.stderr})
        units = {f"layer{layer}": len(kept) for layer, kept in enumerate(small.units, start=1) if kept is not None}
        return metrics | {"parameters": small.count_parameters()} | units | {"epochs": self.run.epoch}
