"""Choosing a model's likelihood. To add one, write its class and list it here."""

import copy

from iwae.base.errors import IwaeError
from iwae.base.validation import check_choice
from iwae.data.dataset import Data
from iwae.data.splits import Split
from iwae.models.likelihoods import BaseLikelihood, Bernoulli, Categorical, Discretised, Gaussian, NegativeBinomial
from iwae.models.logistic_mixture import LogisticMixture
from iwae.models.mixed import Mixed

KINDS = (Bernoulli, Gaussian, Discretised, LogisticMixture, NegativeBinomial, Categorical, Mixed)
LIKELIHOODS: dict[str, type[BaseLikelihood]] = {kind.name: kind for kind in KINDS}


def make_likelihood(data: Data) -> BaseLikelihood:
    """Builds the data's likelihood, fitted to the training rows where those are in memory."""
    if (own := data.own_likelihood) is None:
        check_choice("likelihood", data.schema.likelihood, list(LIKELIHOODS))
        own = LIKELIHOODS[data.schema.likelihood]
    likelihood = own() if isinstance(own, type) else copy.deepcopy(own)
    if not getattr(likelihood, "heads", None):
        raise IwaeError(f'{likelihood.name} should name what the decoder returns, as in heads = ("loc", "log_scale").')
    likelihood.size_for(data.schema)
    if isinstance(data.train, Split) and len(data.train):
        likelihood.adapt(data.train)
    return likelihood
