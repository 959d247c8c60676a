"""The results of Burda, Grosse and Salakhutdinov (2016), and when ours may stand beside them."""

import math
from typing import Any, NamedTuple

from iwae.models.run import Run
from iwae.models.sizes import PAPER_LATENT, resolve_sizes
from iwae.runs.recipes import CONTINUATION_K, RECIPES, paper_schedule


class Published(NamedTuple):
    nll: float
    units: str


_COLUMNS = [(dataset, objective) for dataset in ("mnist", "omniglot", "mnist_fixed") for objective in ("vae", "iwae")]
_ROWS = {
    (1, 1): "86.76/19 86.76/19 108.11/28 108.11/28 88.71/19 88.71/19",
    (1, 5): "86.47/20 85.54/22 107.62/28 106.12/34 88.83/19 87.63/22",
    (1, 50): "86.35/20 84.78/25 107.80/28 104.67/41 89.05/20 87.10/24",
    (2, 1): "85.33/16+5 85.33/16+5 107.58/28+4 107.56/30+5 88.08/16+5 88.08/16+5",
    (2, 5): "85.01/17+5 83.89/21+5 106.31/30+5 104.79/38+6 87.63/17+5 86.17/21+5",
    (2, 50): "84.78/17+5 82.90/26+7 106.30/30+5 103.38/44+7 87.86/17+6 85.32/24+7",
}
TEST_NLL = {
    (dataset, layers, objective, k): Published(float(cell.partition("/")[0]), cell.partition("/")[2])
    for (layers, k), row in _ROWS.items()
    for (dataset, objective), cell in zip(_COLUMNS, row.split(), strict=True)
}
"""By (data set, layers, objective, k)."""

CONTINUED = {
    ("mnist", 1, "vae", 1, "iwae"): Published(84.88, "22"),
    ("mnist", 1, "iwae", 1, "iwae"): Published(84.88, "22"),  # at k=1 the two objectives are one
    ("mnist", 1, "iwae", 50, "vae"): Published(86.02, "23"),
}
"""Table 2: the same key, and then the objective to go on with."""

SIZES = {"mnist": (59_600, 10_000), "omniglot": (23_000, 8070), "mnist_fixed": (50_000, 10_000)}
SAMPLES, BATCH = 5000, 20


def published_result(
    run: Run, test: dict[str, Any], before: dict[str, Any] | None = None
) -> tuple[Published | None, list[str]]:
    """The paper's figure for this run, or the reasons why there is none.

    `test` holds the test metrics, and `before` the settings from before a change of objective.
    """
    schema, layers = run.model.schema, len(run.model.units)
    if not schema.builtin or schema.name not in SIZES or schema.likelihood != "bernoulli":
        return None, ["the paper has no result for these data"]
    settings, reasons = before or run.settings, []
    key = (schema.name, layers, str(settings.get("objective", "")), settings.get("k", 0))
    if before is None:
        result = TEST_NLL.get(key)
    else:
        result = CONTINUED.get((*key, next(name for name, k in CONTINUATION_K.items() if k == run.settings["k"])))
    if not is_paper_size(run.model.architecture):
        reasons.append("the networks differ from the paper's")
    elif result is None:
        reasons.append("the paper has no result for this objective and k")
    reasons += _training_differences(run, before)
    examples = SIZES[schema.name][1]
    if test["samples"] != SAMPLES:
        reasons.append(f"the NLL here uses {test['samples']:,} samples, and the paper's {SAMPLES:,}")
    if test["examples"] != examples or test["data"] != schema.name:
        reasons.append(f"it scores {test['examples']:,} examples of {test['data']}, not the {examples:,} test images")
    return (None if reasons else result), reasons


def published_range(run: Run) -> tuple[float, float] | None:
    """The paper's best and worst NLL on these data."""
    schema = run.model.schema
    figures = [result.nll for (dataset, *_), result in TEST_NLL.items() if dataset == schema.name]
    is_alike = schema.builtin and schema.likelihood == "bernoulli" and not schema.classes
    return (min(figures), max(figures)) if figures and is_alike else None


def is_paper_size(architecture: dict[str, Any]) -> bool:
    """Whether a model's architecture, or the plan of `init`, has the paper's sizes."""
    if architecture["kind"] != "mlp" or len(architecture["latent"]) not in PAPER_LATENT:
        return False
    if {"prior", "posterior", "likelihood", "conditional"} & set(architecture):
        return False
    latent, hidden = resolve_sizes(len(architecture["latent"]))
    return architecture["latent"] == latent and all(
        architecture[key] == hidden for key in architecture if "hidden" in key
    )


def _training_differences(run: Run, before: dict[str, Any] | None) -> list[str]:
    recipe = "paper" if run.settings.get("optimizer") == RECIPES["paper"].settings["optimizer"] else "released"
    stages = paper_schedule(recipe)
    rates = [stage.lr for stage in (stages if before is None else [*stages, stages[-1]]) for _ in range(stage.epochs)]
    if run.epoch != len(rates):
        return [f"this model trained for {run.epoch:,} epochs, and the paper's for {len(rates):,}"]
    reasons = []
    if [row["lr"] for row in run.history] != rates:
        reasons.append("the learning rates differ from the paper's")
    if len({row["k"] for row in run.history}) > (1 if before is None else 2):
        reasons.append("k changed during training")
    if run.step != len(rates) * math.ceil(SIZES[run.model.schema.name][0] / BATCH):
        reasons.append("the batches or the training set differ from the paper's")
    expected = RECIPES[recipe].resolve().model_dump(exclude={"k", "objective", "seed", "resample", "precision"})
    settings = before or run.settings
    changed = [name for name, value in expected.items() if settings.get(name) != value]
    if changed := changed + ["resample"] * (settings.get("resample") not in (None, "all", settings.get("k"))):
        reasons.append(f"the paper used other settings for {', '.join(changed)}")
    return reasons
