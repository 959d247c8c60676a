"""From params.yaml to each stage's effective settings.

A stage reads only its own plan, so it reruns only when its own work changes. PyTorch is imported only where the plan
depends on the data or on the user's code.
"""

import json
import math
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from iwae.base.errors import IwaeError
from iwae.base.import_paths import import_by_path, is_import_path, own_values_for
from iwae.base.validation import check
from iwae.data.readers.options import DataOptions
from iwae.models.sizes import resolve_sizes
from iwae.pipeline.fingerprints import own_code, own_folder
from iwae.pipeline.parameters import BUILTIN_PATH, DiagnosticParameters, TableParameters, read_parameters
from iwae.runs.plan import Plan, Request, plan_run
from iwae.runs.recipes import CONTINUATION_K, PRESETS, Facts
from iwae.training.schedule import AnyStage, Schedule
from iwae.training.schedulers import OWN, resolve_scheduler
from iwae.training.settings import READERS, Settings

StagePlan = dict[str, Any]
START_UP_SECONDS = 20  # of the eight stages
GIVEN_TO_CONSTRUCTORS = ("data", "features", "image_shape", "latent", "heads")


def make_plans(values: Any) -> dict[str, StagePlan]:
    """Returns each stage's plan, from the content of params.yaml."""
    return Planner(values).plans()


def planned_source(prepare: StagePlan) -> Path | str:
    return Path(prepare["path"]) if "path" in prepare else prepare["dataset"]


def planned_model(plans: dict[str, StagePlan], data: Any) -> Any:
    from iwae.models.architectures import build_model
    from iwae.pipeline.loading import with_own_likelihood

    return build_model(with_own_likelihood(data, plans["network"]), **plans["init"], own=plans["network"].get("own"))


class Planner:
    def __init__(self, values: Any) -> None:
        self.values, (self.p, settings) = values, read_parameters(values)
        own_folder(values)
        p, network = self.p, self.p.network
        self.own = {name: value for name, value in (p.own or {}).items() if value is not None}
        # params.yaml holds the defaults too, so these values leave the choice open.
        recipe, layers = None if p.recipe == "released" else p.recipe, None if p.layers == 1 else p.layers
        settings["k"] = None if recipe is None and settings["k"] == 1 and type(settings["k"]) is int else settings["k"]
        parts: dict[str, Any] = {"kind": network.kind, "encoder": network.encoder, "decoder": network.decoder}
        parts |= {"prior": p.prior, "posterior": p.posterior, "conditional": p.conditional or None}
        sizes, changes = {"layers": layers, "latent": p.latent, "hidden": p.hidden}, [own for _, own in p.schedule]
        length: dict[str, Any] = {"preset": p.preset, "changes": changes, "budget": p.budget}
        self.request = Request(recipe, parts | sizes, settings, lr=p.lr, scheduler=p.scheduler, **length)
        self.scoring = {"seed": p.evaluate.seed, "device": _checked_device(p.device)}
        self.prepare, self.facts = self._prepare(), Facts()
        self.data: Any = None
        if p.recipe == "best" or p.budget is not None or "path" in self.prepare:
            self._look_at_the_data()

    def plans(self) -> dict[str, StagePlan]:
        p, preset, run = self.p, PRESETS[self.p.preset], self.run
        evaluate = self.scoring | {"backend": p.backend, "samples": p.evaluate.samples or preset.samples}
        examples = {"examples": p.evaluate.examples or preset.examples}
        own_metrics = p.evaluate.own and self.scoring | {"function": p.evaluate.own, "own": self._own_values("metrics")}
        self._check_own_values()
        return {
            "prepare": self.prepare,
            **self.model,
            **self._training(),
            "evaluate": evaluate | examples,
            "own": own_metrics or {},
            "activity": self.scoring,
            "prune": {"threshold": p.prune.threshold},
            "probe": self.scoring | p.probe.model_dump(),
            "export": evaluate | examples | {"all": p.diagnostics.export_all},
            **self._diagnostics(evaluate),
            **self._table_jobs(),
            "report": {
                "preset": p.preset,
                "recipe": run.recipe,
                "epochs": [stage.epochs for stage in run.stages],
                "lr": ", ".join(f"{stage.lr:.3g}" for stage in run.stages),
                "scheduler": run.scheduler["name"],
                "evaluate.seed": p.evaluate.seed,
                "prune.threshold": p.prune.threshold,
                **{f"own.{name}": value for name, value in self.own.items()},
            },
        }

    @cached_property
    def run(self) -> Plan:
        plan = plan_run(self.request, self.facts)
        if plan.budget is None:
            return plan
        from iwae.base.progress import log
        from iwae.runs.budget import describe, measure_paces

        assert self.data is not None
        seconds = plan.budget - min(START_UP_SECONDS, plan.budget / 2)
        timed = replace(plan, settings=plan.settings.imported(self.own), budget=seconds)
        model = planned_model(self.model, self.data)
        paces, _ = measure_paces(timed, model, self.data, self.p.backend, self.p.device, who="pipeline")
        plan = plan_run(replace(self.request, budget=f"{seconds:f}s"), self.facts, paces=paces)
        log.info(f"The budget allows {describe(plan.stages)}.")
        return plan

    @cached_property
    def model(self) -> dict[str, StagePlan]:
        """The plans `init` and `network`."""
        plan = plan_run(self.request, self.facts)
        options = {name: value for name, value in plan.network.items() if value != "normal"}
        kind = options.pop("kind")
        parts = options | {"network": kind, "likelihood": self.p.data.likelihood}
        paths = {role: path for role, path in parts.items() if is_import_path(path)}
        if kind == "mlp" and not {"encoder", "decoder"} & set(options):  # one spelling, so that stages are shared
            options["latent"], options["hidden"] = resolve_sizes(options.pop("layers", 1), self.p.latent, self.p.hidden)
        if kind != "mlp" or set(options) != {"latent", "hidden"}:
            from iwae.models.architectures import check_options

            check_options(kind, options)
        network = {"paths": paths, "own": self._own_values("model")} if paths else {}
        return {"init": {"kind": kind, "seed": plan.settings.seed, **options}, "network": network}

    def _prepare(self) -> StagePlan:
        p, sizes = self.p, {"sizes": PRESETS[self.p.preset].sizes}
        options = {name: getattr(p.data, name) for name in p.data.changed() if name != "path"}
        if is_import_path(p.data.likelihood):
            from iwae.data.dataset import likelihood_name

            options["likelihood"] = likelihood_name(import_by_path(p.data.likelihood))
        checked = check(DataOptions, options)
        if p.data.path == BUILTIN_PATH:
            checked.check_builtin(p.dataset)
            return {"dataset": p.dataset, "options": options} | sizes
        if p.dataset != "mnist":
            raise IwaeError(
                f"dataset is {p.dataset}, but data.path is set too. Set one of them, and restore the other."
            )
        if not Path(p.data.path).exists():
            raise IwaeError(
                f"data.path is {p.data.path!r}, which does not exist. A queued or --temp experiment sees only "
                f"files that git tracks: give an absolute path, or add -C {p.data.path}."
            )
        return {"path": p.data.path, "options": options} | sizes

    def _look_at_the_data(self) -> None:
        """Reads the facts that the plan needs, and puts a suitable likelihood into the plan of `prepare`."""
        from iwae.base.progress import silenced
        from iwae.runs.loading import facts_of, load_for

        with silenced():  # that stage says what there is to say
            self.data, self.prepare["options"] = load_for(
                self.request, planned_source(self.prepare), self.prepare["options"]
            )
        self.facts = facts_of(self.data, self.p.device)

    def _training(self) -> dict[str, StagePlan]:
        run = self.run
        run.settings.imported(self.own)  # finds a wrong import path now
        if run.scheduler["name"] not in OWN:
            _try_scheduler(Schedule(run.stages, run.settings, scheduler=run.scheduler))
        span = {"span": sum(stage.epochs for stage in run.stages)} if run.scheduler["name"] == "cosine" else {}
        plans = {
            f"s{number}": self._training_stage(stage, run.settings, nominal) | {"scheduler": run.scheduler} | span
            for number, (stage, nominal) in enumerate(zip(run.stages, run.nominal, strict=True), start=1)
        }
        for objective in self.p.continue_with:
            estimator: dict[str, Any] = {name: None for name, (choice, _) in READERS.items() if choice == "objective"}
            estimator |= {"k": CONTINUATION_K[objective], "objective": objective}
            settings = plan_run(
                replace(self.request, settings={**self.request.settings, **estimator}), self.facts
            ).settings
            plans[f"continue_{objective}"] = self._training_stage(run.stages[-1], settings, run.nominal[-1])
        return plans

    def _training_stage(self, stage: AnyStage, settings: Settings, nominal: float | None) -> StagePlan:
        plan = {"epochs": stage.epochs, "lr": stage.lr, "settings": settings.with_at_most(stage.k).model_dump()}
        plan |= {"scheduler": resolve_scheduler(None), "backend": self.p.backend, "device": self.p.device}
        plan |= {"nominal": nominal} if settings.own_optimizer else {}
        plan |= {"own": own} if (own := self._own_values("training")) else {}
        if self.data is not None:
            whole = math.floor if settings.drop_last else math.ceil
            plan["steps"] = stage.epochs * whole(len(self.data.train) / settings.batch_size)
        return plan

    def _own_values(self, purpose: str) -> dict[str, Any]:
        """The values under `own` that the user's code for this purpose names."""
        each = (own_values_for(import_by_path(path), self.own) for path in own_code(self.values, purpose).values())
        return {name: value for values in each for name, value in values.items()}

    def _check_own_values(self) -> None:
        taken = {name for purpose in ("model", "training", "metrics") for name in self._own_values(purpose)}
        pipeline = Path("dvc.yaml").read_text() if self.own and Path("dvc.yaml").exists() else ""
        for name in self.own:
            if name in GIVEN_TO_CONSTRUCTORS:
                raise IwaeError(f"own.{name} has the name of an argument that iwae passes itself. Choose another name.")
            if name not in taken and not re.search(rf"\bown\.{re.escape(name)}\b", pipeline):
                raise IwaeError(
                    f"own.{name} has no effect: no class or function named in these parameters takes {name}. "
                    "Name one that does, or set it to null."
                )

    def _table_jobs(self) -> dict[str, StagePlan]:
        """Plans impute, score and sample. They are off, with empty plans, unless the data are one table."""
        table, is_possible = self.p.table, False
        source = self.scoring | {"path": self.p.data.path, "rules": table.rules, "no_rules": table.no_rules}
        plans = {
            "impute": source | {"level": table.level, "draws": table.draws},
            "score": source,
            "sample": source | {"count": table.samples, "given": table.given},
        }
        if self.data is not None and "path" in self.prepare:
            from iwae.data.readers.read import is_one_table

            is_possible = is_one_table(self.p.data.path) and self.data.schema.tabular and not self.p.conditional
        if table.jobs and not is_possible:
            raise IwaeError("table.jobs is true, but data.path is not one table. Leave it null, or name a table.")
        is_on = table.jobs if table.jobs is not None else is_possible and self.data and self.data.schema.jobs_by_default
        if not is_on:
            _refuse_changes("table", table, TableParameters(jobs=table.jobs), "the jobs for a table are off")
        return {name: plan if is_on else {} for name, plan in plans.items()}

    def _diagnostics(self, evaluate: StagePlan) -> dict[str, StagePlan]:
        """Plans the diagnostics. One that is off has an empty plan."""
        given, smoke = self.p.diagnostics, self.p.preset == "smoke"
        costly = {"examples": given.examples or (4 if smoke else 40), "steps": given.steps or (20 if smoke else None)}
        plans = {
            "ais": evaluate | costly,
            "bdmc": self.scoring | costly,
            "gap": self.scoring | costly,
            "units_curve": evaluate | {"examples": given.examples or 1000},
        }
        on = given.model_dump() | {"ais": given.ais or given.gap}  # the gap needs AIS's estimate of log p(x)
        if not (on["ais"] or on["bdmc"]):
            used: Any = {"units_curve": given.units_curve, "examples": given.examples if given.units_curve else None}
            unchanged = DiagnosticParameters(export_all=given.export_all, **used)
            _refuse_changes("diagnostics", given, unchanged, "no diagnostic that reads it is on")
        return {name: plan if on[name] else {} for name, plan in plans.items()}


def _refuse_changes(section: str, given: Any, unchanged: Any, reason: str) -> None:
    for name, value in given:
        if value != (usual := getattr(unchanged, name)):
            raise IwaeError(f"{section}.{name} has no effect, because {reason}. Set it back to {json.dumps(usual)}.")


def _checked_device(name: str) -> str:
    """Checks the device's name only, since the plan may be made on a machine without that device."""
    if not re.fullmatch(r"auto|cpu|(cuda|mps|xpu)(:\d+)?", name):
        raise IwaeError(f"device is {name!r}: it should be cpu, cuda, cuda:N, mps or auto.")
    return name


def _try_scheduler(schedule: Schedule) -> None:
    if schedule.epochs and not schedule.needs_validation:
        schedule.hyperparameters(schedule.epochs[-1], [])
