"""Trains the IWAE on MNIST in float32 and in bfloat16, from the same seeds, and compares the test NLLs.

Each run has the paper's first five stages, 121 epochs, and one core.
"""

import argparse
import itertools
import multiprocessing
import statistics
import time

import torch
from timing import print_header, print_machine, print_row

import iwae

STAGES, SAMPLES = 5, 500


def train_and_score(precision: str, seed: int, k: int, layers: int) -> tuple[float, float]:
    """Returns the test NLL, and the seconds of training."""
    torch.set_num_threads(1)
    data = iwae.load_dataset("mnist")
    model, started = iwae.mlp(data, layers, seed), time.perf_counter()
    iwae.fit(model, data, k, schedule=iwae.paper_schedule()[:STAGES], seed=seed, precision=precision, backend="fused")
    seconds = time.perf_counter() - started
    return -iwae.log_likelihood(model, data.test, SAMPLES).mean, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--k", type=int, default=5)
    parser.add_argument("--layers", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    print_machine()
    runs = itertools.product(("float32", "bf16"), range(options.seeds), [options.k], [options.layers])
    with multiprocessing.get_context("spawn").Pool(torch.get_num_threads()) as pool:
        results = pool.starmap(train_and_score, runs, chunksize=1)
    pairs = list(zip(results[: options.seeds], results[options.seeds :], strict=True))
    print_header("Seed", "float32", "bf16")
    for seed, pair in enumerate(pairs):
        print_row(seed, *(f"{nll:.2f} ({seconds:.0f} s)" for nll, seconds in pair))
    print(f"\nbf16 moves the NLL by {statistics.mean(half[0] - full[0] for full, half in pairs):+.3f} nats on average.")


if __name__ == "__main__":
    main()
