"""A mixture of discretised logistics for each pixel of an 8-bit image (Salimans and others, 2017)."""

import numpy as np
import torch
from torch import Tensor

from iwae.data.schema import Schema
from iwae.data.splits import Split
from iwae.models.likelihoods import Discretised, Outputs

COMPONENTS = 3


class LogisticMixture(Discretised, name="logistic_mixture"):
    """A pixel's channels share their component, and each follows the error of the one before."""

    heads, shaped_like_x = ("mean", "log_scale", "shares"), False

    def size_for(self, schema: Schema) -> None:
        super().size_for(schema)
        self.channels = schema.image_shape[0] if schema.image_shape else 1
        # A component's first plane of `shares` is its logit, and the others are the channels' couplings.
        self.widths = [COMPONENTS * self.inputs] * 3

    def centre_on(self, train: Split) -> None:
        super().centre_on(train)
        self.drawing_scale = None  # a mixture has components for the two ends

    def start(self, train: Split) -> Tensor:
        return (super().start(train) + torch.linspace(-0.3, 0.3, COMPONENTS)[:, None]).flatten()

    def log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        return self.present_log_probs(outputs, x.unsqueeze(1)).sum(2)

    def present_log_probs(self, outputs: Outputs, x: Tensor) -> Tensor:
        """Returns the log-probability of each pixel, with its channels together."""
        mean, log_scale, log_shares, coupling = self._parts(outputs)
        x = x.reshape(len(x), 1, 1, self.channels, -1)
        missing, x = x.isnan(), x.nan_to_num(0.0)
        errors = ((x - self.CENTRE) / self.SPREAD - mean).masked_fill(missing, 0)
        mean = torch.cat([mean[:, :, :, :1], mean[:, :, :, 1:] + coupling * errors[:, :, :, :-1]], 3)
        return (self.cell_log_prob([mean, log_scale], x).masked_fill(missing, 0).sum(3) + log_shares).logsumexp(2)

    def mean(self, outputs: Outputs) -> Tensor:
        mean, log_scale, log_shares, _ = self._parts(outputs)
        return (super().mean([mean, log_scale]) * log_shares.exp().unsqueeze(3)).sum(2).flatten(2)

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        *parts, log_shares, coupling = self._parts(outputs)
        which = (log_shares + torch.from_numpy(rng.gumbel(size=log_shares.shape)).to(log_shares)).argmax(
            2, keepdim=True
        )
        mean, log_scale, coupling = (
            part.take_along_dim(which.unsqueeze(3), 2).squeeze(2) for part in (*parts, coupling)
        )
        drawn, shift = list[Tensor](), mean.new_zeros(())
        for channel in range(self.channels):
            if drawn:
                shift = coupling[:, :, channel - 1] * (
                    (drawn[-1] - self.CENTRE) / self.SPREAD - mean[:, :, channel - 1]
                )
            drawn.append(super().draw([mean[:, :, channel] + shift, log_scale[:, :, channel]], rng))
        return torch.cat(drawn, 2)

    def _parts(self, outputs: Outputs) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """As [batch, k, components, channels, pixels]. The shares have no axis for the channels."""
        mean, log_scale, shares = (part.reshape(*part.shape[:2], COMPONENTS, self.channels, -1) for part in outputs)
        return mean, log_scale, shares[:, :, :, 0].log_softmax(2), 1.5 * shares[:, :, :, 1:].tanh()
