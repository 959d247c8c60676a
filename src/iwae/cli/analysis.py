"""The pipeline's analysis, in one go, for `iwae prune` and `iwae report`."""

import itertools
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from iwae.core.data import Data, Split
from iwae.core.errors import IwaeError
from iwae.core.model import Model
from iwae.core.moments import ACTIVE_FROM
from iwae.core.run import Run
from iwae.evaluation.activity import Activity, unit_activity
from iwae.evaluation.comparison import pruning_metrics
from iwae.evaluation.estimate import Estimate
from iwae.evaluation.likelihood import Scoring
from iwae.evaluation.probe import NoClasses, linear_probe
from iwae.evaluation.pruning import prune

if TYPE_CHECKING:
    from iwae.report.page import Findings


@dataclass
class Study:
    run: Run
    splits: dict[str, Split]  # undivided data, named "", serve as both the training and the test examples
    samples: int
    examples: int | None
    seed: int

    def split(self, name: str) -> Split:
        if name not in self.splits and "" not in self.splits:
            raise IwaeError(f"The data have no {name} split. Give other data with --data.")
        return self.splits["" if "" in self.splits else name]

    def score(self, model: Model, name: str) -> Estimate:
        return Scoring(model, self.split(name)[: self.examples], self.samples, self.seed).run()

    @cached_property
    def test(self) -> Estimate:
        return self.score(self.run.model, "test")

    @cached_property
    def activity(self) -> Activity:
        model = self.run.model
        return Activity([], []) if None in model.units else unit_activity(model, self.split("train"), seed=self.seed)

    def pruned(self, threshold: float) -> tuple[Model, dict[str, Any]]:
        small = prune(self.run.model, self.activity, threshold)
        return small, pruning_metrics(small, self.test, self.score(small, "test")) | {"epochs": self.run.epoch}

    def findings(self) -> "Findings":
        from iwae.report.page import Findings  # Matplotlib is slow to import

        estimates, metrics = {"test": self.test}, {}
        try:
            metrics["pruned"] = self.pruned(ACTIVE_FROM)[1]
        except IwaeError as reason:
            metrics["pruned"] = {"not_pruned": str(reason)}
        if "train" in self.splits:
            estimates["train"] = self.score(self.run.model, "train")
            with suppress(NoClasses):
                metrics["probe"] = linear_probe(
                    self.run.model, Data(self.split("train"), test=self.split("test")), seed=self.seed
                )
        stages = [len(list(rows)) for _, rows in itertools.groupby(row["lr"] for row in self.run.history)]
        marked = stages if 1 < len(stages) <= 8 and sum(stages) == self.run.epoch and max(stages) > 1 else []
        return Findings(self.run, self.split("test"), estimates, self.activity, metrics, marked, seed=self.seed)
