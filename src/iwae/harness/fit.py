"""`fit`: the training loop behind one call."""

import inspect
import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Unpack

import torch

from iwae.base.devices import resolve_device
from iwae.base.errors import IwaeError
from iwae.base.files import PathLike
from iwae.base.import_paths import label
from iwae.base.progress import log
from iwae.base.validation import Checked, Count, Natural, Positive, check, check_choice, check_count
from iwae.data.splits import Data
from iwae.harness.choices import recipe_for
from iwae.harness.continuing import continued_settings, remember
from iwae.harness.run_folder import KeepInFolder, RunFolder
from iwae.harness.standard_hooks import ReportTime
from iwae.models.model import Model, check_model
from iwae.models.run import Run
from iwae.training import distributed
from iwae.training.budget import seconds_in, sized_to
from iwae.training.course import Course
from iwae.training.feeds import Loading
from iwae.training.hooks import Hook, ShowProgress
from iwae.training.loop import Training
from iwae.training.monitor import Metric
from iwae.training.options import OPTIONS, Options
from iwae.training.recipes import AnyStage, Recipe, make_stage
from iwae.training.verdict import Verdict


def fit(
    model: Model | Run,
    data: Data,
    k: int | None = None,
    epochs: int | None = None,
    *,
    recipe: str | None = None,
    schedule: Sequence[tuple[int, float] | tuple[int, float, int]] | None = None,
    lr: float | None = None,
    scheduler: str | Mapping[str, Any] | None = None,
    budget: str | None = None,
    workers: int = 0,
    pin_memory: bool = False,
    metrics: Mapping[str, Metric] | None = None,
    hooks: Sequence[Hook] = (),
    folder: PathLike | RunFolder | None = None,
    backend: str = "auto",
    device: str | torch.device | None = None,
    **options: Unpack[Options],
) -> Run:
    """Trains `model` in place for `epochs`, or through a `schedule` of (epochs, lr) stages.

    A stage (epochs, lr, k) uses at most that many samples. Given a run, it goes on from there with the run's own
    settings and optimiser state. `recipe` supplies the settings left as None, and is `released` by default.
    A `budget` such as "20m" sizes the schedule, or the recipe's own, to that time. `metrics` are
    functions of the run whose values join its history after each epoch. docs/training.md has the rest.
    """
    run = model if isinstance(model, Run) else Run(model)
    _check_arguments(run, data, hooks, options, loading=bool(workers or pin_memory))
    place = str(run.model.like.device if device is None else resolve_device(device))
    own = recipe_for(recipe or "released", data, place)
    settings = continued_settings(run, own, recipe is not None, {"k": k, **options})
    if run.step:
        objective, optimizer = (label(settings.stored()[name]) for name in ("objective", "optimizer"))
        log.info(
            f"Going on from step {run.step:,} with k={settings.k}, {objective}, {optimizer}, seed {settings.seed}."
        )
    if run.history and lr is schedule is scheduler is recipe is budget is None and not callable(settings.optimizer):
        lr = run.history[-1]["lr"]
    if budget is not None and epochs is not None:
        raise IwaeError("A budget decides the epochs. Give one or the other.")
    whole = epochs is schedule is lr is None and (budget is not None or recipe == "best")
    stages = list(own.stages) if whole else _stages(1 if budget and not schedule else epochs, lr, schedule, own)
    if budget is not None:
        stages = sized_to(seconds_in(budget), stages, run.model, data, settings, backend, place)
        stages = own.rated_for(stages) if whole else stages
    course = Course(stages, settings, run.epoch, scheduler, nominal=stages[0].lr if lr is schedule is None else None)
    run.schedule = {"stages": stages, "scheduler": json.loads(json.dumps(course.scheduler, default=repr))}

    loading = Loading(check_count("workers", workers, least=0), pin_memory)
    training = Training(run, data, course, backend, device, loading, metrics)
    remember(run, settings, options.get("objective"))
    folder = folder if folder is None or isinstance(folder, RunFolder) else RunFolder(folder)
    with nullcontext() if folder is None or distributed.rank() else folder.locked():
        resume = None if folder is None else KeepInFolder(folder, data)
        return training.train([*hooks, ShowProgress(), Verdict(data), ReportTime()], resume)


def _check_arguments(run: Run, data: Data, hooks: Sequence[Hook], options: Mapping[str, Any], loading: bool) -> None:
    check_model(run.model)
    if not isinstance(data, Data):
        raise IwaeError(f"data is a {type(data).__name__}. Wrap it: iwae.load_dataset(array) or iwae.Data(dataset).")
    for hook in hooks:
        if not isinstance(hook, Hook):
            raise IwaeError(f"hooks holds a {type(hook).__name__}. Each should be an instance of iwae.Hook.")
        if hook.every is not None:
            check_count("every", hook.every)
    for name in options:
        check_choice("An argument of fit", name, list(inspect.signature(fit).parameters))
    batching = any(options.get(name) is not None for name in ("batch_size", "shuffle", "drop_last"))
    if isinstance(data.train, torch.utils.data.DataLoader) and (loading or batching):
        raise IwaeError(
            "A DataLoader brings its own batch_size, shuffle, drop_last, workers and pin_memory. Set them there."
        )


class CheckedStage(Checked):
    epochs: Natural
    lr: Positive
    k: Count | None = None


def _stages(epochs: int | None, lr: float | None, schedule: Any, recipe: Recipe) -> list[AnyStage]:
    if (epochs is None) == (schedule is None) or (schedule is not None and lr is not None):
        raise IwaeError("Give either epochs (and lr, if you like) or a schedule, such as iwae.paper_schedule().")
    stages = [(epochs, recipe.stages[0].lr if lr is None else lr)] if schedule is None else schedule
    if not isinstance(stages, Sequence) or not all(isinstance(s, Sequence) and len(s) in (2, 3) for s in stages):
        raise IwaeError(
            "schedule should be a list of (epochs, lr) pairs or (epochs, lr, k), such as [(1, 1e-3), (3, 7e-4)]."
        )
    fields = (dict(zip(CheckedStage.model_fields, stage, strict=False)) for stage in stages)
    return [make_stage(**check(CheckedStage, values).model_dump()) for values in fields]


def _with_each_option(signature: inspect.Signature) -> inspect.Signature:
    """So that `help` and notebooks list them, as type checkers do."""
    *own, _ = signature.parameters.values()
    listed = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in OPTIONS if name != "k"]
    return signature.replace(parameters=[*own, *listed])


vars(fit)["__signature__"] = _with_each_option(inspect.signature(fit))
