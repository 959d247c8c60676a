"""What the benchmarks share: timing iwae through its public API, and printing tables."""

import logging
import math
import statistics
import time
from pathlib import Path

import torch

import iwae
from iwae.extras.machine import processor_name

BATCH, LEARNING_RATE = 20, 1e-4
TRAINED = {1: "l1_iwae_k5", 2: "fast_l2"}
logging.getLogger("iwae").setLevel(logging.ERROR)


def trained_model(layers):
    """Weights matter to a timing, since they decide how many samples a resampled backward pass keeps."""
    return iwae.load(Path(__file__).parents[1] / f"models/{TRAINED[layers]}.safetensors").model


def plain_weights():
    """Returns the one-layer model's (weight, bias) pairs for the peers, who join the encoder's two heads."""
    model = trained_model(1)
    groups = [group for net in (*model.encoders, *model.decoders) for group in (*zip(net.hidden), net.heads.values())]
    return [
        [torch.cat([getattr(own, name) for own in group]).detach().numpy() for name in ("weight", "bias")]
        for group in groups
    ]


class Training:
    """Called with seconds, returns the milliseconds of one step of `iwae.fit`, its validation included."""

    def __init__(self, data, layers=1, threads=None, device="cpu", **options):
        self.data, self.options, self.threads = data, options, threads or torch.get_num_threads()
        self.model = trained_model(layers).to(device)
        self.milliseconds = 10.0
        self(0.3)
        self(0.3)  # the first call may have compiled, and so says nothing of the pace

    def __call__(self, seconds):
        examples = math.ceil(1000 * seconds / self.milliseconds) * BATCH
        data = iwae.Data(self.data.train[:examples], self.data.validation)
        epochs = math.ceil(examples / len(self.data.train))
        before = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        started = time.perf_counter()
        steps = iwae.fit(self.model, data, epochs=epochs, lr=LEARNING_RATE, **self.options).step
        self.milliseconds = 1000 * (time.perf_counter() - started) / steps
        torch.set_num_threads(before)
        return self.milliseconds


class Evaluation:
    """Called with seconds, returns the milliseconds of L_5000 for one image."""

    def __init__(self, data, layers=1, device="cpu", **options):
        self.data, self.options, self.model = data, options, trained_model(layers).to(device)
        self.milliseconds = 50.0
        self(0.5)

    def __call__(self, seconds):
        images = self.data.test[: int(1000 * seconds / self.milliseconds)]
        started = time.perf_counter()
        iwae.log_likelihood(self.model, images, samples=5000, **self.options)
        self.milliseconds = 1000 * (time.perf_counter() - started) / len(images)
        return self.milliseconds


def medians(contenders, rounds, seconds):
    """In turns, so that a slow minute of the machine falls on all alike."""
    timings = [[contender(seconds) for contender in contenders.values()] for _ in range(rounds)]
    return dict(zip(contenders, map(statistics.median, zip(*timings, strict=True)), strict=True))


def print_machine():
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"{processor_name()}, {capability}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}\n")


def print_row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def print_header(*cells):
    print_row(*cells)
    print("|" + "---|" * len(cells))
