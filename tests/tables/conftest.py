import numpy as np
import pandas as pd
import pytest

import iwae


def orders(rows=400, seed=0):
    """A table with every type, whose columns depend on one another in known ways."""
    rng = np.random.default_rng(seed)
    items, region = rng.poisson(12, rows), rng.choice(["north", "south", "west"], rows)
    placed = pd.Timestamp("2024-01-13") + pd.to_timedelta(rng.integers(0, 90 * 1440, rows), "min")
    return pd.DataFrame(
        {
            "order_id": np.arange(rows) + 5000,
            "items": items,
            "price": (20 * items + rng.normal(30, 4, rows)).round(2),
            "change": rng.normal(size=rows).round(3),
            "region": region,
            "by_sea": region == "west",
            "stars": pd.Categorical(rng.choice(["low", "mid", "high"], rows), ["low", "mid", "high"], ordered=True),
            "placed": placed,
            "sent": placed + pd.to_timedelta(rng.integers(5, 60, rows), "min"),
            "note": [f"note number {row}" for row in range(rows)],
            "shop": "main",
        },
        index=pd.Index(np.arange(rows)[::-1] * 2),
    )


def with_gaps(frame, share=0.15):
    hidden = np.random.default_rng(1).random(frame.shape) < share
    hidden[:, [0, -1]] = False
    return frame.astype({"items": "Int64", "by_sea": "boolean"}).mask(hidden)


@pytest.fixture(scope="session")
def whole():
    return orders()


@pytest.fixture(scope="session")
def gappy(whole):
    return with_gaps(whole)


@pytest.fixture(scope="session")
def fitted(gappy):
    return iwae.TableModel(epochs=90).fit(gappy)
