"""Times iwae beside JAX and PyTorch, in turns, on a trained MNIST model at batch 20. Run it on an idle machine."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from timing import (
    BATCH,
    Evaluation,
    Training,
    medians,
    plain_weights,
    print_header,
    print_machine,
    print_row,
    trained_model,
)

import iwae
from iwae.base.devices import cpu_has
from iwae.kernels.common.build import FLAGS, INSTRUCTION_SETS, KERNELS, bf16_flags, instruction_set
from iwae.training.settings import RESAMPLE_FROM

PEER_PACKAGES = ["torch==2.13.0", "jax==0.10.*", "optax", "numpy"]
PEERS = {"jax": "JAX", "compile": "torch.compile", "eager": "Eager PyTorch"}
# Multiply-adds for one row. The first layer needs no gradient for its input, and x is encoded once.
FIRST, ENCODER, DECODER = 784 * 200, 200 * 200 + 200 * 100, 50 * 200 + 200 * 200 + 200 * 784


class Peer:
    def __init__(self, python, *arguments):
        command = [python, Path(__file__).with_name("peers.py"), *map(str, arguments)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        if self.process.stdout.readline() != "ready\n":
            sys.exit(f"The peer {arguments[0]} did not start.")

    def __call__(self, seconds):
        print(seconds, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


def install_peers(folder):
    if not (folder / "bin/python").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", *PEER_PACKAGES], check=True)
    return folder / "bin/python"


def limit(folder, bf16):
    """Returns the most multiply-adds that the processor does in a millisecond."""
    flags = *FLAGS, *INSTRUCTION_SETS[instruction_set()], *(bf16_flags(instruction_set()) if bf16 else ())
    subprocess.run(
        ["c++", *flags, f"-I{KERNELS}", Path(__file__).with_name("limit.cpp"), "-o", folder / "limit"], check=True
    )
    return float(subprocess.check_output([folder / "limit", str(torch.get_num_threads())]))


def kept_samples(data, k):
    """Returns how many of an example's k samples the default backward pass goes through, on average."""
    with torch.no_grad():
        weights = trained_model(1).log_weights(data.train[:500], k).softmax(1)
    return float((k * weights).clamp(max=1).sum(1).mean())


def contenders(data, work, k, precisions):
    """Returns our timers by (row, column), and the multiply-adds that each row needs."""
    if work == "evaluate":
        ours = {
            ("L_5000, one image", name): Evaluation(data, backend=backend)
            for name, backend in (("reference", "reference"), ("float32", "fused"))
        }
        return ours, [FIRST + ENCODER + k * DECODER]
    rows = {f"Step, k={k}": (None, k if k < RESAMPLE_FROM else kept_samples(data, k))}
    rows |= {f"Step, k={k}, `resample=all`": ("all", k)} if k >= RESAMPLE_FROM else {}
    ours = {(next(iter(rows)), "reference"): Training(data, k=k, backend="reference")}
    for row, (resample, _) in rows.items():
        ours |= {
            (row, name): Training(data, k=k, resample=resample, precision=name, backend="fused") for name in precisions
        }
    return ours, [BATCH * (2 * FIRST + 3 * ENCODER + (k + 2 * kept) * DECODER) for _, kept in rows.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environment", type=Path, default=Path(".iwae/peers"), help="where the peers are installed")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3.0)
    options = parser.parse_args()
    python, data = install_peers(options.environment), iwae.load_dataset("mnist")
    precisions = ["float32", "bf16"] if cpu_has("avx512_bf16") else ["float32"]
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        limits = {name: limit(Path(folder), name == "bf16") for name in precisions}
        print(*(f"The limit in {name} is {2 * rate / 1e6:.0f} GFLOP/s." for name, rate in limits.items()))
        print("Times are in milliseconds, with the lead over the fastest peer and the share of the limit.\n")
        print_header("Work", *PEERS.values(), "iwae, reference", *(f"iwae, fused, {name}" for name in precisions))
        inputs = Path(folder, "inputs.npz")
        np.savez(inputs, data.train.values.numpy(), *(tensor for layer in plain_weights() for tensor in layer))
        for work, k in (("train", 1), ("train", 5), ("train", 50), ("evaluate", 5000)):
            peers = {name: Peer(python, name, work, k, inputs) for name in PEERS}
            ours, products = contenders(data, work, k, precisions)
            times = medians(peers | ours, options.rounds, options.seconds)
            fastest = min(times[name] for name in PEERS)
            for row, count in zip(dict.fromkeys(row for row, _ in ours), products, strict=True):
                fused = [
                    f"{own:.3g} (**{fastest / own:.1f}x**, {count / rate / own:.0%})"
                    if (own := times.get((row, name)))
                    else ""
                    for name, rate in limits.items()
                ]
                print_row(row, *(times[name] for name in PEERS), times.get((row, "reference"), ""), *fused)
            for peer in peers.values():
                peer.process.communicate()


if __name__ == "__main__":
    main()
