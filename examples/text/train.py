"""A recurrent latent-variable model of characters: python examples/text/train.py TEXT_FILE"""

import argparse
import json
import math
import sys
from collections import Counter
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import iwae
from networks import Decoder, Encoder, Prior, Reader

CHUNK, STREAMS = 32, 48  # characters in one example; examples in one batch
SMALLEST_TEXT = 40 * CHUNK * STREAMS


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise iwae.IwaeError(f"Cannot read {path} as UTF-8 text: {error}") from None
    if len(text) < SMALLEST_TEXT:
        raise iwae.IwaeError(f"{path} has {len(text):,} characters. Give a text of at least {SMALLEST_TEXT:,}.")
    return text


def as_streams(ids: Tensor) -> DataLoader:
    """Batches of (characters, the character before each). Row i of a batch goes on where row i of the last ended."""
    usable = (len(ids) - 1) // (CHUNK * STREAMS) * CHUNK * STREAMS
    x, before = (ids[at : at + usable].reshape(STREAMS, -1, CHUNK).transpose(0, 1).flatten(0, 1) for at in (1, 0))
    return DataLoader(TensorDataset(x, before), batch_size=STREAMS)


def trigram_bits(train: Tensor, validation: Tensor, test: Tensor, alphabet: int) -> float:
    """Each order is smoothed towards the next lower one, with a strength that is chosen on the validation text."""
    ids = train.tolist()
    counts = Counter(tuple(ids[at : at + n]) for n in (1, 2, 3) for at in range(len(ids) - n + 1))
    counts[()] = len(ids)

    def bits(text: list[int], strength: float) -> float:
        total = 0.0
        for at in range(2, len(text)):
            p = 1 / alphabet
            for start in (at, at - 1, at - 2):
                p = (counts[tuple(text[start : at + 1])] + strength * p) / (counts[tuple(text[start:at])] + strength)
            total -= math.log2(p)
        return total / (len(text) - 2)

    return bits(test.tolist(), min((1, 3, 10, 30, 100), key=lambda strength: bits(validation.tolist(), strength)))


def continue_text(run, alphabet: list[str], prompt: str, length: int, temperature: float) -> str:
    """Draws one latent for each chunk, and the characters one by one."""
    model, ids = run.model, [alphabet.index(character) for character in prompt]
    context, state = model.context(torch.tensor([ids]), None)
    for position in range(length):
        context = context[:, -1:]
        if position % CHUNK == 0:
            mean, log_sigma = model.prior(context)
            h = mean + log_sigma.exp() * torch.randn_like(mean)
        ids.append(int((model.decoders[0](h, context)[0, 0] / temperature).softmax(0).multinomial(1)))
        context, state = model.context(torch.tensor([ids[-1:]]), state)
    return "".join(alphabet[number] for number in ids)


def train(data: iwae.Data, alphabet: list[str], latent: bool, options: argparse.Namespace) -> float:
    """Returns the test text's bits per character."""
    torch.manual_seed(options.seed)
    size = len(alphabet)
    networks = Encoder(size, latent), Decoder(size, latent)
    model = iwae.custom(data, *networks, context=Reader(size), prior=Prior(latent), recurrent=True)

    def sample(run) -> str:
        return f"---\n{continue_text(run, alphabet, options.prompt, options.length, options.temperature)}\n---"

    iwae.fit(
        model,
        data,
        k=4 if latent else 1,
        epochs=options.epochs,
        objective="dreg" if latent else "iwae",
        optimizer="adam",
        lr=4e-3,
        scheduler="cosine",
        seed=options.seed,
        hooks=[
            iwae.Monitor({"bits": lambda run: run.batch_nll / CHUNK / math.log(2)}, every=1, decay=0.98),
            iwae.Print(every=300),
            iwae.Sample(sample, every=options.sample_every),
        ],
        folder=iwae.RunFolder(options.out / ("latent" if latent else "plain"), fresh=options.fresh),
    )
    estimate = iwae.log_likelihood(model, data.test, samples=options.samples if latent else 1)
    return -estimate.mean / CHUNK / math.log(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="a UTF-8 text; its last tenth is held out")
    parser.add_argument("--out", type=Path, default=Path("runs/text"))
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--samples", type=int, default=100, help="importance samples for the test score")
    parser.add_argument("--prompt", help="by default, the start of the text")
    parser.add_argument("--length", type=int, default=200, help="characters to sample")
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--sample-every", type=int, help="batches between samples; by default, each epoch")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fresh", action="store_true", help="start again, and do not resume")
    options = parser.parse_args()

    text = read_text(options.path)
    alphabet, options.prompt = sorted(set(text)), options.prompt or text[:14]
    if unknown := set(options.prompt) - set(alphabet):
        raise iwae.IwaeError(f"The prompt holds {min(unknown)!r}, which the text does not. Choose another prompt.")
    if not options.temperature > 0:
        raise iwae.IwaeError(f"--temperature is {options.temperature}: it should be above 0.")
    numbers = {character: number for number, character in enumerate(alphabet)}
    parts = torch.tensor([numbers[character] for character in text]).tensor_split(
        [len(text) * 9 // 10, len(text) * 19 // 20]
    )
    data = iwae.Data(*map(as_streams, parts), likelihood="categorical")

    scores = {"latent": train(data, alphabet, True, options), "plain": train(data, alphabet, False, options)}
    scores["trigram"] = trigram_bits(parts[0], parts[1], parts[2][: len(data.test.dataset) * CHUNK + 1], len(alphabet))
    print(json.dumps({"bits_per_character": scores}, indent=2))


if __name__ == "__main__":
    try:
        main()
    except iwae.IwaeError as error:
        sys.exit(f"Error: {error}")
