"""`iwae upgrade`: bringing a project from an earlier `iwae init` up to date."""

import io
import itertools
import shutil
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, RoundTripRepresenter

from iwae.base.errors import IwaeError
from iwae.base.files import read_json, read_yaml, write_text
from iwae.base.opening import TABLES, suffix
from iwae.base.progress import log
from iwae.pipeline.create import point_at_this_python
from iwae.pipeline.paths import TEMPLATE

OUR_COMMANDS = ("-m iwae.project.stage ", "-m iwae.pipeline ")
EARLIER_PLOTS = ["Training bound", "Validation bound"]
OUR_PYTHON = 'PATH="$DVC_ROOT/.iwae/bin:$PATH" python'  # how every earlier release ended that variable


class _WritesNull(RoundTripRepresenter):
    """Writes None as null, where ruamel would write nothing."""


_WritesNull.add_representer(type(None), lambda own, _: own.represent_scalar("tag:yaml.org,2002:null", "null"))


def upgrade_project(folder: Path) -> list[str]:
    """Rewrites the project's files for the installed version, and returns the names of those that changed.

    The user's parameters, code, data and stages stay. Earlier checkpoints are copied out of DVC's reach.
    """
    stages = (read_yaml(folder / "dvc.yaml") or {}).get("stages") if (folder / "dvc.yaml").is_file() else None
    if not any(map(_is_ours, (stages or {}).values())):
        raise IwaeError(f"{folder} holds no project from iwae init. Give the folder that holds its dvc.yaml.")
    read_yaml(folder / "params.yaml")  # refuses a damaged one before anything is written
    texts = {"dvc.yaml": _pipeline(folder), "params.yaml": _parameters(folder)}
    texts |= {name: _with_our_lines(folder / name, TEMPLATE / name) for name in (".gitignore", ".dvcignore")}
    changed = [name for name, text in texts.items() if text != _text_of(folder / name)]
    if changed:
        _keep_a_copy(folder)
    for name in changed:
        write_text(folder / name, texts[name])
    point_at_this_python(folder)
    return changed


def _pipeline(folder: Path) -> str:
    """The installed pipeline, with the stages, variables and plots that the user has added."""
    theirs, ours, untouched = (_yaml().load(place / "dvc.yaml") for place in (folder, TEMPLATE, TEMPLATE))
    for name, stage in theirs.pop("stages").items():
        if not _is_ours(stage) and name in ours["stages"]:
            raise IwaeError(f"The pipeline now has a stage named {name}, as one of your own is. Rename yours first.")
        if not _is_ours(stage):
            ours["stages"][name] = stage
    for entry in theirs.pop("vars", ()):
        if isinstance(entry, MutableMapping) and "python" in entry:
            python = entry.pop("python")
            ours["vars"][0]["python"] = ours["vars"][0]["python"] if python.endswith(OUR_PYTHON) else python
        ours["vars"] += [entry] if entry else []
    titles = [next(iter(plot)) for plot in ours["plots"]] + EARLIER_PLOTS
    ours["plots"] += [
        plot for plot in theirs.pop("plots", ()) if isinstance(plot, str) or next(iter(plot)) not in titles
    ]
    ours.update(theirs)
    if ours == untouched:
        return _text_of(TEMPLATE / "dvc.yaml")
    return _text_of(folder / "dvc.yaml") if ours == _yaml().load(folder / "dvc.yaml") else _dumped(ours)


def _parameters(folder: Path) -> str:
    """The user's file with the keys that are new, and with any choice that the earlier release made for them."""
    theirs, untouched = (_yaml().load(folder / "params.yaml") for _ in range(2))
    _add_missing(theirs, read_yaml(TEMPLATE / "params.yaml"))
    if "own" not in untouched and suffix(Path(theirs["data"]["path"])) in TABLES and theirs["recipe"] == "released":
        plans = [folder / f"data/plan/{name}.json" for name in ("init", "report")]
        kind, recipe = (
            read_json(path).get(key) if path.exists() else None
            for path, key in zip(plans, ("kind", "recipe"), strict=True)
        )
        if recipe == "best":
            theirs["recipe"] = "best"
        elif kind == "mlp" and not theirs["network"]["encoder"]:
            theirs["network"]["kind"] = "mlp"
    return _text_of(folder / "params.yaml") if theirs == untouched else _dumped(theirs)


def _add_missing(theirs: Any, ours: dict[str, Any]) -> None:
    for key, value in ours.items():
        if key not in theirs:
            theirs[key] = value
        elif isinstance(value, dict) and isinstance(theirs[key], MutableMapping):
            _add_missing(theirs[key], value)


def _with_our_lines(theirs: Path, ours: Path) -> str:
    lines = _text_of(theirs).splitlines()
    new = [line for line in _text_of(ours).splitlines() if line and not line.startswith("#") and line not in lines]
    return "\n".join([*lines, *new, ""]) if new else _text_of(theirs)


def _keep_a_copy(folder: Path) -> None:
    """Copies the results aside, since the next `dvc repro` trains anew and first deletes them."""
    kept = next(path for n in itertools.count(1) if not (path := folder / f"data/before_upgrade/{n}").exists())
    kept.mkdir(parents=True)
    for name in ("dvc.yaml", "dvc.lock", "params.yaml", "data/checkpoints", "metrics"):
        if (source := folder / name).exists():
            (shutil.copytree if source.is_dir() else shutil.copy)(source, kept / source.name)
    log.info(f"The earlier pipeline, with any checkpoints and results, is copied to {kept}.")


def _is_ours(stage: Any) -> bool:
    return isinstance(stage, MutableMapping) and any(
        own in str(stage.get("do", stage).get("cmd")) for own in OUR_COMMANDS
    )


def _text_of(path: Path) -> str:
    return path.read_text("utf-8") if path.exists() else ""


def _yaml() -> YAML:
    """Returns a YAML reader and writer that keeps comments and layout."""
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 120, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.Representer = _WritesNull
    return yaml


def _dumped(content: Any) -> str:
    _yaml().dump(content, text := io.StringIO())
    return text.getvalue()
