"""The peers, written as their best users would. `speed.py` runs this file in an environment of its own.

Usage: peers.py PEER WORK K DATA.npz. That file holds the images and trained weights.

For each line read, it works for that many seconds and prints the milliseconds taken by one step, or by one
image's L_5000.
"""

import itertools
import math
import sys
import time
import timeit

import numpy as np

BATCH, STEPS, SAMPLES = 20, 100, 5000


def jax_peer(work, k, images, weights, k_axis, draw_first):
    import jax
    import jax.numpy as jnp
    import optax

    weights = [(jnp.array(weight.T), jnp.array(bias)) for weight, bias in weights]

    def network(layers, h):
        for weight, bias in layers[:-1]:
            h = jnp.tanh(h @ weight + bias)
        return h @ layers[-1][0] + layers[-1][1]

    def draw(intensities, key, k):
        pixel_key, noise_key = jax.random.split(key)
        *steps, batch, _ = intensities.shape
        noise = jax.random.normal(noise_key, (*steps, *((batch, k) if k_axis else (k, batch)), 50))
        return jax.random.bernoulli(pixel_key, intensities).astype(jnp.float32), noise

    def bound(weights, x, noise):
        mean, log_sigma, x = (jnp.expand_dims(part, k_axis) for part in (*jnp.split(network(weights[:3], x), 2, -1), x))
        h = mean + jnp.exp(log_sigma) * noise
        logits = network(weights[3:], h.reshape(-1, 50)).reshape(*h.shape[:2], 784)
        log_w = (x * logits - jax.nn.softplus(logits)).sum(-1) + (0.5 * (noise**2 - h**2) + log_sigma).sum(-1)
        return (jax.nn.logsumexp(log_w, k_axis) - math.log(h.shape[k_axis])).mean()

    optimizer, data, calls = optax.adam(1e-4, eps=1e-4), jnp.asarray(images), itertools.count()
    state = (weights, optimizer.init(weights))
    steps = STEPS // 4 if k > 5 else STEPS

    def step(state, inputs):
        x, noise = inputs if draw_first else draw(*inputs, k)
        value, gradient = jax.value_and_grad(lambda weights: -bound(weights, x, noise))(state[0])
        updates, moments = optimizer.update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), moments), value

    @jax.jit(donate_argnums=0)
    def many_steps(state, batches, key):
        return jax.lax.scan(
            step, state, draw(batches, key, k) if draw_first else (batches, jax.random.split(key, steps))
        )

    score = jax.jit(lambda weights, image, key: bound(weights, *draw(image, key, SAMPLES)))

    def train():
        nonlocal state
        call = next(calls)
        first = call * steps * BATCH % (len(data) - steps * BATCH)
        batches = jax.lax.dynamic_slice_in_dim(data, first, steps * BATCH).reshape(steps, BATCH, 784)
        state, values = many_steps(state, batches, jax.random.key(call))
        assert np.isfinite(np.asarray(values)).all()
        return steps

    def evaluate():
        call = next(calls)
        assert math.isfinite(score(weights, images[call : call + 1], jax.random.key(call)))
        return 1

    return train if work == "train" else evaluate


def torch_peer(work, k, images, weights, compiled, device="cpu"):
    import torch
    from torch import nn

    def linear(weight, bias):
        layer = nn.Linear(*weight.T.shape)
        layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        return layer

    def network(layers):
        return nn.Sequential(*[module for layer in layers for module in (linear(*layer), nn.Tanh())][:-1])

    encoder, decoder = network(weights[:3]).to(device), network(weights[3:]).to(device)
    optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 1e-4, eps=1e-4, fused=True)
    data, calls = torch.from_numpy(images).to(device), itertools.count()
    torch.set_flush_denormal(True)

    def log_weights(x, noise):
        mean, log_sigma = encoder(x).chunk(2, -1)
        h = mean + log_sigma.exp() * noise
        logits = decoder(h)
        log_p = -nn.functional.binary_cross_entropy_with_logits(logits, x.expand_as(logits), reduction="none").sum(-1)
        return log_p + (0.5 * (noise**2 - h**2) + log_sigma).sum(-1)

    def loss(x, noise):
        return math.log(len(noise)) - log_weights(x, noise).logsumexp(0).mean()

    if compiled:
        loss, log_weights = (
            (torch.compile(loss), log_weights) if work == "train" else (loss, torch.compile(log_weights))
        )

    def train():
        first = next(calls) * BATCH % (len(data) - BATCH)
        x = (torch.rand(BATCH, 784, device=device) < data[first : first + BATCH]).float()
        optimizer.zero_grad()
        value = loss(x, torch.randn(k, BATCH, 50, device=device))
        value.backward()
        optimizer.step()
        assert math.isfinite(value.item())
        return 1

    @torch.no_grad()
    def evaluate():
        x = data[next(calls)][None].bernoulli()
        count = 5 if x.is_cpu else 1  # chunks stay in the cache
        chunks = [log_weights(x, torch.randn(SAMPLES // count, 1, 50, device=device)) for _ in range(count)]
        assert math.isfinite(torch.cat(chunks).logsumexp(0))
        return 1

    return train if work == "train" else evaluate


def milliseconds(once, seconds):
    done, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        done += once()
    return 1000 * elapsed / done


def main(peer, work, k, path):
    images, *tensors = np.load(path).values()
    given = images.astype(np.float32) / 255, list(zip(tensors[::2], tensors[1::2], strict=True))
    if peer == "jax":  # which layout XLA compiles best varies with k and with the processor
        variants = [jax_peer(work, int(k), *given, *choice) for choice in itertools.product((0, 1), (False, True))]
    else:
        variants = [torch_peer(work, int(k), *given, peer == "compile")]
    timings = [[timeit.timeit(variant, number=1) for variant in variants] for _ in range(8)]
    once = variants[np.min(timings, axis=0).argmin()]
    print("ready", flush=True)
    for line in sys.stdin:
        print(milliseconds(once, float(line)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
