"""The fused back end against depth, k, threads and objective, and on a shared machine. Run it on an idle one."""

import multiprocessing
import resource
import statistics

import torch
from timing import Evaluation, Training, medians, print_header, print_machine, print_row

import iwae

OBJECTIVES = ("iwae", "vae", "dreg", "stl", "miwae", "ciwae", "piwae", "renyi")


def threads_and_k(data):
    cores = torch.get_num_threads()
    print_header("Layers", "k", "1 thread, ms", f"{cores} threads, ms", "Speed-up", "Least speed-up in a round")
    for layers in (1, 2):
        for k in (1, 5, 20, 50):
            one, all_cores = (Training(data, layers, threads, k=k) for threads in (1, cores))
            rounds = [(one(1.0), all_cores(1.0)) for _ in range(3)]
            alone, together = map(statistics.median, zip(*rounds, strict=True))
            print_row(layers, k, alone, together, alone / together, min(a / b for a, b in rounds))
    print(f"\nL_5000 with two layers: {Evaluation(data, layers=2)(2.0):.3g} ms an image\n")


def objectives(data):
    print_header("Layers, k", *OBJECTIVES)
    for layers, k in ((1, 8), (2, 8)):
        times = medians({name: Training(data, layers, k=k, objective=name) for name in OBJECTIVES}, 3, 0.7)
        print_row(f"{layers}, {k}", *(times[name] / times["iwae"] for name in OBJECTIVES))


def share_the_machine(barrier, results):
    training = Training(iwae.load_dataset("mnist"), k=1)
    barrier.wait()
    for _ in range(3):  # until a timing has enough steps to outweigh the start and the end of a run
        training(2.0)
    results.put(training(2.0))
    training(2.0)  # keeps the load up until the other has finished


def two_runs():
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(2), context.Queue()
    for _ in range(2):
        context.Process(target=share_the_machine, args=(barrier, results)).start()
    print(
        f"\nTwo runs at once, each free to use every core, k=1: {results.get():.3g} and {results.get():.3g} ms a step"
    )
    for process in context.active_children():
        process.join()


def memory_over_a_run(data):
    peaks = []

    class Peak(iwae.Hook):
        def after_epoch(self, run):
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)

    iwae.fit(iwae.mlp(data), iwae.Data(data.train[:2000], data.validation), epochs=400, hooks=[Peak()])
    print(f"Peak memory after 10 and after 400 short epochs: {peaks[9]:.0f} and {peaks[-1]:.0f} MiB\n")


if __name__ == "__main__":
    print_machine()
    mnist = iwae.load_dataset("mnist")
    memory_over_a_run(mnist)
    threads_and_k(mnist)
    objectives(mnist)
    two_runs()
