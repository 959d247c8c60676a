"""An estimate of each cell's time, from a moment of its real work on this machine."""

import sys
import time
from pathlib import Path
from typing import Any

import torch

from iwae.core import architectures
from iwae.core.data import Data
from iwae.core.model import Model
from iwae.core.run import Run
from iwae.evaluation.likelihood import Scoring
from iwae.sources.load import load_dataset
from iwae.sweeps.grid import Cell
from iwae.training.backends import choose_training_backend, make_backend
from iwae.training.feeds import Loading, make_feed
from iwae.training.optimizers import hyperparameters, prepare_state
from iwae.training.settings import Settings

START_UP_SECONDS = 45  # DVC, and importing PyTorch in each stage


class Stopwatch:
    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        self.data: dict[str, Data] = {}
        self.epoch_seconds: dict[str, float] = {}

    def seconds(self, cell: Cell) -> float:
        """Leaves out the optional diagnostics, and does not know what DVC has cached."""
        data, plans = self._data(cell), cell.plans
        model, evaluate = self._model(cell, data), plans["evaluate"]
        continued = [name for name in plans if name.startswith("continue_")]
        stages = [plans[name] for name in (*(f"s{number}" for number in range(1, 9)), *continued)]
        training = sum(stage["epochs"] * self._epoch(cell, model, data, stage) for stage in stages)
        scoring = Scoring(model, data.train[:8], 1000, backend=evaluate["backend"])
        started = time.perf_counter()
        scoring.run()
        per_sample = (time.perf_counter() - started) / (len(scoring.source) * 1000)
        examples = sum(len(split[: evaluate["examples"]]) for split in (data.train, data.test, data.test) if split)
        return START_UP_SECONDS + training + (1 + len(continued)) * examples * evaluate["samples"] * per_sample

    def _data(self, cell: Cell) -> Data:
        if (key := cell.shared_key("prepare")) not in self.data:
            plan = cell.plans["prepare"]
            data = load_dataset(Path(plan["path"]) if "path" in plan else plan["dataset"], **plan["options"])
            self.data[key] = data.first(plan["sizes"])
        return self.data[key]

    def _model(self, cell: Cell, data: Data) -> Model:
        options, network = dict(cell.plans["init"]), cell.plans["network"]
        if network:
            sys.path.append(network["folder"])
            return architectures.by_import_path(data, network["encoder"], network["decoder"], network["latent"])
        return getattr(architectures, options.pop("kind"))(data, **options)

    def _epoch(self, cell: Cell, model: Model, data: Data, stage: dict[str, Any]) -> float:
        settings, run = Settings(**stage["settings"] | {"seed": 0}), Run(model)
        key = f"{cell.shared_key('prepare', 'network')} {model.architecture} {settings} {stage['backend']}"
        if key not in self.epoch_seconds:
            feed = make_feed(data.train, model, settings, Loading())
            prepare_state(run, settings)
            backend = make_backend(
                choose_training_backend(stage["backend"], model, feed, settings), run, feed, settings
            )
            backend.advance(hyperparameters(settings, 0.0), 1, 0)
            started = time.perf_counter()
            backend.advance(hyperparameters(settings, 0.0), 2**31, 0.25)
            self.epoch_seconds[key] = (
                (time.perf_counter() - started) / max(run.step - 1, 1) * (feed.steps_per_epoch or 0)
            )
        return self.epoch_seconds[key]
