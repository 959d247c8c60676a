"""The authors' `experiments.py`: its folders, its checkpoints and the files that its users' scripts read."""

from dataclasses import dataclass
from pathlib import Path

from iwae.base import plotting
from iwae.base.errors import IwaeError
from iwae.base.files import write_bytes, write_text
from iwae.base.progress import log
from iwae.data.readers.load import load_dataset
from iwae.evaluation.study import Study
from iwae.extras.pickles import import_checkpoint
from iwae.extras.writers import save_picture
from iwae.models import checkpoint
from iwae.models.architectures import mlp
from iwae.models.moments import ACTIVE_FROM
from iwae.models.run import Run
from iwae.report import charts, pictures
from iwae.runs.plan import Request, plan_run
from iwae.runs.recipes import CONTINUATION_K, PRESETS, Facts
from iwae.training.hooks import ShowProgress
from iwae.training.loop import Training
from iwae.training.resuming import Resume
from iwae.training.schedule import AnyStage, Schedule

DATASETS = {"MNIST": "mnist", "OMNI": "omniglot", "BinFixMNIST": "mnist_fixed"}
CHANGES = {"vae_to_iwae": ("MNISTl1vaek1", "iwae"), "iwae_to_vae": ("MNISTl1iwaek50", "vae")}
LAST_STAGE = 8


@dataclass
class Experiment:
    folder: Path
    dataset: str
    objective: str
    k: int
    preset: str

    def __post_init__(self) -> None:
        self.data = load_dataset(self.dataset).limited_to(PRESETS[self.preset].sizes)
        self.plan = plan_run(Request(settings={"k": self.k, "objective": self.objective}, preset=self.preset), Facts())
        self.stages = self.plan.stages

    def train(self, layers: int, after: int | None) -> Run:
        """Goes on after stage `after` or, without one, after the last stage that the folder holds."""
        if after is None:
            after = max((stage for stage in range(LAST_STAGE + 1) if _stored(self.folder, stage)), default=None)
            run = Run(mlp(self.data, layers)) if after is None else self._own(self.load(self.folder, after), after)
        else:
            run = self.load(self.folder, after)
        if len(run.model.units) != layers:
            raise IwaeError(f"The checkpoint in {self.folder} has {len(run.model.units)} layer(s), not {layers}.")
        if after is None:
            checkpoint.save(run, self.folder / "training_state0.safetensors")
        for number, stage in list(enumerate(self.stages, start=1))[after or 0 :]:
            run = self.train_stage(run, stage, number)
        return run

    def train_stage(self, run: Run, stage: AnyStage, number: int) -> Run:
        unfinished = self.folder / f"unfinished_{self.preset}_{run.step}.safetensors"
        schedule = Schedule([stage], self.plan.settings, run.epoch)
        Training(run, self.data, schedule).train([ShowProgress(f"Stage {number}")], Resume(unfinished))
        checkpoint.save(run, self.folder / f"training_state{number}.safetensors")
        unfinished.unlink(missing_ok=True)
        return run

    def load(self, folder: Path, stage: int) -> Run:
        if (path := _stored(folder, stage)) is None:
            raise IwaeError(
                f"There is no checkpoint of stage {stage} in {folder} (training_state{stage}.safetensors or .pkl). "
                "Run that experiment first, or name the folder that holds it with --results."
            )
        log.info(f"Going on from {path}.")
        return import_checkpoint(path, self.dataset) if path.suffix == ".pkl" else checkpoint.load(path)

    def _own(self, run: Run, stage: int) -> Run:
        if run.epoch != (expected := sum(earlier.epochs for earlier in self.stages[:stage])):
            raise IwaeError(
                f"Stage {stage} in {self.folder} ends at epoch {run.epoch}, but with preset {self.preset} at "
                f"{expected}. Choose another --results folder, or go on from it with --checkpoint {stage}."
            )
        return run

    def analyse(self, run: Run) -> dict[str, object]:
        preset, model = PRESETS[self.preset], run.model
        # The files' names promise 5,000 samples, so a shorter preset scores fewer examples instead.
        study = Study(run, self.data.splits(), 5000, preset.examples and preset.examples * preset.samples // 5000)
        activity = study.activity
        scored = {
            "test_log_likelihood_5000_samples": ("test", model),
            "train_log_likelihood_5000_samples": ("train", model),
            "test_log_likelihood_5000_samples_dead_units_removed": ("test", study.pruned(ACTIVE_FROM).model),
        }
        results: dict[str, object] = {"numbers_of_active_units": activity.active()}
        for name, which in scored.items():
            estimate = study.score(*which)
            log.info(f"{name}: {estimate.describe(run.epoch)}")
            results[name] = estimate.mean
        for name, value in results.items():
            write_text(self.folder / f"{name}.txt", f"{value}\n")
        grids = pictures.model_pictures(model, self.data.test)
        for name, grid in (("samples", "samples"), ("q_weights", "encoder_weights"), ("p_weights", "decoder_weights")):
            save_picture(self.folder / f"{name}.jpg", grids[grid])
        with plotting.styled():
            for layer, variances in enumerate(activity, start=1):
                histogram = plotting.as_png(charts.activity_histogram(variances))
                write_bytes(self.folder / f"log_variances_layer_{layer}.png", histogram)
        return results


def run_experiment(
    name: str, layers: int, model: str, k: int, dataset: str, after: int | None, preset: str, results: Path
) -> dict[str, object]:
    if name == "train":
        experiment = Experiment(results / f"{dataset}l{layers}{model}k{k}", DATASETS[dataset], model, k, preset)
        run = experiment.train(layers, after)
    else:
        if (layers, model, k, dataset, after) != (1, "vae", 1, "MNIST", None):
            raise IwaeError(
                f"{name} is fixed by the paper. Leave out --layers, --model, --k, --dataset and --checkpoint."
            )
        source, objective = CHANGES[name]
        experiment = Experiment(results / name, "mnist", objective, CONTINUATION_K[objective], preset)
        run = experiment.load(results / source, LAST_STAGE)
        finished = experiment.load(experiment.folder, 1) if _stored(experiment.folder, 1) else None
        if finished is not None and finished.epoch != run.epoch + experiment.stages[-1].epochs:
            raise IwaeError(f"{experiment.folder} holds a run of another preset. Choose another --results folder.")
        run = finished or experiment.train_stage(run, experiment.stages[-1], 1)
    return {"folder": str(experiment.folder)} | experiment.analyse(run)


def _stored(folder: Path, stage: int) -> Path | None:
    paths = (folder / f"training_state{stage}{suffix}" for suffix in (".safetensors", ".pkl"))
    return next((path for path in paths if path.exists()), None)
