"""The signal-to-noise ratio of the encoder's gradient against k: signal_to_noise.py PICTURE [MNIST_CHECKPOINT]

The ratio is |mean| / standard deviation over draws of the noise, for one fixed batch. The median is taken over the
weights of the encoder's heads. Both estimators have the same mean, so DReG's far more precise one serves for both.
"""

import sys

import torch
from timing import print_header, print_row

import iwae
from iwae.base import plotting
from iwae.base.files import write_bytes
from iwae.runs.recipes import RECIPES
from iwae.training.surrogate import Valve, surrogate

KS, DRAWS, IMAGES = (1, 4, 16, 64, 256, 1024), 500, 4


def gradients(model, x, k, objective):
    settings, heads = RECIPES["released"].resolve(k=k, objective=objective), model.encoders[0].heads

    def once():
        found = surrogate(model, x, lambda _, units: torch.randn(len(x), k, len(units)), settings, valve := Valve())
        value = found.value.sum()
        if found.direct.requires_grad:
            value = value + valve.holding_latents(found.direct.sum(), list(model.parameters()))
        return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(value, list(heads.parameters()))])

    return torch.stack([once() for _ in range(DRAWS)])


def toy():
    """Five noisy columns with two causes, on which a briefly trained encoder gives light-tailed weights."""
    data = iwae.load_dataset(torch.randn(2000, 2) @ torch.randn(2, 5) + torch.randn(2000, 5))
    return data, iwae.fit(iwae.mlp(data, latent=2, hidden=[16]), data, epochs=10, recipe="paper").model


def main(picture, checkpoint=None):
    torch.manual_seed(0)
    data, model = toy() if checkpoint is None else (iwae.load_dataset("mnist"), iwae.load(checkpoint).model)
    model = iwae.prune(model, iwae.unit_activity(model, data.train))  # an inactive unit has no signal to measure
    model.decoders.requires_grad_(False)
    x, ratios = data.validation[:IMAGES].observed(), {"IWAE": [], "DReG": []}
    print_header("k", *ratios)
    for k in KS:
        draws = {name: gradients(model, x, k, name.lower()) for name in ratios}
        for name, values in ratios.items():
            values.append(float((draws["DReG"].mean(0).abs() / draws[name].std(0)).median()))
        print_row(k, *(values[-1] for values in ratios.values()))
    with plotting.styled():
        axes = plotting.new_axes("k", "signal-to-noise ratio")
        for name, values in ratios.items():
            axes.plot(KS, values, marker="o", label=name)
        for axis in "xy":
            plotting.log_scale(axes, axis)
        axes.legend()
        write_bytes(picture, plotting.as_png(axes))


if __name__ == "__main__":
    main(*sys.argv[1:])
