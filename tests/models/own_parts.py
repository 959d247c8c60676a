"""Models as researchers write them. Each builder takes the data and the number of latent units."""

import torch
import zuko
from torch import distributions as D
from torch import nn

import iwae


def network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 12), nn.Tanh(), nn.Linear(12, outputs))


class Pair(nn.Module):
    def __init__(self, features, latent):
        super().__init__()
        self.body = network(features, 2 * latent)

    def forward(self, x):
        return self.body(x).chunk(2, 1)


class Decoder(nn.Module):
    def __init__(self, features, latent, heads):
        super().__init__()
        self.body, self.heads = network(latent, heads * features), heads

    def forward(self, h):
        return self.body(h).chunk(self.heads, 1)


class HeavyTailed(Pair):
    def forward(self, x):
        mean, log_scale = super().forward(x)
        return D.Independent(D.StudentT(5.0, mean, log_scale.exp()), 1)


class Positive(Pair):
    def forward(self, x):
        mean, log_sigma = super().forward(x)
        return D.LogNormal(mean, log_sigma.exp())


class Correlated(Pair):
    def forward(self, x):
        mean, log_sigma = super().forward(x)
        return D.LowRankMultivariateNormal(mean, 0.5 * mean.tanh()[..., None], (2 * log_sigma).exp())


class FlowEncoder(nn.Module):
    def __init__(self, features, latent):
        super().__init__()
        self.flow = zuko.flows.MAF(latent, features, transforms=2, hidden_features=[8], activation=nn.Tanh)

    def forward(self, x):
        return self.flow(x)


class Planar(D.Transform):
    """It has no inverse."""

    domain = codomain = D.constraints.real_vector
    bijective = True

    def _call(self, x):
        return x + 0.5 * x.tanh()

    def log_abs_det_jacobian(self, x, y):
        return (1 + 0.5 / x.cosh().square()).log().sum(-1)


class OneWay(Pair):
    def forward(self, x):
        mean, log_sigma = super().forward(x)
        return D.TransformedDistribution(D.Independent(D.Normal(mean, log_sigma.exp()), 1), [Planar(cache_size=1)])


class MixturePrior(nn.Module):
    def __init__(self, latent):
        super().__init__()
        self.means = nn.Parameter(torch.randn(3, latent))

    def forward(self):
        components = D.Independent(D.Normal(self.means, 0.8), 1)
        return D.MixtureSameFamily(D.Categorical(logits=self.means.new_zeros(3)), components)


class BarePrior(nn.Module):
    """No Distribution: only log_prob, and a way to sample."""

    def __init__(self, latent):
        super().__init__()
        self.location = nn.Parameter(torch.zeros(latent))

    def log_prob(self, h):
        return -2 * ((h - self.location) / 2).cosh().log().sum(-1) - h.shape[-1] * torch.tensor(4.0).log()

    def sample(self, shape):
        return self.location + torch.rand(*shape, len(self.location)).to(self.location).logit()


class Laplace(iwae.Likelihood):
    heads = ("location", "log_scale")

    def distribution(self, location, log_scale):
        return D.Laplace(self.shift + self.scale * location, self.scale * log_scale.exp())


class TopDown(iwae.Model):
    """Two layers of one unit, whose posteriors share the features of x."""

    def __init__(self, data):
        super().__init__(data)
        features = data.train.shape[1]
        self.up, self.top, self.below, self.down = network(features, 6), Pair(6, 1), Pair(7, 1), Pair(1, 1)
        self.decoder = Decoder(features, 2, len(self.likelihood.heads))

    def walk(self, x, pick):
        features = None if x is None else self.up(x)
        top = pick(1, posterior=None if x is None else self.top(features))
        posterior = None if x is None else self.below(torch.cat([pick.repeat(features), top], 1))
        return self.decoder(torch.cat([pick(0, self.down(top), posterior), top], 1))


def chain(encoder, prior=None):
    def build(data, latent):
        features, heads = data.train.shape[1], 1 if data.schema.likelihood == "bernoulli" else 2
        return iwae.custom(
            data, encoder(features, latent), Decoder(features, latent, heads), prior=prior and prior(latent)
        )

    return build


def tempered(trace):
    return -(0.5 * trace.log_weights).logsumexp(1).mean()


def two_rates(parameters):
    return torch.optim.NAdam([{"params": parameters[:1]}, {"params": parameters[1:], "lr": 1e-3}], lr=3e-3)
