"""Probabilistic 3-D segmentation of cell walls: python examples/volume/train.py VOLUME.h5"""

import argparse
import json
import math
import random
import sys
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

import iwae
from networks import COARSE, Decoder, Encoder, Prior, UNet

PATCH = (24, 32, 32)


class Block(NamedTuple):
    """Each is [1, depth, height, width]."""

    walls: Tensor  # 1, 0, or NaN where ignored: the likelihood and Dice leave those voxels out
    raw: Tensor


def read_blocks(path: Path, ignored_ids: list[int]) -> list[Block]:
    """Training, validation and test blocks: 60%, 15% and 25% of the height."""
    try:
        import h5py

        with h5py.File(path) as file:
            raw, cells = torch.from_numpy(file["raw"][:].astype("f4")), torch.from_numpy(file["label"][:].astype("i8"))
    except ImportError:
        raise iwae.IwaeError("This example needs h5py. Install it with: pip install h5py") from None
    except (OSError, KeyError) as error:
        raise iwae.IwaeError(f"Cannot read the data sets raw and label from {path}: {error}") from None
    if raw.ndim != 3 or raw.shape != cells.shape or min(raw.shape) < PATCH[0] or min(raw.shape[1:]) < 64:
        raise iwae.IwaeError(f"raw and label should have one shape, of at least 24 x 64 x 64, not {list(raw.shape)}.")
    walls = torch.zeros(cells.shape, dtype=torch.bool)
    ignored = F.max_pool3d(torch.isin(cells, torch.tensor(ignored_ids)).float()[None], 3, 1, 1)[0] > 0
    for axis in range(3):  # a wall voxel touches another cell
        change = cells.diff(dim=axis) != 0
        # Where most of a plane changes id at once, two labelled tiles were joined, and walls cannot be told.
        seam = change.float().mean([other for other in range(3) if other != axis], keepdim=True) > 0.8
        for side in (0, 1):
            walls.narrow(axis, side, change.shape[axis]).logical_or_(change)
            ignored.narrow(axis, side, change.shape[axis]).logical_or_(seam)
    walls = walls.float().masked_fill(ignored, math.nan)[None]
    depth, height, width = (size // COARSE * COARSE for size in raw.shape)
    cuts = [round(height * share / COARSE) * COARSE for share in (0, 0.6, 0.75, 1)]
    raw = ((raw - raw[:, : cuts[1]].mean()) / raw[:, : cuts[1]].std()).clamp(max=4)[None]  # a few voxels are saturated
    return [Block(*(part[:, :depth, cuts[at] : cuts[at + 1], :width] for part in (walls, raw))) for at in range(3)]


class Patches(Dataset):
    def __init__(self, block: Block, count: int) -> None:
        self.block, self.count = block, count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        corner = [random.randint(0, size - part) for size, part in zip(self.block.raw.shape[1:], PATCH, strict=True)]
        window = (slice(None), *(slice(at, at + part) for at, part in zip(corner, PATCH, strict=True)))
        flips, turn = [axis for axis in (1, 2, 3) if random.random() < 0.5], random.random() < 0.5
        return tuple((volume[window].mT if turn else volume[window]).flip(flips) for volume in self.block)


@torch.no_grad()
def predict(model, raw: Tensor, draws: int = 16) -> tuple[Tensor, Tensor]:
    """Each voxel's probability of being wall, and its standard deviation over draws of the latent map."""
    context, generator = model.context(raw[None]), torch.Generator().manual_seed(0)
    shape = model.prior(context)[0].shape
    drawn = torch.cat(
        [model.decoders[0](torch.randn(shape, generator=generator), context).sigmoid() for _ in range(draws)]
    )
    return drawn.mean(0), drawn.std(0)


def best_threshold(values: Tensor, walls: Tensor) -> float:
    candidates = values.flatten()[::7].sort().values
    candidates = candidates[torch.linspace(0, len(candidates) - 1, 100).long()].tolist()
    return max(candidates, key=lambda threshold: iwae.dice(values >= threshold, walls))


def train(blocks: list[Block], latent: bool, options: argparse.Namespace) -> dict[str, float]:
    training, validation, test = blocks
    data = iwae.Data(Patches(training, options.patches), DataLoader([validation]))
    torch.manual_seed(options.seed)
    model = iwae.custom(data, Encoder(latent), Decoder(latent), context=UNet(), prior=Prior())
    folder = iwae.RunFolder(
        options.out / ("latent" if latent else "plain"), best="dice", maximise=True, fresh=options.fresh
    )

    def dice(run) -> float:
        probability = predict(run.model, validation.raw, draws=4)[0]
        return iwae.dice(probability >= best_threshold(probability, validation.walls), validation.walls)

    def volumes(run) -> dict[str, Tensor]:
        return validation._asdict() | {"prediction": predict(run.model, validation.raw, draws=4)[0]}

    iwae.fit(
        model,
        data,
        k=2 if latent else 1,
        epochs=options.epochs,
        optimizer="adam",
        lr=1e-3,
        scheduler="cosine",
        batch_size=2,
        seed=options.seed,
        metrics={"dice": dice},
        hooks=[iwae.Print(), iwae.TensorBoard(folder, images=volumes, formatter=iwae.object_slices("walls"), every=20)],
        folder=folder,
    )
    best = iwae.load(folder.path / "best.safetensors", model).model
    threshold = best_threshold(predict(best, validation.raw)[0], validation.walls)
    probability, spread = predict(best, test.raw)
    entropy = (torch.special.entr(probability) + torch.special.entr(1 - probability)) / math.log(2)
    iwae.write_predictions(
        folder.file("test.h5"), probability, uncertainty=entropy, latent_spread=spread, **test._asdict()
    )
    nll = -iwae.log_likelihood(best, DataLoader([test]), samples=10 if latent else 1).mean
    bits = nll / math.log(2) / int(test.walls.isfinite().sum())
    return {"dice": iwae.dice(probability >= threshold, test.walls), "bits_per_voxel": bits}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="an HDF5 file with the volumes raw and label (cell ids)")
    parser.add_argument("--ignore", type=int, nargs="*", default=[0], help="cell ids that mark unlabelled regions")
    parser.add_argument("--out", type=Path, default=Path("runs/volume"))
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--patches", type=int, default=500, help="in one epoch")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fresh", action="store_true", help="start again, and do not resume")
    options = parser.parse_args()

    blocks = read_blocks(options.path, options.ignore)
    walls, raw = blocks[2]
    # Chosen on the test block itself, which favours the baseline.
    threshold = {"dice": iwae.dice(raw >= best_threshold(raw, walls), walls)}
    print(
        json.dumps(
            {"threshold": threshold, "latent": train(blocks, True, options), "plain": train(blocks, False, options)},
            indent=2,
        )
    )


if __name__ == "__main__":
    try:
        main()
    except iwae.IwaeError as error:
        sys.exit(f"Error: {error}")
