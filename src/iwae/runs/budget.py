"""Training for a given time: timing an epoch, and correcting the schedule when the clock disagrees."""

import copy
import hashlib
import json
import platform
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.base.files import cache_folder, read_json, write_json
from iwae.base.progress import log, silenced
from iwae.data.batches import count_examples
from iwae.data.dataset import Data
from iwae.data.splits import Split
from iwae.models.model import Model
from iwae.models.run import Run
from iwae.runs.plan import Paces, Plan, sized_to
from iwae.training.hooks import Hook
from iwae.training.loop import Training
from iwae.training.schedule import AnyStage, Schedule, Stage, make_stage
from iwae.training.settings import Settings

TOLERANCE, LOOKS = 0.08, 10  # the share of the budget by which the end may be off, and how often that is checked
WARM_UP_SLOWNESS = 3.0  # the first epochs are slower, since each of them is validated


def seconds_an_epoch(model: Model, data: Data, settings: Settings, backend: str, device: str, seconds: float) -> float:
    """Times about so many `seconds` of real steps on a copy of the model, and adds an epoch's share of validation."""
    run, deadline = Run(copy.deepcopy(model)), time.perf_counter() + seconds
    training = Training(run, data, Schedule([Stage(1, 0.0)], settings), backend, device)
    run.position.step = 1024  # past the early steps, in which SOAP does more
    stepper, still = training.make_backend(), [settings.hyperparameters(0.0)]
    with streams.borrowed_globals(0):
        stepper.advance(still, 2, seconds)
        run.position.batch, first, started = 0, run.step, time.perf_counter()
        while run.step == first or time.perf_counter() < deadline:
            if stepper.advance(still, 2**31, deadline - time.perf_counter()):
                run.position.batch = 0
        stepped = time.perf_counter()
        training.validation.row(run)
    checking = (time.perf_counter() - stepped) / training.validation.interval(settings, training.backend)
    return (stepped - started) / (run.step - first) * (training.feed.steps_per_epoch or 0) + checking


def measure_paces(plan: Plan, model: Model, data: Data, backend: str, device: str, who: str = "") -> tuple[Paces, Path]:
    """Returns the paces, and the file that keeps them, so that the same request gets the same schedule again.

    `who` keeps one caller's timings apart from another's. A `Dataset` is always timed anew.
    """
    if count_examples(data.train) is None:
        raise IwaeError("A budget needs data of a known length. Give epochs instead.")
    assert plan.budget is not None
    settings, samples = plan.settings.imported(), list(dict.fromkeys(stage.k for stage in plan.stages))
    work = [model.architecture, model.count_parameters(), model.schema.likelihood, settings.stored() | {"seed": 0}]
    work += [[str(getattr(split, "shape", "")) for split in (data.train, data.validation)], samples, plan.budget]
    work += [backend, device, torch.get_num_threads(), platform.node(), who]
    key = hashlib.sha256(json.dumps(work, sort_keys=True).encode()).hexdigest()[:24]
    path = cache_folder() / f"paces/{key}.json"
    if not (path.exists() and isinstance(data.train, Split) and isinstance(data.validation, Split | None)):
        trial = min(plan.budget / 10 / len(samples), 4.0 if plan.budget < 1200 else 15.0)
        with silenced():
            write_json(
                path, [seconds_an_epoch(model, data, settings.with_at_most(k), backend, device, trial) for k in samples]
            )
    paces = dict(zip(samples, read_json(path), strict=True))
    if not any(stage.epochs for stage in sized_to(plan.budget, plan.stages, paces)):
        path.unlink()
        raise IwaeError(
            f"One epoch takes about {min(paces.values()):.1f} s here, which the budget does not allow. Raise it."
        )
    return paces, path


def describe(stages: Sequence[AnyStage]) -> str:
    return f"{sum(stage.epochs for stage in stages):,} epochs, as stages of {', '.join(str(s.epochs) for s in stages)}"


class KeepToBudget(Hook):
    """Lengthens or shortens the rest of the schedule when the run would end well off its budget.

    The stages and the time spent are kept in the run, so that a resumed one goes on with what is left.
    """

    def __init__(self, schedule: Schedule, seconds: float, paces: Paces, stored_paces: Path) -> None:
        self.schedule, self.seconds, self.paces, self.stored_paces = schedule, seconds, paces, stored_paces

    def before_training(self, run: Run) -> None:
        whole: dict[str, Any] = {"first_epoch": self.schedule.first_epoch, "seconds": self.seconds}
        stored: dict[str, Any] = run.hook_state.get("budget", {})
        self.state = run.hook_state["budget"] = stored if whole.items() <= stored.items() else whole
        self._set_stages(run, [make_stage(*stage) for stage in self.state.get("stages", self.schedule.stages)])
        self.started = time.monotonic() - self.state.get("spent", 0.0)
        self.last_look = time.monotonic(), self._planned_seconds(run)
        self.first_look = time.monotonic() + self.seconds / LOOKS
        log.info(f"The budget allows {describe(self.schedule.stages)}.")

    def on_tick(self, run: Run) -> None:
        self.state["spent"] = time.monotonic() - self.started

    def after_epoch(self, run: Run) -> None:
        now, (then, planned_then) = time.monotonic(), self.last_look
        if now - then < self.seconds / LOOKS:
            return
        planned, left = self._planned_seconds(run), max(self.seconds - (now - self.started), 0)
        slowness = (now - then) / (planned_then - planned)
        is_warming_up = then < self.first_look and slowness < WARM_UP_SLOWNESS
        if abs(slowness * planned - left) > TOLERANCE * self.seconds and not is_warming_up:
            stages, rest = self.schedule.stages, self._remaining(run)
            changes = zip(stages, rest, sized_to(left / slowness, rest, self.paces), strict=True)
            self._set_stages(
                run, [own._replace(epochs=own.epochs - old.epochs + new.epochs) for own, old, new in changes]
            )
            self.stored_paces.unlink(missing_ok=True)
            log.info(f"The pace has changed, so the budget now allows {describe(self.schedule.stages)}.")
        self.last_look = now, self._planned_seconds(run)

    def after_training(self, run: Run) -> None:
        self.state.pop("spent", None)

    def _remaining(self, run: Run) -> list[AnyStage]:
        ends = zip(self.schedule.stages, self.schedule.ends[1:], strict=True)
        return [stage._replace(epochs=min(max(end - run.epoch, 0), stage.epochs)) for stage, end in ends]

    def _planned_seconds(self, run: Run) -> float:
        return sum(stage.epochs * self.paces[stage.k] for stage in self._remaining(run))

    def _set_stages(self, run: Run, stages: Sequence[AnyStage]) -> None:
        self.schedule.set_stages(stages)
        run.epochs, run.schedule["stages"], self.state["stages"] = self.schedule.epochs, stages, list(map(list, stages))
