"""The pipeline's one source: the checkout's own files, which a wheel carries in `iwae/bundled`."""

import importlib.util
import io
import sys
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]
COPIED = ("params.yaml", ".gitignore", ".dvcignore", "data/builtin.txt", "networks/example.py")
PYTHON = 'env PATH="$DVC_ROOT/.iwae/bin:$PATH" python'
HEADER = """\
# Written by `iwae init`. The stages' code is in the installed library. The first stage fingerprints it, stage by
# stage, so that after an upgrade only the stages whose code changed run again.

"""


def register_stages() -> None:
    """Makes `stages` importable. Putting ROOT on the path would also let its `networks` hide the user's."""
    if "stages" not in sys.modules:
        spec = importlib.util.spec_from_file_location("stages", ROOT / "stages/__init__.py")
        assert spec is not None and spec.loader is not None
        sys.modules["stages"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["stages"])


def code_by_stage() -> dict[str, list[Path]]:
    """Where each stage's code dependencies are installed."""
    stages = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
    return {name: [_installed(dep) for dep in _body(stage)["deps"] if _is_code(dep)] for name, stage in stages.items()}


def project_pipeline() -> str:
    """dvc.yaml for a project that has no copy of the code."""
    yaml = YAML(typ="safe", pure=True)
    pipeline = yaml.load(ROOT / "dvc.yaml")
    for name, stage in pipeline["stages"].items():
        body = _body(stage)
        body["cmd"] = body["cmd"].replace("-m stages.", "-m iwae.project.stage ")
        body["deps"] = [f"data/code/{name}", *(dep for dep in body["deps"] if not _is_code(dep))]
    library = {"cmd": "${python} -m iwae.project.stage library", "always_changed": True, "outs": ["data/code"]}
    pipeline |= {"vars": [{"python": PYTHON}], "stages": {"library": library, **pipeline["stages"]}}
    text, yaml.default_flow_style, yaml.width = io.StringIO(), False, 120
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(pipeline, text)
    return HEADER + text.getvalue()


def _body(stage: dict[str, Any]) -> dict[str, Any]:
    return stage.get("do", stage)


def _is_code(dep: str) -> bool:
    return dep.startswith(("src/", "stages/", "data/mnist"))


def _installed(dep: str) -> Path:
    return PACKAGE / dep.removeprefix("src/iwae/") if dep.startswith("src/") else ROOT / dep
