"""How much of the experiment to run."""

from dataclasses import dataclass

from iwae.training.recipes import AnyStage, Recipe


@dataclass(frozen=True)
class Preset:
    most_epochs: int | None  # in one stage
    samples: int
    examples: int | None  # scored from each split
    sizes: tuple[int, int, int] | None = None  # training, validation and test examples that are kept at all

    def schedule(self, recipe: Recipe) -> list[AnyStage]:
        most = None if recipe.brief and self.sizes is None else self.most_epochs
        return [stage._replace(epochs=min(stage.epochs, most or stage.epochs)) for stage in recipe.stages]


PRESETS = {
    "quick": Preset(most_epochs=3, samples=500, examples=10_000),
    "paper": Preset(most_epochs=None, samples=5000, examples=None),
    "smoke": Preset(most_epochs=1, samples=50, examples=None, sizes=(400, 100, 100)),
}

# The paper's Table 2: the samples to go on with after a change of objective.
CONTINUATION_K = {"iwae": 50, "vae": 1}
