"""Driving the real DVC in a scratch project."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from ruamel.yaml import YAML

from tests.helpers import ROOT

TRAINING = [f"train@s{number}" for number in range(1, 9)]
PIPELINE = (
    "src",
    "stages",
    "networks",
    "data/mnist",
    "data/builtin.txt",
    "dvc.yaml",
    "params.yaml",
    ".dvc/config",
    ".dvc/.gitignore",
    ".dvcignore",
    ".gitignore",
)


class Project:
    def __init__(self, path, programs=Path(sys.executable).parent):
        self.path = path
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "DVC_"))
        }
        self.environment |= {
            "PATH": f"{programs}:{os.environ['PATH']}",
            "DVC_NO_ANALYTICS": "1",
            "OMP_NUM_THREADS": "1",
        }
        self.environment |= {"DVC_SITE_CACHE_DIR": f"{path}-site", "IWAE_SAVE_SECONDS": "0.2"}

    @classmethod
    def from_checkout(cls, path, more=(), **params):
        """The working tree's pipeline, with the smoke preset, as a new repository."""
        for name in (*PIPELINE, *more):
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, path / name)
        project = cls(path)
        project.set(preset="smoke", **params)
        for command in ("init --quiet", "config user.name test", "config user.email test@example.invalid"):
            project.run("git", *command.split())
        return project.commit()

    def copy(self, path):
        shutil.copytree(self.path, path, symlinks=True)
        return Project(path)

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--message", "Baseline")
        return self

    def set(self, **params):
        yaml = YAML()
        values = yaml.load(self.path / "params.yaml")
        for key, value in params.items():
            *sections, name = key.split("__")
            section = values
            for part in sections:
                section = section[part]
            section[name] = value
        yaml.dump(values, self.path / "params.yaml")

    def append(self, name, text="EDITED = True\n"):
        with (self.path / name).open("a") as file:
            file.write(text)

    def start(self, *command):
        """In a process group of its own, and open to Ctrl-C even when the tests run in the background."""
        return subprocess.Popen(
            command,
            cwd=self.path,
            env=self.environment,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self, *command, fails=False):
        process = self.start(*command)
        output = process.communicate(timeout=900)[0]
        assert bool(process.returncode) == fails and "Traceback" not in output, output
        return output

    def ran(self, *arguments):
        """The stages that `dvc ARGUMENTS` really ran."""
        return re.findall(r"Running stage '(.+)'", self.run("dvc", *arguments))

    def metrics(self, name, revision=None):
        path = f"metrics/{name}.json"
        return json.loads(self.run("git", "show", f"{revision}:{path}") if revision else (self.path / path).read_text())

    def checkpoint(self, name):
        return (self.path / f"data/checkpoints/{name}.safetensors").read_bytes()

    def resume_files(self):
        return set(self.path.glob(".iwae/resume/[!.]*"))


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result
