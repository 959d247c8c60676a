"""Builds the untrained model."""

from iwae.core import architectures, checkpoint
from iwae.core.datafile import load_data
from iwae.core.progress import log
from stages.common.branch import PREPARED, checkpoint_path
from stages.common.loading import own_model
from stages.common.runner import Stage, plan, run_stage


def main(stage: Stage) -> None:
    settings, data = plan("init"), load_data(PREPARED)
    kind = settings.pop("kind")
    model = own_model(data, settings["seed"]) or getattr(architectures, kind)(data, **settings)
    checkpoint.save(model, checkpoint_path("s0"))
    log.info(f"The model has {model.count_parameters(trainable=True):,} trainable parameters.")


if __name__ == "__main__":
    run_stage(__file__, main)
