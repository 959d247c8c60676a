"""The state of a training run: what a checkpoint stores, and what hooks see."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from iwae.models.model import Model


@dataclass
class Position:
    epoch: int = 0  # finished epochs
    step: int = 0  # finished steps, over all epochs
    batch: int = 0  # the three below count within the current epoch
    examples: int = 0
    bound_sum: float = 0.0

    def advance(self, examples: Sequence[int]) -> None:
        """Moves on by some steps, each with so many examples."""
        self.step += len(examples)
        self.batch += len(examples)
        self.examples += sum(examples)


@dataclass(eq=False)
class Run:
    """A model with all that training needs to go on. `fit` and `load` return one, and hooks receive it.

    Attributes:
        model: The model itself.
        history: A dictionary of metrics for each finished epoch.
        settings: Those that it was last trained with.
        hook_state: JSON values of your own, which are saved with the run.
        lr: During training, the present learning rate.
        batch_nll: During training, the last batch's -L_k for each example.
    """

    model: Model = field(repr=False)
    position: Position = field(default_factory=Position)
    history: list[dict[str, float]] = field(default_factory=list, repr=False)  # one row for each epoch
    settings: dict[str, Any] = field(default_factory=dict, repr=False)
    optimizer_state: dict[str, Tensor] = field(default_factory=dict, repr=False)  # keys: PARAMETER/SLOT
    carried: Tensor | None = field(default=None, repr=False)  # a recurrent model's state, batch first
    hook_state: dict[str, Any] = field(default_factory=dict, repr=False)  # JSON values that survive a resume
    own_optimizer: dict[str, Any] | None = field(default=None, repr=False)  # what its state holds besides tensors
    table_state: dict[str, Tensor] = field(default_factory=dict, repr=False)  # what a table's jobs keep with the model
    objective_state: dict[str, Tensor] = field(default_factory=dict, repr=False)  # an own objective's parameters

    # The rest describes the training in progress, and is not stored.
    epochs: range = field(default=range(0), repr=False)
    schedule: dict[str, Any] = field(default_factory=dict, repr=False)
    functions: dict[str, Any] = field(default_factory=dict, repr=False)  # the user's own, among the settings
    objective: nn.Module | None = field(default=None, repr=False)  # the user's own, if it is a module
    steps_per_epoch: int | None = field(default=None, repr=False)
    metric_names: list[str] = field(default_factory=list, repr=False)  # the columns that history will have
    k: int | None = field(default=None, repr=False)  # of the present stage, which may use fewer than settings["k"]
    lr: float | None = field(default=None, repr=False)
    batch_nll: float | None = field(default=None, repr=False)  # -L_k of the last batch, per example
    seconds: dict[str, float] = field(default_factory=dict, repr=False)  # where the time went

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A `TableModel` that an earlier release pickled holds a run without the newer fields."""
        vars(self).update(vars(Run(state["model"])) | state)

    @property
    def epoch(self) -> int:
        return self.position.epoch

    @property
    def step(self) -> int:
        return self.position.step

    @property
    def averages(self) -> dict[str, float]:
        """The running averages of the `Monitor` hooks."""
        return {name: total / weight for name, (total, weight) in self.hook_state.get("averages", {}).items()}

    def count_steps(self, bound_sums: Sequence[float], examples: Sequence[int]) -> None:
        self.position.advance(examples)
        for bound_sum, count in zip(bound_sums, examples, strict=True):
            self.count_bound(bound_sum, count)

    def count_bound(self, bound_sum: float, examples: int) -> None:
        """Adds up the steps' bounds one by one, so that the sum does not depend on how they were grouped."""
        self.position.bound_sum += bound_sum
        self.batch_nll = -bound_sum / examples

    def with_model(self, model: Model) -> "Run":
        """Returns this run's record around another model, such as the pruned one. The optimiser starts anew."""
        position, history, settings, hook_state = copy.deepcopy(
            (self.position, self.history, self.settings, self.hook_state)
        )
        return Run(model, position, history, settings, hook_state=hook_state, objective_state=self.objective_state)

    def resume_from(self, stored: "Run") -> None:
        """Takes over a stored run's state, but keeps this model object."""
        self.model.likelihood.take_statistics(weights := stored.model.state_dict(), self.model.like)
        self.model.load_state_dict(weights)
        self.model.usual_images = stored.model.usual_images
        self.position, self.history, self.hook_state = stored.position, stored.history, stored.hook_state
        self.settings, self.optimizer_state, self.carried = stored.settings, stored.optimizer_state, stored.carried
        self.own_optimizer, self.objective_state = stored.own_optimizer, stored.objective_state
