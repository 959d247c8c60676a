"""Checks every parameter, and writes each stage's effective settings to a file of its own.

A stage reads only its file, so it reruns only when its own work changes.
"""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from iwae.core.errors import IwaeError
from iwae.core.files import write_json
from iwae.core.import_paths import split_import_path
from iwae.core.progress import log
from iwae.core.sizes import resolve_sizes
from iwae.core.validation import check
from iwae.sources.options import DataOptions
from iwae.training import recipes
from iwae.training.presets import CONTINUATION_K, PRESETS
from iwae.training.schedulers import OWN, resolve_scheduler
from iwae.training.settings import Settings
from stages.common.inputs import fingerprint, read_yaml
from stages.common.runner import Stage, run_stage
from stages.parameters import BUILTIN_PATH, Parameters, StageParameters

Plan = dict[str, Any]

ESTIMATOR = {"k", "objective", "groups", "beta", "alpha", "resample"}
OPTIMISATION = {"batch_size", "shuffle", "optimizer", "momentum", "weight_decay", "seed"}


def make_plans(values: Any) -> dict[str, Plan]:
    p = check(Parameters, values)
    preset, device = PRESETS[p.preset], _device(p.device)
    scoring = {"seed": p.evaluate.seed, "device": device}
    evaluate = scoring | {"backend": p.backend, "samples": p.evaluate.samples or preset.samples}
    examples = {"examples": p.evaluate.examples or preset.examples}
    plans = {
        "prepare": _prepare(p),
        **_model(p),
        **_training(p, device),
        "evaluate": evaluate | examples,
        "activity": scoring,
        "prune": {"threshold": p.prune.threshold},
        "probe": scoring | p.probe.model_dump(),
        "export": evaluate | examples | {"all": p.diagnostics.export_all},
        **_diagnostics(p, scoring, evaluate),
    }
    stages = [plans[name] for name, _ in p.schedule]
    plans["report"] = {
        "preset": p.preset,
        "recipe": p.recipe,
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
    if p.data.path == BUILTIN_PATH:
        check(DataOptions, options).check_builtin(p.dataset)
        return {"dataset": p.dataset, "options": options} | sizes
    if p.dataset != "mnist":
        raise IwaeError(f"dataset is {p.dataset}, but data.path is set too. Set one of them, and restore the other.")
    if not Path(p.data.path).exists():
        raise IwaeError(
            f"data.path is {p.data.path!r}, which does not exist. A queued or --temp experiment sees only files that "
            f"git tracks: give an absolute path, or add -C {p.data.path}."
        )
    return {"path": p.data.path, "options": options} | sizes


def _model(p: Parameters) -> dict[str, Plan]:
    latent, hidden = resolve_sizes(p.layers, p.latent, p.hidden)
    network, own = p.network, p.network.encoder is not None or p.network.decoder is not None
    if not own and network.kind == "mlp":
        return {"init": {"kind": "mlp", "latent": latent, "hidden": hidden, "seed": p.seed}, "network": {}}
    if p.layers > 1 or p.hidden is not None:
        raise IwaeError("layers and hidden size the built-in MLPs. With other networks, restore their defaults.")
    if not own:
        return {"init": {"kind": "conv", "latent": latent[0], "seed": p.seed}, "network": {}}
    if network.encoder is None or network.decoder is None or network.kind != "mlp":
        raise IwaeError("Set both network.encoder and network.decoder, and leave network.kind at its default.")
    code = Path(network.code)
    folder = str(code if code.is_dir() else code.parent)
    sources = [_source_of(path, code, folder) for path in (network.encoder, network.decoder)]
    paths = {"encoder": network.encoder, "decoder": network.decoder, "folder": folder, "latent": latent[0]}
    return {"init": {"kind": "custom", "seed": p.seed}, "network": paths | {"code": [fingerprint(s) for s in sources]}}


def _source_of(import_path: str, code: Path, folder: str) -> Path:
    """The code behind an import path. It must be where DVC watches it, unless it is an installed package."""
    sys.path.append(folder)
    module = split_import_path(import_path)[0].partition(".")[0]
    if (spec := importlib.util.find_spec(module)) is None:
        raise IwaeError(f"The network {import_path} needs a module named {module}. Put {module}.py in {folder}/.")
    source = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).resolve()
    if source.is_relative_to(code.resolve()):
        return code
    if module == "iwae" or {"site-packages", "dist-packages"} & set(source.parts):
        return source
    raise IwaeError(
        f"{source} lies outside network.code ({code}), so DVC would not see your edits to it. "
        f"Move it there, or set network.code to its path."
    )


def _training(p: Parameters, device: str) -> dict[str, Plan]:
    settings = recipes.resolve_settings(p.recipe, **p.model_dump(include=ESTIMATOR | OPTIMISATION))
    scheduler, defaults = resolve_scheduler(p.scheduler), PRESETS[p.preset].schedule(p.recipe)
    scheduled = scheduler["name"] != "constant"
    stages = []
    for default, (_, given) in zip(defaults, p.schedule, strict=True):
        given = given or StageParameters()
        lr = given.lr or p.lr or (defaults[0] if scheduled else default).lr  # a scheduler replaces the recipe's decay
        stages.append(default._replace(epochs=default.epochs if given.epochs is None else given.epochs, lr=lr))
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
            "device": device,
        }

    plans = {
        f"s{number}": stage_plan(stage, settings, scheduler) | span for number, stage in enumerate(stages, start=1)
    }
    for objective in p.continue_with:
        changed = recipes.resolve_settings(
            p.recipe, k=CONTINUATION_K[objective], objective=objective, **p.model_dump(include=OPTIMISATION)
        )
        plans[f"continue_{objective}"] = stage_plan(stages[-1], changed, resolve_scheduler(None))
    return plans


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


def _device(name: str) -> str:
    if name == "cpu":
        return name
    from iwae.core.devices import resolve_device  # imports PyTorch, which takes longer than all the rest

    return str(resolve_device(name))


def _try_scheduler(stages: list[recipes.AnyStage], settings: Settings, scheduler: Plan) -> None:
    from iwae.training.course import Course

    course = Course(stages, settings, scheduler=scheduler)
    if course.epochs and not course.needs_validation:
        course.hyperparameters(course.epochs[-1], [])


def main(stage: Stage) -> None:
    try:
        plans = make_plans(read_yaml(Path("params.yaml")))
    except IwaeError as error:
        raise IwaeError(f"params.yaml: {error}") from None
    for name, plan in plans.items():
        write_json(f"data/plan/{name}.json", plan)
    report, settings = plans["report"], plans["s1"]["settings"]
    log.info(
        f"Plan: {sum(report['epochs']):,} epochs of {settings['objective']} with k={settings['k']}, "
        f"then L_{plans['evaluate']['samples']} (preset {report['preset']})."
    )


if __name__ == "__main__":
    run_stage(__file__, main)
