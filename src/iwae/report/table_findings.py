"""What the report shows of a table: its columns, real rows beside sampled ones, the gaps and the oddest rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from iwae.data.dataset import Data
from iwae.models.run import Run
from iwae.report import column_plots
from iwae.tables import sampling
from iwae.tables.jobs import Jobs

SAMPLES, SCORED_ROWS, ODDEST = 3000, 2000, 10


@dataclass
class TableFindings:
    figures: dict[str, Any]
    columns: list[dict[str, Any]]
    oddest: list[dict[str, Any]]
    scored: int
    nearness: dict[str, float]


def study_table(run: Run, data: Data, seed: int) -> TableFindings:
    jobs = Jobs.for_splits(run, data)
    splits = [split[:SCORED_ROWS] for split in dict.fromkeys(data.splits().values())]
    real, drawn = torch.cat([split.observed() for split in splits]), sampling.new_rows(run.model, SAMPLES, seed)
    modelled, gaps = jobs.filler.columns, real.isnan().double().mean(0).tolist()
    figures = {"samples": column_plots.marginals(modelled, real, drawn)}
    if len(modelled) > 1:
        figures["correlations"] = column_plots.correlations(modelled, jobs.filler.space, real, drawn)
    if any(gaps):
        figures["gaps"] = column_plots.gaps(modelled, gaps)
    shares = iter(gaps)
    columns = [{"name": c.name, "kind": c.kind, "gaps": next(shares) if c.modelled else None} for c in jobs.columns]
    scores, rows = jobs.scores(real, with_values=False), np.concatenate([split.rows for split in splits])
    oddest = [
        {"row": int(rows[i]) + 1, "score": float(scores["score"][i]), "cells": scores["odd_cells"][i]}
        for i in np.argsort(-scores["score"], kind="stable")[:ODDEST]
    ]
    # The stored figures were measured against the training rows, which `data` need not hold.
    return TableFindings(figures, columns, oddest, len(real), jobs.nearness(None) or jobs.nearness(drawn))
