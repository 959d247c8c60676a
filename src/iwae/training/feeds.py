"""Training batches. An epoch's batches depend only on the seed and the epoch, so a resume can start at any of them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from iwae.base import streams
from iwae.base.devices import cells_at_once, memory_of
from iwae.base.errors import IwaeError
from iwae.base.uint64 import placed
from iwae.data.batches import Batch, classes_of, loader_batches, moved, ordered_batches
from iwae.data.inputs import model_input
from iwae.data.splits import Split
from iwae.models.model import Model
from iwae.models.trace import noise_columns
from iwae.training import distributed
from iwae.training.augmentation import augmented
from iwae.training.settings import Settings

RESIDENT_SHARE = 0.25  # of a device's memory; larger data stay on the CPU, and are sent a block at a time


@dataclass(frozen=True)
class Loading:
    """How a `Dataset` is read. None of this changes a result."""

    workers: int = 0
    pin_memory: bool = False


class Feed:
    steps_per_epoch: int | None
    divided = False  # whether each process gets batches of its own

    def batches(self, epoch: int, start: int, settings: Settings) -> Iterator[Batch]:
        """Yields an epoch's batches from number `start`, on the model's device and with their `draws`."""
        raise NotImplementedError


class IndexedFeed(Feed):
    def __init__(self, size: int, settings: Settings) -> None:
        self.size, self.settings = size, settings
        self.used = size - size % settings.batch_size if settings.drop_last else size
        self.steps_per_epoch = math.ceil(self.used / settings.batch_size)
        if self.used == 0:
            raise IwaeError(f"{size} training examples make no full batch. Lower batch_size, or turn drop_last off.")

    def order(self, epoch: int) -> NDArray[np.int64]:
        if self.settings.shuffle:
            return streams.permutation(streams.stream(self.settings.seed, "order", epoch), self.size)[: self.used]
        return np.arange(self.used, dtype=np.int64)

    def indices(self, epoch: int, start: int) -> Iterator[NDArray[np.int64]]:
        order, size = self.order(epoch), self.settings.batch_size
        return (order[first : first + size] for first in range(start * size, self.used, size))


class SplitFeed(IndexedFeed):
    def __init__(self, split: Split, model: Model, settings: Settings) -> None:
        super().__init__(len(split), settings)
        self.split, self.like, device = split, model.like, model.like.device
        self.model, self.classes = model, moved(classes_of(split, model.schema), model.like)
        self.columns = [placed(layer, device) for layer in map(noise_columns, model.units, model.shapes)]
        fits = not self.like.is_cpu and split.values.nbytes <= RESIDENT_SHARE * memory_of(device)
        self.resident = replace(split, values=moved(split.values, self.like)) if fits else None  # type: ignore[arg-type]

    def batches(self, epoch: int, start: int, settings: Settings) -> Iterator[Batch]:
        size, blocks = settings.batch_size, self._blocks(epoch, start, settings)
        return (block[row : row + size] for block in blocks for row in range(0, len(block), size))

    def _blocks(self, epoch: int, start: int, settings: Settings) -> Iterator[Batch]:
        """Draws for many batches at once, the noise too, because a draw for one is mostly overhead."""
        size, k = settings.batch_size, settings.k
        pixel_key, noise_key = (streams.stream(settings.seed, purpose, epoch) for purpose in ("pixels", "noise"))
        widest = max(self.split.shape[1], k * max(100, sum(map(len, self.columns))))
        order, count = self.order(epoch), size * max(1, cells_at_once(self.like.device, 2**18) // (size * widest))
        addresses = placed(order, self.like.device)
        for first in range(start * size, self.used, count):
            examples, there = order[first : first + count], addresses[first : first + count]
            if self.resident is None:
                x = self.split.draw(pixel_key, examples, torch.from_numpy(examples)).to(self.like)
            else:
                x = self.resident.draw(pixel_key, there, there)
            noise = streams.KeyedNoise(noise_key, there, range(k))
            layers = {f"noise{layer}": noise(layer, columns) for layer, columns in enumerate(self.columns)}
            classes = None if self.classes is None else self.classes[there]
            batch = Batch(x, examples, classes, layers, None if x.is_cpu else there)
            yield _with_draws(batch, self.model, settings, epoch)


class DatasetFeed(IndexedFeed):
    def __init__(self, dataset: Any, model: Model, settings: Settings, loading: Loading) -> None:
        super().__init__(len(dataset), settings)
        self.dataset, self.model, self.loading = dataset, model, loading

    def batches(self, epoch: int, start: int, settings: Settings) -> Iterator[Batch]:
        indices = list(self.indices(epoch, start))
        loader = DataLoader(
            SeededBatches(self.dataset, indices, streams.stream(self.settings.seed, "items", epoch)),
            batch_size=None,
            num_workers=self.loading.workers,
            pin_memory=self.loading.pin_memory,
            generator=streams.generator(0),
        )
        for examples, collated in zip(indices, loader, strict=True):
            batch = replace(Batch.from_items(collated, 0, self.model.conditional), examples=examples)
            yield _prepared(batch, self.model, settings, epoch)


class SeededBatches(Dataset):
    """Seeds the global generators for each item, so that random augmentation is the same with any number of workers."""

    def __init__(self, dataset: Dataset, indices: Sequence[NDArray[np.int64]], key: int) -> None:
        self.dataset, self.indices, self.key = dataset, indices, key

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, batch: int) -> Any:
        items = []
        for index, key in zip(self.indices[batch], streams.children(self.key, self.indices[batch]), strict=True):
            streams.seed_globals(int(key))
            items.append(self.dataset[int(index)])
        return default_collate(items)


class LoaderFeed(Feed):
    """The user's own `DataLoader`, with its sampler and batch size. A resume reads past the finished batches."""

    def __init__(self, loader: DataLoader, model: Model, seed: int) -> None:
        self.loader, self.model, self.seed = loader, model, seed
        self.steps_per_epoch = None if isinstance(loader.dataset, IterableDataset) else len(loader)
        self.divided = distributed.divides(loader)
        if self.divided and model.recurrent:
            raise IwaeError("A recurrent model's state cannot follow a DistributedSampler. Use a plain sampler.")

    def batches(self, epoch: int, start: int, settings: Settings) -> Iterator[Batch]:
        for sampler in (self.loader.sampler, getattr(self.loader.batch_sampler, "sampler", None)):
            if sampler is not None and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        rank, processes = (distributed.rank(), distributed.processes()) if self.divided else (0, 1)
        for owner in (self.loader, self.loader.sampler):
            if isinstance(generator := getattr(owner, "generator", None), torch.Generator):
                generator.manual_seed(streams.stream(self.seed, "loader", epoch))
        source = loader_batches(self.loader, self.model.conditional)
        for number in itertools.count():
            streams.seed_globals(streams.stream(self.seed, "loader", epoch, number * processes + rank))
            if (batch := next(source, None)) is None:
                return
            if number >= start:
                batch = replace(batch, examples=batch.examples * processes + rank)
                yield _prepared(batch, self.model, settings, epoch)


def _prepared(batch: Batch, model: Model, settings: Settings, epoch: int) -> Batch:
    batch = batch.read_as(model.schema, streams.stream(settings.seed, "pixels", epoch))
    model.likelihood.check(batch.x, rows=batch.examples)
    return _with_draws(batch.to(model.like), model, settings, epoch)


def _with_draws(batch: Batch, model: Model, settings: Settings, epoch: int) -> Batch:
    """Augments the images, and adds the offsets for resampling and the mask of hidden cells, as the settings say."""

    def uniform(purpose: str, count: int) -> Tensor:
        keys = streams.children(streams.stream(settings.seed, purpose, epoch), batch.addresses)
        return streams.uniform(keys, range(count))

    if settings.augment:
        shape = model.schema.image_shape or batch.x.shape[1:]
        if model.has_own_context:
            raise IwaeError("augment cannot know how your condition changes with x. Augment both in your Dataset.")
        batch = replace(batch, x=augmented(batch.x, shape, settings.augment, uniform("augmentation", 3)))
    draws = dict(batch.draws)
    if settings.resample_draws is not None:
        draws["offsets"] = uniform("resample", 1)
    if settings.hide_cells:
        shares = settings.hide_cells * uniform("hidden share", 1)
        draws["hidden"] = (uniform("hidden cells", batch.x[0].numel()) < shares).reshape(batch.x.shape)
    return replace(batch, draws=draws)


def make_feed(source: Any, model: Model, settings: Settings, loading: Loading) -> Feed:
    source = model_input(source, model.schema)
    if isinstance(source, Split):
        if loading != Loading():
            raise IwaeError("workers and pin_memory are for a Dataset, and these data are in memory. Leave them out.")
        for batch in () if source.dynamic else ordered_batches(source, model.schema, len(source), seed=0):
            model.likelihood.check(batch.x, model.schema.columns, batch.examples)
        return SplitFeed(source, model, settings)
    if isinstance(source, IterableDataset):
        source = DataLoader(
            source,
            settings.batch_size,
            num_workers=loading.workers,
            pin_memory=loading.pin_memory,
            drop_last=settings.drop_last,
        )
    if isinstance(source, DataLoader):
        return LoaderFeed(source, model, settings.seed)
    return DatasetFeed(source, model, settings, loading)
