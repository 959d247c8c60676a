"""Conditional super-resolution: python examples/super_resolution/train.py TRAINING_FOLDER TEST_FOLDER..."""

import argparse
import json
import math
import random
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

import iwae
from networks import Decoder, Encoder, Features, Prior

PATCH = 20  # pixels of the small image
VALIDATION_SHARE = 20  # one training image in this many is held out


class Example(NamedTuple):
    """Each is uint8, [3, height, width]."""

    true: Tensor
    low: Tensor
    bicubic: Tensor


def read_folder(folder: Path, scale: int) -> dict[str, Example]:
    paths = sorted(path for path in folder.glob("*") if path.suffix.lower() in (".png", ".bmp", ".jpg", ".jpeg"))
    if not paths:
        raise iwae.IwaeError(f"{folder} holds no PNG, BMP or JPEG images. Give a folder that does.")
    examples = {}
    for path in paths:
        try:
            image = Image.open(path).convert("RGB")
        except OSError as error:
            raise iwae.IwaeError(f"Cannot read {path}: {error}") from None
        true = image.crop((0, 0, image.width // scale * scale, image.height // scale * scale))
        low = true.resize((true.width // scale, true.height // scale), Image.Resampling.BICUBIC)
        versions = true, low, low.resize(true.size, Image.Resampling.BICUBIC)
        examples[path.stem] = Example(*(torch.from_numpy(np.array(version)).permute(2, 0, 1) for version in versions))
    return examples


class Patches(Dataset):
    """Random crops and flips. `fit` seeds each item, so a run resumes exactly with any number of workers."""

    def __init__(self, examples: list[Example], scale: int, count: int) -> None:
        self.examples = [example for example in examples if min(example.low.shape[1:]) >= PATCH]
        self.scale, self.count = scale, count
        if not self.examples:
            raise iwae.IwaeError(f"At x{scale}, training images should be at least {PATCH * scale} pixels each way.")

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        true, low, _ = random.choice(self.examples)
        top, left = (random.randint(0, size - PATCH) for size in low.shape[1:])
        flips, turn = [axis for axis in (1, 2) if random.random() < 0.5], random.random() < 0.5
        crops = (
            image[:, z * top : z * (top + PATCH), z * left : z * (left + PATCH)]
            for image, z in ((true, self.scale), (low, 1))
        )
        return tuple((crop.mT if turn else crop).flip(flips).float() for crop in crops)


def whole_images(examples: list[Example]) -> DataLoader:
    return DataLoader([(example.true.float(), example.low.float()) for example in examples])


@torch.no_grad()
def restore(model, low: Tensor) -> Tensor:
    context = model.context(low[None].float())
    mean, _ = model.decoders[0](model.prior(context)[0], context)
    return (127.5 + 64 * mean[0]) / 255


def mean_psnr(examples: list[Example], scale: int, run=None) -> float:
    """Of the run's model, or else of bicubic enlargement."""
    restored = (example.bicubic if run is None else restore(run.model, example.low) for example in examples)
    return statistics.mean(
        iwae.psnr(image, example.true, border=scale) for image, example in zip(restored, examples, strict=True)
    )


def train(scale: int, latent: bool, tests: dict[str, dict[str, Example]], options: argparse.Namespace) -> dict:
    images = list(read_folder(options.train, scale).values())
    validation, training = (
        images[::VALIDATION_SHARE],
        [image for at, image in enumerate(images) if at % VALIDATION_SHARE],
    )
    data = iwae.Data(Patches(training, scale, options.patches), whole_images(validation), likelihood="discretised")
    torch.manual_seed(options.seed)
    model = iwae.custom(data, Encoder(scale, latent), Decoder(scale, latent), context=Features(scale), prior=Prior())
    sets = {"validation": validation} | {name: list(examples.values()) for name, examples in tests.items()}
    folder = iwae.RunFolder(
        options.out / f"x{scale}_{'latent' if latent else 'plain'}",
        best=f"psnr_validation_x{scale}",
        maximise=True,
        fresh=options.fresh,
    )
    iwae.fit(
        model,
        data,
        k=2 if latent else 1,
        epochs=options.epochs,
        optimizer="adam",
        lr=2e-3,
        scheduler="cosine",
        batch_size=16,
        workers=options.workers,
        seed=options.seed,
        metrics={f"psnr_{name}_x{scale}": partial(mean_psnr, examples, scale) for name, examples in sets.items()},
        hooks=[iwae.Print()],
        folder=folder,
    )
    best, scores = iwae.load(folder.path / "best.safetensors", model), {}
    with iwae.ImageWriter() as writer:
        for name, examples in tests.items():
            for stem, example in examples.items():
                for kind, image in {
                    "low": example.low,
                    "restored": restore(best.model, example.low),
                    "true": example.true,
                }.items():
                    writer.write(folder.file(f"{name}/{stem}_{kind}.png"), image)
            nats = -iwae.log_likelihood(
                best.model, whole_images(sets[name]), samples=10 if latent else 1
            ).per_example.sum()
            values = sum(example.true.numel() for example in sets[name])
            scores[name] = {
                "psnr": mean_psnr(sets[name], scale, best),
                "bits_per_value": float(nats) / values / math.log(2),
            }
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="a folder of training images")
    parser.add_argument("tests", type=Path, nargs="+", help="folders of test images")
    parser.add_argument("--out", type=Path, default=Path("runs/super_resolution"))
    parser.add_argument("--scales", type=int, nargs="+", default=[2, 4], choices=[2, 3, 4])
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--patches", type=int, default=3200, help="in one epoch")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fresh", action="store_true", help="start again, and do not resume")
    options = parser.parse_args()

    results = {}
    for scale in options.scales:
        tests = {folder.name: read_folder(folder, scale) for folder in options.tests}
        bicubic = {name: {"psnr": mean_psnr(list(examples.values()), scale)} for name, examples in tests.items()}
        print(f"Bicubic at x{scale}: {bicubic}", file=sys.stderr)
        results[f"x{scale}"] = {
            "bicubic": bicubic,
            "latent": train(scale, True, tests, options),
            "plain": train(scale, False, tests, options),
        }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    try:
        main()
    except iwae.IwaeError as error:
        sys.exit(f"Error: {error}")
