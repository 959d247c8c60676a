"""Everything that `iwae report` shows."""

import itertools
from contextlib import suppress
from dataclasses import replace

from iwae.base.errors import IwaeError
from iwae.data.dataset import Data
from iwae.evaluation.probe import NoClasses, linear_probe
from iwae.evaluation.study import Study
from iwae.models.moments import ACTIVE_FROM
from iwae.report.page import Findings


def findings(study: Study) -> Findings:
    if not (held_out := bool({"test", ""} & set(study.splits))):  # the table commands train on every row
        study = replace(study, splits={"": study.split("train")})
    run, estimates, metrics = study.run, {"test": study.test}, {}
    data = Data(study.split("train"), study.splits.get("validation"), study.split("test"))
    try:
        metrics["pruned"] = study.pruning_metrics(study.pruned(ACTIVE_FROM).model)
    except IwaeError as reason:
        metrics["pruned"] = {"not_pruned": str(reason)}
    if "train" in study.splits:
        estimates["train"] = study.score("train")
        with suppress(NoClasses):
            metrics["probe"] = linear_probe(run.model, data, seed=study.seed)
    stages = [len(list(rows)) for _, rows in itertools.groupby(row["lr"] for row in run.history)]
    marked = stages if 1 < len(stages) <= 8 and sum(stages) == run.epoch and max(stages) > 1 else []
    is_known = bool(run.model.seen_rows) or "" not in study.splits or not held_out
    tested = "training" if not held_out else "test" if is_known else "given"
    return Findings(run, data, estimates, study.activity, metrics, marked, seed=study.seed, tested=tested)
