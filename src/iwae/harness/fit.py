"""`fit`: the training loop behind one call."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from iwae.core.data import Data, Split
from iwae.core.devices import resolve_device
from iwae.core.errors import IwaeError
from iwae.core.files import PathLike
from iwae.core.model import Model, check_model
from iwae.core.run import Run
from iwae.core.validation import Checked, Count, Natural, Positive, check, check_choice, check_count
from iwae.harness.run_folder import KeepInFolder, OpenFolder, RunFolder
from iwae.harness.standard_hooks import ReportTime
from iwae.training import distributed
from iwae.training.backends import choose_training_backend
from iwae.training.course import Course
from iwae.training.feeds import Loading, make_feed
from iwae.training.hooks import Hook, ShowProgress
from iwae.training.loop import train
from iwae.training.monitor import EpochMonitor, Metric
from iwae.training.recipes import RECIPES, AnyStage, make_stage, resolve_settings


def fit(
    model: Model | Run,
    data: Data,
    k: int = 1,
    epochs: int | None = None,
    *,
    objective: str = "iwae",
    groups: int | None = None,
    beta: float | None = None,
    alpha: float | None = None,
    resample: int | None = None,
    recipe: str = "released",
    schedule: Sequence[tuple[int, float] | tuple[int, float, int]] | None = None,
    lr: float | None = None,
    scheduler: str | Mapping[str, Any] | None = None,
    optimizer: str | None = None,
    momentum: float | None = None,
    weight_decay: float | None = None,
    batch_size: int | None = None,
    shuffle: bool | None = None,
    drop_last: bool | None = None,
    workers: int = 0,
    pin_memory: bool = False,
    metrics: Mapping[str, Metric] | None = None,
    hooks: Sequence[Hook] = (),
    folder: PathLike | RunFolder | None = None,
    seed: int = 0,
    backend: str = "auto",
    device: str | torch.device | None = None,
) -> Run:
    """Trains `model` in place for `epochs`, or through a `schedule` of (epochs, lr) stages.

    A stage (epochs, lr, k) uses at most that many samples. Given a run, it goes on from there with the optimiser's
    state. `recipe` supplies the settings left as None. `metrics` are functions of the run whose values join its
    history after each epoch. docs/training.md has the rest.
    """
    run = model if isinstance(model, Run) else Run(model)
    check_model(run.model)
    if not isinstance(data, Data):
        raise IwaeError(f"data is a {type(data).__name__}. Wrap it: iwae.load_dataset(array) or iwae.Data(dataset).")
    for hook in hooks:
        if not isinstance(hook, Hook):
            raise IwaeError(f"hooks holds a {type(hook).__name__}. Each should be an instance of iwae.Hook.")
        if hook.every is not None:
            check_count("every", hook.every)
    estimator = {"k": k, "objective": objective, "groups": groups, "beta": beta, "alpha": alpha, "resample": resample}
    optimisation = {"optimizer": optimizer, "momentum": momentum, "weight_decay": weight_decay}
    batching = {"batch_size": batch_size, "shuffle": shuffle, "drop_last": drop_last}
    if isinstance(data.train, torch.utils.data.DataLoader) and (
        workers or pin_memory or set(batching.values()) != {None}
    ):
        raise IwaeError(
            "A DataLoader brings its own batch_size, shuffle, drop_last, workers and pin_memory. Set them there."
        )
    settings = resolve_settings(recipe, seed=seed, **estimator, **optimisation, **batching)
    stages = _stages(epochs, lr, schedule, recipe)
    course = Course(stages, settings, run.epoch, scheduler)
    run.schedule = {"stages": stages, "scheduler": json.loads(json.dumps(course.scheduler, default=repr))}

    run.model.to(distributed.join(run.model.like.device if device is None else resolve_device(device)))
    feed = make_feed(data.train, run.model, settings, Loading(check_count("workers", workers, least=0), pin_memory))
    monitor = EpochMonitor(run.model, data, settings.batch_size, metrics)
    backend = choose_training_backend(backend, run.model, feed, settings)
    hooks = [*hooks, ShowProgress(), ReportTime()]
    if folder is not None:
        folder = folder if isinstance(folder, RunFolder) else RunFolder(folder)
        run.data_hash = data.train.content_hash() if isinstance(data.train, Split) else None
        hooks = [OpenFolder(folder), *hooks, *[KeepInFolder(folder)] * folder.save]
    return train(run, feed, course, monitor, backend, hooks)


class CheckedStage(Checked):
    epochs: Natural
    lr: Positive
    k: Count | None = None


def _stages(epochs: int | None, lr: float | None, schedule: Any, recipe: str) -> list[AnyStage]:
    check_choice("recipe", recipe, list(RECIPES))
    if (epochs is None) == (schedule is None) or (schedule is not None and lr is not None):
        raise IwaeError("Give either epochs (and lr, if you like) or a schedule, such as iwae.paper_schedule().")
    stages = [(epochs, RECIPES[recipe].stages[0].lr if lr is None else lr)] if schedule is None else schedule
    if not isinstance(stages, Sequence) or not all(isinstance(s, Sequence) and len(s) in (2, 3) for s in stages):
        raise IwaeError(
            "schedule should be a list of (epochs, lr) pairs or (epochs, lr, k), such as [(1, 1e-3), (3, 7e-4)]."
        )
    fields = (dict(zip(CheckedStage.model_fields, stage, strict=False)) for stage in stages)
    return [make_stage(**check(CheckedStage, values).model_dump()) for values in fields]
