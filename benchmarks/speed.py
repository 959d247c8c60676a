"""Times iwae beside JAX and PyTorch, in turns, on MNIST with one layer at batch 20. Run it on an idle machine."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from timing import BATCH, Evaluation, Training, medians, print_header, print_machine, print_row

import iwae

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


def matrix_product_rate():
    """Multiply-adds a millisecond, in a large `torch.mm`."""
    a, times = torch.randn(2048, 2048), []
    for _ in range(10):
        started = time.perf_counter()
        a @ a
        times.append(time.perf_counter() - started)
    return 2048**3 / min(times) / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environment", type=Path, default=Path(".iwae/peers"), help="where the peers are installed")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3.0)
    options = parser.parse_args()
    python, data, rate = install_peers(options.environment), iwae.load_dataset("mnist"), matrix_product_rate()
    print_machine()
    print(f"A large torch.mm reaches {2 * rate / 1e6:.0f} GFLOP/s. Times are in milliseconds.\n")
    titles = [*PEERS.values(), "iwae, reference", "With `compile`", "iwae, fused"]
    print_header("Work", *titles, "Over the fastest peer", "Share of the limit")
    with tempfile.TemporaryDirectory() as folder:
        np.save(images := Path(folder, "mnist.npy"), data.train.values.numpy())
        for work, k in (("train", 1), ("train", 5), ("train", 50), ("evaluate", 5000)):
            peers = {name: Peer(python, name, work, k, images) for name in PEERS}
            if work == "train":
                ours = {backend: Training(data, k=k, backend=backend) for backend in ("reference", "fused")}
                ours["compiled"] = Training(data, k=k, backend="reference", compile=True)
                title, products = f"Step, k={k}", BATCH * (2 * FIRST + 3 * ENCODER + 3 * k * DECODER)
            else:
                ours = {backend: Evaluation(data, backend=backend) for backend in ("reference", "fused")}
                title, products = "L_5000, one image", FIRST + ENCODER + k * DECODER
            if k == 50:
                ours["resample"] = Training(data, k=50, resample=5, backend="fused")
            times = medians(peers | ours, options.rounds, options.seconds)
            fastest, fused = min(times[name] for name in PEERS), times["fused"]
            columns = [times.get(name, "") for name in (*PEERS, "reference", "compiled", "fused")]
            print_row(title, *columns, f"{fastest / fused:.2f}x", f"{products / rate / fused:.0%}")
            if k == 50:
                print_row(
                    f"{title}, `resample=5`", *[""] * 5, times["resample"], f"{fastest / times['resample']:.2f}x", ""
                )
            for peer in peers.values():
                peer.process.communicate()


if __name__ == "__main__":
    main()
