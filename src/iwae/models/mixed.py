"""A table's likelihood: a softmax for each column of classes, and for each of numbers a mixture of warped logistics.

A number gets the probability of its recorded value, such as that of 1.25 to 1.35 for 1.3.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from iwae.data.schema import Schema
from iwae.data.splits import Split
from iwae.models.likelihoods import Outputs, Standardised
from iwae.models.warps import Warps
from iwae.sheets.columns import CLASSES, Column

COMPONENTS = 3
LOGISTIC_SPREAD = 1.8  # about its standard deviation
UNSEEN = 1e-6  # the probability of a class that training never saw
FREQUENCIES = (2, 4)
INPUTS_OF_A_NUMBER = 2 + 2 * len(FREQUENCIES)  # its rank, its standard score, and waves of its rank
MEAN_GRID, MEAN_REACH = 1024, 12.0


class Mixed(Standardised, name="mixed"):
    heads, measure, shaped_like_x = ("cells",), "probability of rounded values", False
    numbers: Tensor  # the columns of each sort
    classes: Tensor
    order: Tensor  # from numbers and then classes back to the columns' order
    steps: Tensor
    counts: Tensor  # of each class column's levels
    owners: Tensor  # the class column of each level

    def size_for(self, schema: Schema) -> None:
        super().size_for(schema)
        columns = schema.modelled
        is_class = torch.tensor([column.kind in CLASSES for column in columns])
        numbers, classes = (~is_class).nonzero()[:, 0], is_class.nonzero()[:, 0]
        counts = torch.tensor([len(columns[column].levels) for column in classes], dtype=torch.long)
        derived = {"numbers": numbers, "classes": classes, "order": torch.cat([numbers, classes]).argsort()}
        derived |= {"counts": counts, "owners": torch.arange(len(counts)).repeat_interleave(counts)}
        derived["steps"] = torch.tensor([columns[column].bin_width or columns[column].step for column in numbers])
        for name, value in derived.items():
            self.register_buffer(name, value, persistent=False)
        self.warps, self.levels = Warps(len(numbers)), counts.tolist()
        self.widths = [3 * COMPONENTS * len(numbers) + len(self.owners)]
        self.inputs = INPUTS_OF_A_NUMBER * len(numbers) + len(self.owners) + len(columns)

    def adapt(self, train: Split) -> None:
        super().adapt(train)
        self.warps.adapt(train.values[:, self.numbers], self.steps)

    def start(self, train: Split) -> Tensor:
        seen = sum(self.one_hot(part).sum(0) for part in train.values[:100_000].split(10_000))
        return torch.cat([torch.zeros(self.widths[0] - len(self.owners)), torch.log1p(torch.as_tensor(seen))])

    def of_column(self, position: int, column: Column) -> tuple["Mixed", Tensor, Tensor]:
        """Returns the likelihood of one column alone, and its places among the encoder's inputs and the outputs."""
        part, count, is_number = Mixed(), len(self.numbers), self.numbers == position
        part.size_for(Schema(features=1, table=(column,)))
        part.to(self.shift.device, self.shift.dtype)
        part.shift, part.scale = self.shift[position, None], self.scale[position, None]
        part.warps.values, part.warps.logits = self.warps.values[is_number], self.warps.logits[is_number]
        number, levels = is_number.nonzero()[:, 0], (self.classes[self.owners] == position).nonzero()[:, 0]

        def places(per_number: int) -> list[Tensor]:
            return [*(number + block * count for block in range(per_number)), levels + per_number * count]

        missing = number.new_full([1], self.inputs - len(self.order) + position)
        return part, torch.cat([*places(INPUTS_OF_A_NUMBER), missing]), torch.cat(places(3 * COMPONENTS))

    def deviations(self, x: Tensor) -> Tensor:
        return super().deviations(x).index_fill(1, self.classes, 0)

    def encoder_input(self, x: Tensor) -> Tensor:
        numbers, missing = x[:, self.numbers], x.isnan().to(x)
        ranks = self.warps(numbers.nan_to_num(0.0))[0].clamp(-12, 12) / LOGISTIC_SPREAD
        waves = [wave(frequency * ranks) for frequency in FREQUENCIES for wave in (torch.sin, torch.cos)]
        scores = super().encoder_input(x)[:, self.numbers].clamp(-6, 6)
        present = (1 - missing[:, self.numbers]).repeat(1, 2 + len(waves))
        return torch.cat([torch.cat([ranks, scores, *waves], 1) * present, self.one_hot(x), missing], 1)

    def one_hot(self, x: Tensor) -> Tensor:
        """Zeros for a gap, and for a class that training never saw."""
        levels = torch.arange(len(self.owners), device=x.device) - self._firsts[self.owners]
        return (x[..., self.classes[self.owners]] == levels).to(x.dtype)

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        log_shares, location, log_scale = self._mixtures(outputs)
        middle, slope = (part.unsqueeze(2) for part in self.warps(x[..., self.numbers]))
        z, width = (
            (middle - location) * (inverse := (-log_scale).exp()),
            (slope * self.steps).clamp(min=1e-30) * inverse,
        )
        # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), which does not cancel in the tails.
        terms = F.logsigmoid(z + width / 2) + F.logsigmoid(width / 2 - z) + (-torch.expm1(-width)).log()
        codes = x[..., self.classes].long()
        places = (self._firsts + codes.clamp(min=0).minimum(self.counts - 1)).expand(*outputs[0].shape[:2], -1)
        logits, log_totals = self._class_logits(outputs)
        classes = logits.gather(2, places) - log_totals + math.log1p(-UNSEEN)
        classes = classes.masked_fill(codes >= self.counts, math.log(UNSEEN))
        cells = torch.cat([(log_shares + terms).logsumexp(2), classes], 2)
        return cells.gather(2, self.order.expand_as(cells))  # whose gradient is quicker than that of indexing

    def class_log_probs(self, outputs: Outputs) -> Tensor:
        """Returns log-probabilities as [batch, k, the levels of all class columns]."""
        logits, log_totals = self._class_logits(outputs)
        return logits - log_totals[..., self.owners]

    def number_means(self, outputs: Outputs, points: int = 16, of: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
        """Estimates the means of the numbers, or `of` a function of them, from so many quantiles of each component.

        Each sample takes other quantiles, for a finer grid.
        """
        log_shares, location, log_scale = self._mixtures(outputs)
        k, columns, scale = location.shape[1], len(self.numbers), log_scale.exp()
        grid = torch.linspace(-MEAN_REACH, MEAN_REACH, MEAN_GRID).to(location)
        # A look-up is far quicker than a search.
        table = of(self.warps.inverse(grid[:, None].expand(-1, columns))).T.flatten()
        starts, total = MEAN_GRID * torch.arange(columns, device=grid.device), torch.zeros_like(location)
        for point in range(points):
            logit = ((point + (torch.arange(k).to(grid) + 0.5) / k) / points).logit()[:, None, None]
            place = (location.addcmul(scale, logit) + MEAN_REACH) * ((MEAN_GRID - 1) / (2 * MEAN_REACH))
            total += table[place.round_().clamp_(0, MEAN_GRID - 1).long() + starts]
        return (log_shares.exp() * total).sum(2) / points

    def mean(self, outputs: Outputs) -> Tensor:
        """Returns each number's mean, and each class column's likeliest level."""
        return self._with_classes(self.number_means(outputs), self.class_log_probs(outputs))

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        numbers, log_classes = self.unwarped(self.warped_draws(outputs, rng)), self.class_log_probs(outputs)
        return self._with_classes(numbers, with_gumbel_noise(log_classes, rng))

    def warped_draws(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        """Draws the numbers on the scale on which each column looks logistic."""
        log_shares, location, log_scale = self._mixtures(outputs)
        below = log_shares.exp().cumsum(2) < _uniform(location[:, :, :1], rng)
        which = below.sum(2, keepdim=True).clamp(max=COMPONENTS - 1)
        location, log_scale = (part.gather(2, which).squeeze(2) for part in (location, log_scale))
        return location + log_scale.exp() * _uniform(location, rng).logit()

    def unwarped(self, warped: Tensor) -> Tensor:
        """Returns the numbers in their columns' own units and steps."""
        first = self.warps.values[:, 0] + self.steps / 2
        return first + ((self.warps.inverse(warped) - first) / self.steps - 1e-4).round().clamp(min=0) * self.steps

    def _with_classes(self, numbers: Tensor, preferences: Tensor) -> Tensor:
        best = (
            [part.argmax(2, keepdim=True).to(numbers) for part in preferences.split(self.levels, 2)]
            if self.levels
            else []
        )
        return torch.cat([numbers, *best], 2)[..., self.order]

    def _class_logits(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """Returns each level's logit, and the log of each class column's sum of exponentials."""
        logits = outputs[0][..., self.widths[0] - len(self.owners) :].clamp(-30, 30)
        totals = logits.new_zeros(*logits.shape[:2], len(self.levels))
        return logits, totals.scatter_add(2, self.owners.expand_as(logits), logits.exp()).log()

    def _mixtures(self, outputs: Outputs) -> tuple[Tensor, Tensor, Tensor]:
        """Each is [batch, k, components, numeric columns]. Outputs of zero give about the column's own distribution."""
        count = len(self.numbers)
        shares, location, log_scale = (
            outputs[0][..., : 3 * COMPONENTS * count].unflatten(2, (3, COMPONENTS, count)).unbind(2)
        )
        apart = torch.linspace(-0.5, 0.5, COMPONENTS, device=location.device)[:, None]
        return shares.log_softmax(2), LOGISTIC_SPREAD * location + apart, (log_scale - 0.1).clamp(-4.5, 2)

    @property
    def _firsts(self) -> Tensor:
        return self.counts.cumsum(0) - self.counts


def with_gumbel_noise(log_chances: Tensor, rng: np.random.Generator) -> Tensor:
    """The largest of the results is a draw from the classes, and the next largest one from those that remain."""
    return log_chances - (-_uniform(log_chances, rng).log()).log()


def _uniform(like: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.random(like.shape, np.float32)).to(like).clamp_(min=1e-9)
