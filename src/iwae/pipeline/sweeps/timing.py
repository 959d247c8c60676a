"""An estimate of each cell's time, from a moment of its real work on this machine."""

import time
from typing import Any

import torch

from iwae.data.dataset import Data
from iwae.data.readers.load import load_dataset
from iwae.evaluation.likelihood import Scoring
from iwae.models.model import Model
from iwae.pipeline.plan import planned_model, planned_source
from iwae.pipeline.sweeps.grid import Cell
from iwae.runs.budget import seconds_an_epoch
from iwae.training.settings import Settings

START_UP_SECONDS = 35  # DVC, and importing PyTorch in each stage


class Stopwatch:
    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        self.data: dict[str, Data] = {}
        self.epoch_seconds: dict[str, float] = {}

    def seconds(self, cell: Cell) -> float:
        """Leaves out the optional diagnostics, and does not know what DVC has cached."""
        data, plans = self.data_of(cell), cell.plans
        model, evaluate = planned_model(plans, data), plans["evaluate"]
        continued = [name for name in plans if name.startswith("continue_")]
        stages = [*cell.training_stages, *(plans[name] for name in continued)]
        training = sum(stage["epochs"] * self._epoch(cell, model, data, stage) for stage in stages)
        scoring = Scoring(model, data.train[:8], 1000, backend=evaluate["backend"])
        started = time.perf_counter()
        scoring.run()
        per_sample = (time.perf_counter() - started) / (len(scoring.source) * 1000)
        examples = sum(len(split[: evaluate["examples"]]) for split in (data.train, data.test, data.test) if split)
        return START_UP_SECONDS + training + (1 + len(continued)) * examples * evaluate["samples"] * per_sample

    def data_of(self, cell: Cell) -> Data:
        if (key := cell.shared_key("prepare")) not in self.data:
            plan = cell.plans["prepare"]
            data = load_dataset(planned_source(plan), **plan["options"])
            self.data[key] = data.limited_to(plan["sizes"])
        return self.data[key]

    def _epoch(self, cell: Cell, model: Model, data: Data, stage: dict[str, Any]) -> float:
        settings = Settings(**stage["settings"] | {"seed": 0})
        key = f"{cell.shared_key('prepare', 'network')} {model.architecture} {settings} {stage['backend']}"
        if key not in self.epoch_seconds:
            self.epoch_seconds[key] = seconds_an_epoch(
                model, data, settings.imported(stage.get("own")), stage["backend"], "cpu", 0.25
            )
        return self.epoch_seconds[key]
