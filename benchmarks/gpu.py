"""Times iwae beside eager PyTorch on one device, in turns, on MNIST with one layer at batch 20."""

import argparse
import sys
import time
from functools import partial

import numpy as np
import torch
from peers import milliseconds, torch_peer
from timing import BATCH, Evaluation, Training, medians, plain_weights, print_header, print_machine, print_row

import iwae
from iwae.base.devices import resolve_device
from iwae.training import loop
from iwae.training.schedule import Schedule, Stage
from iwae.training.settings import Settings


def packed_step(data: iwae.Data, device: torch.device, runs: int, seconds: float) -> float:
    """The milliseconds in which `runs` seeds each take a step at k=1. The epoch has 1000 steps for each second."""
    part = iwae.Data(data.train[: int(seconds * 1000) * BATCH], data.validation)
    courses = [Schedule([Stage(1, 1e-3)], Settings(seed=seed).effective()) for seed in range(runs)]
    pack = [loop.Training(iwae.Run(iwae.mlp(data)), part, course, "reference", device) for course in courses]
    started = time.perf_counter()
    loop.train_together(pack)
    return 1000 * (time.perf_counter() - started) / pack[0].run.step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3.0)
    options = parser.parse_args()
    device, data = resolve_device(options.device), iwae.load_dataset("mnist")
    images = data.train.values.numpy().astype(np.float32) / 255
    print_machine()
    print(f"On {torch.cuda.get_device_name(device) if device.type == 'cuda' else device}, in milliseconds.\n")
    print_header("Work", "Eager PyTorch", "iwae", "Over eager")
    for work, k in (("train", 1), ("train", 5), ("train", 50), ("evaluate", 5000)):
        eager = partial(milliseconds, torch_peer(work, k, images, plain_weights(), compiled=False, device=device))
        timer = partial(Training, k=k) if work == "train" else Evaluation
        ours = timer(data, device=device, backend="reference")
        times = medians({"eager": eager, "ours": ours}, options.rounds, options.seconds)
        title = f"Step, k={k}" if work == "train" else "L_5000, one image"
        print_row(title, times["eager"], times["ours"], f"{times['eager'] / times['ours']:.2f}x")
    print(f"\nAt that pace, L_5000 on the test set takes {times['ours'] * len(data.test) / 1000:.1f} s.")
    packs = {runs: partial(packed_step, data, device, runs) for runs in (1, 8)}
    times = medians(packs, options.rounds, options.seconds)
    print(f"A step of 8 packed runs at k=1 takes {times[8]:.3g} ms, {times[8] / times[1]:.2f} times that of one.")


if __name__ == "__main__":
    try:
        main()
    except iwae.IwaeError as error:
        sys.exit(f"Error: {error}")
