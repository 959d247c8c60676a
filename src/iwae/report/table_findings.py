"""What the report shows of a table: its gaps and how well they are filled, its rules, odd rows, and samples."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from iwae.data.dataset import Data
from iwae.models.run import Run
from iwae.report import column_plots
from iwae.rules.book import rule_texts
from iwae.tables.explaining import explained
from iwae.tables.jobs import Jobs
from iwae.tables.quality import ColumnError
from iwae.tables.values import as_rows, as_tensor

SAMPLES, PLOTTED_ROWS, SCORED_ROWS, ODDEST = 3000, 5000, 50_000, 10


@dataclass
class TableFindings:
    figures: dict[str, Any]
    columns: list[dict[str, Any]]
    rules: list[str]
    errors: list[ColumnError]
    oddest: list[dict[str, Any]]
    rows: int
    scored: int
    nearness: dict[str, float]


def study_table(run: Run, data: Data, seed: int) -> TableFindings:
    jobs, splits = Jobs.for_splits(run, data), list(dict.fromkeys(data.splits().values()))
    total, modelled = sum(map(len, splits)), jobs.modelled
    counts = torch.stack([part.isnan().sum(0) for split in splits for part in split.values.split(100_000)]).sum(0)
    shares = iter((counts / total).tolist())
    # The data hold only the modelled columns. The others' gaps were counted when the table was read.
    columns = [
        {
            "name": own.name,
            "kind": own.kind,
            "left_out": not own.modelled,
            "gaps": next(shares) if own.modelled else own.gap_share,
        }
        for own in jobs.columns
    ]
    splits = [split.subset(math.ceil(len(split) * SCORED_ROWS / total), seed) for split in splits]
    real, numbers = torch.cat([own.observed() for own in splits]), np.concatenate([own.rows for own in splits])
    plotted, drawn = real[:: len(real) // PLOTTED_ROWS + 1], as_tensor(jobs.sampled_values(SAMPLES, seed), modelled)
    figures = {"samples": column_plots.marginals(modelled, plotted, drawn)}
    if len(modelled) > 1:
        figures["correlations"] = column_plots.correlations(modelled, plotted, drawn)
    if gaps := {str(column["name"]): float(column["gaps"]) for column in columns if column["gaps"]}:
        figures["gaps"] = column_plots.gaps(gaps)
    scores = explained(jobs.scorer, real, as_rows(real, modelled), with_values=False)
    oddest = [
        {"row": int(numbers[i]) + 1, "score": float(scores["score"][i]), "cells": scores["odd_cells"][i]}
        for i in np.argsort(-scores["score"], kind="stable")[:ODDEST]
    ]
    # The stored figures were measured against the training rows, which `data` need not hold.
    nearness = jobs.nearness(None) or jobs.nearness(drawn)
    rules = rule_texts(jobs.rules, modelled)
    return TableFindings(figures, columns, rules, jobs.errors, oddest, total, len(real), nearness)
