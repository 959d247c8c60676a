"""Prepared data on disk, so that later stages do not depend on the readers."""

import json
from dataclasses import asdict

import numpy as np
import torch

from iwae.base.files import PathLike
from iwae.base.tensorfile import read_tensors, write_tensors
from iwae.data.dataset import Data
from iwae.data.schema import Schema
from iwae.data.splits import SPLITS, Split


def save_data(data: Data, path: PathLike) -> None:
    tensors = {}
    for name, split in data.splits().items():
        tensors[f"{name}/values"] = split.values
        tensors[f"{name}/rows"] = torch.from_numpy(np.array(split.rows))
        for column in ("labels", "ids"):
            # JSON in a byte tensor: it holds text and numbers alike, and the header has a size limit.
            if (cells := getattr(split, column)) is not None:
                encoded = bytearray(json.dumps(cells.tolist()).encode())
                tensors[f"{name}/{column}"] = torch.frombuffer(encoded, dtype=torch.uint8)
    write_tensors(path, "data", {"description": asdict(data.schema)}, tensors)


def load_data(path: PathLike) -> Data:
    header, tensors = read_tensors(path, "data")
    schema = Schema.from_json(header["description"])

    def column(key: str) -> np.ndarray | None:
        return np.array(json.loads(tensors[key].numpy().tobytes())) if key in tensors else None

    def split(name: str) -> Split | None:
        if f"{name}/values" not in tensors:
            return None
        values, rows = tensors[f"{name}/values"], tensors[f"{name}/rows"].numpy()
        return Split(values, schema, rows, column(f"{name}/labels"), column(f"{name}/ids"))

    return Data(*map(split, SPLITS))
