"""From params.yaml to each stage's effective settings.

A stage reads only its own plan, so it reruns only when its own work changes.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from iwae.base.errors import IwaeError
from iwae.base.import_paths import import_by_path, is_import_path
from iwae.base.validation import check
from iwae.data.readers.options import DataOptions
from iwae.models.sizes import resolve_sizes
from iwae.pipeline.own_code import watch_code
from iwae.pipeline.parameters import BUILTIN_PATH, Parameters, StageParameters
from iwae.training import recipes
from iwae.training.options import OPTIONS
from iwae.training.presets import CONTINUATION_K, PRESETS
from iwae.training.schedulers import OWN, resolve_scheduler
from iwae.training.settings import OWN_CODE, READERS, Settings

if TYPE_CHECKING:
    from iwae.pipeline.looking import Seen

Plan = dict[str, Any]


def make_plans(values: Any) -> dict[str, Plan]:
    p = check(Parameters, values)
    preset, device, prepare = PRESETS[p.preset], _checked_device(p.device), _prepare(p)
    seen = _look_at_data(p, prepare)
    recipe, model = seen.recipe if seen else recipes.find_recipe(p.recipe), _model(p, seen)
    scoring = {"seed": p.evaluate.seed, "device": device}
    evaluate = scoring | {"backend": p.backend, "samples": p.evaluate.samples or preset.samples}
    examples = {"examples": p.evaluate.examples or preset.examples}
    plans = {
        "prepare": prepare,
        **model,
        **_training(p, recipe, seen, model),
        "evaluate": evaluate | examples,
        "activity": scoring,
        "prune": {"threshold": p.prune.threshold},
        "probe": scoring | p.probe.model_dump(),
        "export": evaluate | examples | {"all": p.diagnostics.export_all},
        **_diagnostics(p, scoring, evaluate),
        **_table_jobs(p, scoring, seen),
    }
    stages = [plans[name] for name, _ in p.schedule]
    plans["report"] = {
        "preset": p.preset,
        "recipe": seen.recipe_name if seen else p.recipe,
        "epochs": [stage["epochs"] for stage in stages],
        "lr": ", ".join(f"{stage['lr']:.3g}" for stage in stages),
        "scheduler": stages[0]["scheduler"]["name"],
        "evaluate.seed": p.evaluate.seed,
        "prune.threshold": p.prune.threshold,
    }
    return plans


def _prepare(p: Parameters) -> Plan:
    sizes = {"sizes": PRESETS[p.preset].sizes}
    options = {name: getattr(p.data, name) for name in p.data.changed() if name != "path"}
    if watch_code([p.data.likelihood], Path(p.network.code)):
        from iwae.data.splits import likelihood_name

        options["likelihood"] = likelihood_name(import_by_path(p.data.likelihood))
    checked = check(DataOptions, options)
    if p.data.path == BUILTIN_PATH:
        checked.check_builtin(p.dataset)
        return {"dataset": p.dataset, "options": options} | sizes
    if p.dataset != "mnist":
        raise IwaeError(f"dataset is {p.dataset}, but data.path is set too. Set one of them, and restore the other.")
    if not Path(p.data.path).exists():
        raise IwaeError(
            f"data.path is {p.data.path!r}, which does not exist. A queued or --temp experiment sees only files that "
            f"git tracks: give an absolute path, or add -C {p.data.path}."
        )
    return {"path": p.data.path, "options": options} | sizes


def _look_at_data(p: Parameters, prepare: Plan) -> "Seen | None":
    """Only where the plan depends on them, since it takes PyTorch."""
    if p.recipe != "best" and p.budget is None and "path" not in prepare:
        return None
    from iwae.pipeline.looking import look_at

    return look_at(p, prepare)


def _model(p: Parameters, seen: "Seen | None") -> dict[str, Plan]:
    network = p.network
    options: Plan = {"layers": p.layers if p.layers > 1 else None, "latent": p.latent, "hidden": p.hidden}
    options |= {"prior": p.prior, "posterior": p.posterior, "encoder": network.encoder, "decoder": network.decoder}
    options = seen.network(network.kind, options) if seen else options | {"kind": network.kind or "mlp"}
    kind = str(options.pop("kind"))
    options = {name: value for name, value in options.items() if value not in (None, "normal")}
    parts = options | {"network": kind, "likelihood": p.data.likelihood}
    paths = {role: path for role, path in parts.items() if is_import_path(path)}
    if kind == "mlp" and not {"encoder", "decoder"} & set(options):  # one spelling, so that stages are shared
        options["latent"], options["hidden"] = resolve_sizes(options.pop("layers", 1), p.latent, p.hidden)
    if kind != "mlp" or set(options) != {"latent", "hidden"}:
        from iwae.models.architectures import (
            check_options,
        )  # imports PyTorch, which the paper's model need not wait for

        check_options(kind, options)
    own = watch_code(paths.values(), Path(network.code))
    return {"init": {"kind": kind, "seed": p.seed or 0, **options}, "network": own and own | {"paths": paths}}


def _training(p: Parameters, recipe: recipes.Recipe, seen: "Seen | None", model: dict[str, Plan]) -> dict[str, Plan]:
    given_settings = {name: getattr(p, name) for name in OPTIONS}
    if p.recipe == "released" and model["init"]["kind"] == "table" and p.k in (None, 1):
        from iwae.training.best import TABLE_K

        given_settings["k"] = TABLE_K  # k: 1 belongs to the default recipe, which a table replaces
    settings = recipe.resolve(**given_settings)
    if own := watch_code([getattr(settings, name) for name in OWN_CODE], Path(p.network.code)):
        settings.imported()
    scheduler, defaults = resolve_scheduler(p.scheduler), PRESETS[p.preset].schedule(recipe)
    if seen and p.budget is not None:
        defaults = seen.sized_to(p.budget, model, settings.imported(), p.backend, p.device)
    scheduled = scheduler["name"] != "constant"
    stages, nominal = [], []
    for default, (_, given) in zip(defaults, p.schedule, strict=True):
        given = given or StageParameters()
        lr = given.lr or p.lr or (defaults[0] if scheduled else default).lr  # a scheduler replaces the recipe's decay
        stages.append(default._replace(epochs=default.epochs if given.epochs is None else given.epochs, lr=lr))
        nominal.append({"nominal": defaults[0].lr} if own and not (given.lr or p.lr) else {})
    if scheduler["name"] not in OWN:
        _try_scheduler(stages, settings, scheduler)
    span = {"span": sum(stage.epochs for stage in stages)} if scheduler["name"] == "cosine" else {}

    def stage_plan(stage: recipes.AnyStage, settings: Settings, scheduler: Plan) -> Plan:
        return {
            "epochs": stage.epochs,
            "lr": stage.lr,
            "settings": settings.with_at_most(stage.k).model_dump(),
            "scheduler": scheduler,
            "backend": p.backend,
            "device": p.device,
            **own,
            **(seen.steps(stage, settings) if seen else {}),
        }

    plans = {f"s{i + 1}": stage_plan(stage, settings, scheduler) | span | nominal[i] for i, stage in enumerate(stages)}
    for objective in p.continue_with:
        estimator: Plan = {name: None for name, (choice, _) in READERS.items() if choice == "objective"}
        estimator |= {"k": CONTINUATION_K[objective], "objective": objective}
        changed = recipe.resolve(**given_settings | estimator)
        plans[f"continue_{objective}"] = stage_plan(stages[-1], changed, resolve_scheduler(None)) | nominal[-1]
    return plans


def _table_jobs(p: Parameters, scoring: Plan, seen: "Seen | None") -> dict[str, Plan]:
    """They are off, with empty plans, unless the data are one table."""
    table, source = p.table, scoring | {"path": p.data.path}
    plans = {
        "impute": source | {"level": table.level, "draws": table.draws},
        "score": source,
        "sample": scoring | {"count": table.samples, "given": table.given},
    }
    possible = seen is not None and seen.is_one_table(Path(p.data.path))
    if table.jobs and not possible:
        raise IwaeError("table.jobs is true, but data.path is not one table. Leave it null, or name a table.")
    on = table.jobs if table.jobs is not None else possible and seen is not None and seen.data.schema.jobs_by_default
    return {name: plan if on else {} for name, plan in plans.items()}


def _diagnostics(p: Parameters, scoring: Plan, evaluate: Plan) -> dict[str, Plan]:
    """One that is off has an empty plan."""
    given, smoke = p.diagnostics, p.preset == "smoke"
    costly = {"examples": given.examples or (4 if smoke else 40), "steps": given.steps or (20 if smoke else None)}
    plans = {
        "ais": evaluate | costly,
        "bdmc": scoring | costly,
        "gap": scoring | costly,
        "units_curve": evaluate | {"examples": given.examples or 1000},
    }
    on = given.model_dump() | {"ais": given.ais or given.gap}  # the gap needs AIS's estimate of log p(x)
    return {name: plan if on[name] else {} for name, plan in plans.items()}


def _checked_device(name: str) -> str:
    """Each stage resolves it for itself, since the plan may be made on a machine without the device."""
    if not re.fullmatch(r"auto|cpu|(cuda|mps|xpu)(:\d+)?", name):
        raise IwaeError(f"device is {name!r}: it should be cpu, cuda, cuda:N, mps or auto.")
    return name


def _try_scheduler(stages: list[recipes.AnyStage], settings: Settings, scheduler: Plan) -> None:
    from iwae.training.course import Course

    course = Course(stages, settings, scheduler=scheduler)
    if course.epochs and not course.needs_validation:
        course.hyperparameters(course.epochs[-1], [])
