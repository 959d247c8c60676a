"""Choosing the number of threads while training runs.

Every number gives the same bits, but which is fastest changes with the distance between the cores and with what else
the machine is doing. So the run keeps timing the neighbours of its present choice.
"""

import torch

CALL_SECONDS, PROBE_SECONDS = 0.05, 0.008
CALLS_BETWEEN_PROBES = 16


class Pacer:
    def __init__(self, most_threads: int | None = None) -> None:
        most = most_threads or torch.get_num_threads()
        self.choices = sorted({most, *(2**power for power in range(most.bit_length()))})
        self.rates: dict[int, float] = {}  # steps a second
        self.calls = self.probes = 0

    def next_call(self) -> tuple[int, float]:
        """The threads and the seconds for the next native call."""
        for threads in self.choices:
            if threads not in self.rates:
                return threads, PROBE_SECONDS
        self.calls += 1
        best = max(self.choices, key=self.rates.__getitem__)
        neighbours = [
            threads for threads in self.choices if abs(self.choices.index(threads) - self.choices.index(best)) == 1
        ]
        # Often at first, because the earliest timings include warming up.
        if neighbours and self.calls >= min(2 + self.probes, CALLS_BETWEEN_PROBES):
            self.calls, self.probes = 0, self.probes + 1
            return neighbours[self.probes % len(neighbours)], PROBE_SECONDS
        return best, CALL_SECONDS

    def record(self, threads: int, steps: int, seconds: float, cpu_seconds: float) -> None:
        if threads > 1 and cpu_seconds < 0.75 * threads * seconds:
            self.rates[threads] = 0.0  # other work wants these cores; fighting it for them would slow everyone
            return
        rate = steps / seconds
        # Noise only ever slows a call, so good news counts at once and bad news by halves.
        self.rates[threads] = max(rate, (rate + self.rates.get(threads, rate)) / 2)
