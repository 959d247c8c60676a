"""Builds the untrained model."""

from iwae.base.progress import log
from iwae.evaluation.pruning import pruning_obstacle
from iwae.evaluation.target import annealing_obstacle
from iwae.models import checkpoint
from iwae.models.architectures import build_model
from iwae.pipeline.loading import prepared_data
from iwae.pipeline.paths import best_path, checkpoint_path
from iwae.pipeline.stage import Stage, plan


def main(stage: Stage) -> None:
    data = prepared_data()
    model = build_model(data, **plan("init"), own=plan("network").get("own"))
    for path in (checkpoint_path("s0"), best_path("s0")):
        checkpoint.save(model, path)
    log.info(f"The model has {model.count_parameters(trainable=True):,} trainable parameters.")
    for obstacle in filter(None, [pruning_obstacle(model), annealing_obstacle(model, data.train)]):
        log.info(f"{obstacle} The other stages will run.")
