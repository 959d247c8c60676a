"""How fast training goes on this machine."""

import copy
import time

from iwae.base import streams
from iwae.data.splits import Data
from iwae.models.model import Model
from iwae.models.run import Run
from iwae.training.backends import make_backend
from iwae.training.course import Course
from iwae.training.loop import Training
from iwae.training.optimizers import hyperparameters
from iwae.training.settings import Settings


def seconds_an_epoch(model: Model, data: Data, settings: Settings, backend: str, device: str, seconds: float) -> float:
    """From about so many `seconds` of real steps on a copy of the model."""
    run = Run(copy.deepcopy(model))
    training = Training(run, data, Course([], settings), backend, device)
    run.position.step = 1024  # past the early steps, in which SOAP does more
    stepper = make_backend(training.backend, [run], [training.feed], [settings])
    still = [hyperparameters(settings, 0.0)]
    with streams.borrowed_globals(0):
        stepper.advance(still, 2, seconds)
        first, started = run.step, time.perf_counter()
        while (spent := time.perf_counter() - started) < seconds:
            if stepper.advance(still, 2**31, seconds - spent):
                run.position.batch = 0
        run.position.examples = run.position.examples or 1
        training.monitor.row(run)
    return spent / (run.step - first) * (training.feed.steps_per_epoch or 0) + time.perf_counter() - started - spent
