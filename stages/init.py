"""Builds the untrained model."""

from iwae.base.progress import log
from iwae.evaluation.pruning import pruning_obstacle
from iwae.evaluation.target import annealing_obstacle
from iwae.models import checkpoint
from iwae.models.architectures import build_model
from stages.common.branch import checkpoint_path
from stages.common.loading import prepared_data
from stages.common.runner import Stage, plan, run_stage


def main(stage: Stage) -> None:
    data = prepared_data()
    model = build_model(data, **plan("init"))
    checkpoint.save(model, checkpoint_path("s0"))
    log.info(f"The model has {model.count_parameters(trainable=True):,} trainable parameters.")
    for obstacle in filter(None, [pruning_obstacle(model), annealing_obstacle(model, data.train)]):
        log.info(f"{obstacle} The other stages will run.")


if __name__ == "__main__":
    run_stage(__file__, main)
