"""`fit`: training from Python."""

import inspect
import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Unpack

import torch

from iwae.base import streams
from iwae.base.devices import resolve_device
from iwae.base.errors import IwaeError
from iwae.base.files import PathLike
from iwae.base.import_paths import label
from iwae.base.progress import log
from iwae.base.validation import check_choice, check_count
from iwae.data.dataset import Data
from iwae.models.model import Model, check_model
from iwae.models.run import Run
from iwae.runs.budget import KeepToBudget, measure_paces
from iwae.runs.loading import facts_of
from iwae.runs.plan import Earlier, Request, plan_run
from iwae.runs.recipes import Facts
from iwae.runs.run_folder import KeepInFolder, RunFolder
from iwae.runs.setting_types import SettingKeywords
from iwae.runs.standard_hooks import ReportTime
from iwae.training import distributed
from iwae.training.diagnosis import Diagnose
from iwae.training.feeds import Loading
from iwae.training.hooks import Hook, ShowProgress
from iwae.training.loop import Training
from iwae.training.settings import OWN_CODE, SETTING_NAMES, Settings
from iwae.training.validation import Metric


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
    **settings: Unpack[SettingKeywords],
) -> Run:
    """Trains a model in place. Say how long with `epochs`, `schedule` or `budget`; `recipe="best"` needs none.

    Args:
        model: A new model, or a run to go on from, with its settings, optimiser state and last learning rate.
        data: From `load_dataset`, or a `Data` of PyTorch data sets.
        k: Importance samples for each example. By default 1, and 4 for a table's network.
        epochs: Passes over the training data, at one learning rate.
        recipe: Supplies what you leave out: `released` (the authors' program, and the default), `paper`, `fast` or
            `best` (the default for a table's network).
        schedule: Stages of (epochs, lr), or of (epochs, lr, k) to use at most k samples. See `paper_schedule`.
        lr: The learning rate. By default the recipe's first.
        scheduler: Changes the rate each epoch: `cosine`, milestones such as `200-400`, or a mapping with a `name` and
            its arguments, which may also name a class of `torch.optim.lr_scheduler`.
        budget: A time such as `20m`. The schedule, or the recipe's own, is stretched or cut to it.
        workers: Processes that read a `Dataset`.
        pin_memory: As for a `DataLoader`, when the data are a `Dataset`.
        metrics: Functions of the run, by name. Their values join its history after each epoch.
        hooks: Instances of `Hook`, such as `Print()` or your own.
        folder: A path or a `RunFolder` that keeps checkpoints, a log and plots. The same call resumes from it.
        backend: `auto`, `fused` (the native kernels) or `reference` (PyTorch).
        device: Such as `cuda`. By default the model stays where it is.
        **settings: Any field of [`Settings`][iwae.training.settings.Settings], such as `objective` or `batch_size`.

    Returns:
        The run, with `.model`, `.history`, `.epoch` and `.step`.

    Examples:
        >>> data = iwae.load_dataset("mnist")
        >>> run = iwae.fit(iwae.mlp(data), iwae.Data(data.train[:200]), k=5, epochs=2, objective="dreg")
        >>> run.epoch, run.step
        (2, 20)
    """
    run = model if isinstance(model, Run) else Run(model)
    loading = Loading(check_count("workers", workers, least=0), pin_memory)
    _check_arguments(run, data, hooks, settings, loading)
    request = Request(recipe, {}, {"k": k, **settings}, epochs, schedule, lr=lr, scheduler=scheduler, budget=budget)
    return carry_out(request, run, data, hooks, folder, backend, device, loading, metrics)


def carry_out(
    request: Request,
    run: Run,
    data: Data,
    hooks: Sequence[Hook] = (),
    folder: PathLike | RunFolder | None = None,
    backend: str = "auto",
    device: str | torch.device | None = None,
    loading: Loading | None = None,
    metrics: Mapping[str, Metric] | None = None,
) -> Run:
    """Plans a request for a model that has been built, and trains it. `fit` and `iwae train` both end here."""
    model, earlier = run.model, _earlier(run)
    place = str(distributed.join(model.like.device if device is None else resolve_device(device)))
    request = replace(request, network={"kind": model.architecture["kind"], "layers": len(model.units)})
    with streams.borrowed_globals(0):  # a look at a Dataset may draw random numbers, or use up a stream
        needs_facts = request.recipe == "best" or request.network["kind"] == "table" or request.settings.get("augment")
        facts = facts_of(data, place) if needs_facts else Facts()
    plan = plan_run(request, facts, earlier)
    if plan.budget is not None:
        paces, stored_paces = distributed.from_first(measure_paces(plan, model, data, backend, place))
        plan = plan_run(request, facts, earlier, paces)
    folder = folder if folder is None or isinstance(folder, RunFolder) else RunFolder(folder)
    if folder is not None and (defaults := folder.own_defaults()):
        left_open = {name: value for name, value in defaults.items() if request.settings.get(name) is None}
        plan = replace(plan, settings=plan.settings.model_copy(update=left_open))
    schedule = plan.schedule(run.epoch)
    if run.step:
        settings = schedule.settings.stored()
        described = ", ".join(f"{name}={label(settings[name])}" for name in ("k", "objective", "optimizer", "seed"))
        log.info(f"Going on from step {run.step:,} with {described}.")
    run.schedule = {"stages": plan.stages, "scheduler": json.loads(json.dumps(plan.scheduler, default=repr))}
    training = Training(run, data, schedule, backend, device, loading, metrics)
    training.checks_next_epoch = bool(run.history)  # which may be of other data
    training.checks_every_epoch |= any(map(_may_read_each_epoch, hooks))
    _remember(run, schedule.settings, request.settings.get("objective"))
    hooks = [*hooks, ShowProgress(), Diagnose(data), ReportTime()]
    if plan.budget is not None and distributed.processes() == 1:
        hooks.insert(0, KeepToBudget(schedule, plan.budget, paces, stored_paces))
    with nullcontext() if folder is None or distributed.rank() else folder.locked():
        return training.train(hooks, None if folder is None else KeepInFolder(folder, data))


def _earlier(run: Run) -> Earlier | None:
    if not run.settings:
        return None
    hidden_by_k = {"objective": run.hook_state["objective"]} if "objective" in run.hook_state else {}
    return Earlier(run.settings | run.functions | hidden_by_k, run.history[-1]["lr"] if run.history else None)


def _remember(run: Run, settings: Settings, objective: Any) -> None:
    """Keeps what `run.settings` cannot hold: the user's functions, and the name of an objective that k = 1 hides."""
    run.functions = {name: value for name in OWN_CODE if callable(value := getattr(settings, name))}
    if objective is not None:
        run.hook_state.pop("objective", None)
        if settings.built_in_objective and objective != settings.objective:
            run.hook_state["objective"] = objective


def _may_read_each_epoch(hook: Hook) -> bool:
    """A user's own hook may stop early by the validation bound, and so needs a new one after every epoch."""
    return not type(hook).after_epoch.__module__.startswith("iwae.")


def _check_arguments(
    run: Run, data: Data, hooks: Sequence[Hook], settings: Mapping[str, Any], loading: Loading
) -> None:
    check_model(run.model)
    if not isinstance(data, Data):
        raise IwaeError(f"data is a {type(data).__name__}. Wrap it: iwae.load_dataset(array) or iwae.Data(dataset).")
    for hook in hooks:
        if not isinstance(hook, Hook):
            raise IwaeError(f"hooks holds a {type(hook).__name__}. Each should be an instance of iwae.Hook.")
        if hook.every is not None:
            check_count("every", hook.every)
    for name in settings:
        check_choice("An argument of fit", name, [*list(inspect.signature(fit).parameters)[:-1], *SETTING_NAMES[1:]])
    sets_batching = any(settings.get(name) is not None for name in ("batch_size", "shuffle", "drop_last"))
    if isinstance(data.train, torch.utils.data.DataLoader) and (loading != Loading() or sets_batching):
        raise IwaeError(
            "A DataLoader brings its own batch_size, shuffle, drop_last, workers and pin_memory. Set them there."
        )
