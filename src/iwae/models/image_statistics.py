"""Four numbers that say how an image meets a model. An image is odd when they are unlike those of usual images."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iwae.base import streams
from iwae.data.batches import Batch
from iwae.data.splits import Split
from iwae.models.chunking import Chunker
from iwae.models.trace import total

SAMPLES = 2


def image_statistics(model: Any, images: Split) -> Tensor:
    """Returns each image's -log p(x | h), KL term, roughness and mean pixel, as [images, 4].

    All images get the same random numbers, so an image's place among the others does not matter.
    """

    def measure(batch: Batch, context: Tensor | None) -> Tensor:
        noise = streams.KeyedNoise(streams.stream(0, "image statistics"), batch.examples, range(SAMPLES))
        trace, pixels = model.infer(batch.x, noise, SAMPLES, context), batch.x.reshape(-1, *model.schema.image_shape)
        distortion, rate = -trace.log_likelihood.mean(1), (total(trace.log_q) - total(trace.log_p)).mean(1)
        roughness = total([pixels.diff(dim=axis).abs().nansum((1, 2, 3)) for axis in (2, 3)])
        return torch.stack([distortion, rate, roughness, pixels.nanmean((1, 2, 3))], 1).cpu().float()

    with model.evaluating():
        alike = replace(images, rows=np.zeros(len(images), np.int64))
        return torch.cat(list(Chunker(model).over(alike, measure, 0, SAMPLES)))
