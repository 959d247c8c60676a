"""Trains the one-layer VAE on MNIST in float32 and in bfloat16, from the same seeds, and compares the test NLLs."""

import statistics

from timing import print_header, print_machine, print_row

import iwae

SEEDS, SCHEDULE, SAMPLES = (0, 1, 2), [(3, 1e-3), (1, 1e-4)], 500


def nll_after_training(data: iwae.Data, seed: int, precision: str | None) -> float:
    model = iwae.mlp(data, seed=seed)
    iwae.fit(model, data, schedule=SCHEDULE, seed=seed, precision=precision, backend="reference")
    return -iwae.log_likelihood(model, data.test, samples=SAMPLES).mean


def main() -> None:
    data, differences = iwae.load_dataset("mnist"), []
    print_machine()
    print_header("Seed", "float32", "bf16")
    for seed in SEEDS:
        full, half = (nll_after_training(data, seed, precision) for precision in (None, "bf16"))
        differences.append(half - full)
        print_row(seed, f"{full:.2f}", f"{half:.2f}")
    error = statistics.stdev(differences) / len(SEEDS) ** 0.5
    print(f"\nbf16 moves the NLL by {statistics.mean(differences):+.2f} +- {error:.2f} nats.")


if __name__ == "__main__":
    main()
