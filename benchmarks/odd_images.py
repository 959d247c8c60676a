"""Prints the AUROC with which `iwae.score_images` ranks odd images above the test images of a shipped model's data."""

from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import iwae

ROOT = Path(__file__).resolve().parents[1]
MODELS = {"best_mnist": "mnist", "l1_vae_k1": "mnist", "best_1h_fashion": "fashion_mnist"}


def main() -> None:
    tests = {name: iwae.load_dataset(name).test.values.numpy().reshape(-1, 28, 28) for name in set(MODELS.values())}
    noise = np.random.default_rng(0).integers(0, 256, (1000, 28, 28), dtype=np.uint8)
    print("| Model | Blank | Noise | Inverted | The other set | Its own, over 3 |\n|---|---|---|---|---|---|")
    for name, own in MODELS.items():
        model, (other,) = iwae.load(ROOT / f"models/{name}.safetensors").model, set(tests) - {own}
        usual, cells = iwae.score_images(model, tests[own]), []
        for odd in (np.zeros_like(noise[:1]), noise, 255 - tests[own], tests[other]):
            is_odd = np.arange(len(usual) + len(odd)) >= len(usual)
            cells.append(f"{roc_auc_score(is_odd, np.concatenate([usual, iwae.score_images(model, odd)])):.3f}")
        print(f"| `{name}` | {' | '.join(cells)} | {(usual > 3).float().mean():.1%} |")


if __name__ == "__main__":
    main()
