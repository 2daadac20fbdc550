# mypy: ignore-errors
"""Batch jobs on pandas."""

import numpy as np
import pandas as pd
from shop import HEALTHY, PLANTED, every

random = np.random.default_rng(1)
ORDERS = pd.DataFrame(
    {
        "customer": random.integers(0, 500, 20_000),
        "price": random.random(20_000),
        "count": random.integers(1, 9, 20_000),
    }
)


def rowwise(orders: pd.DataFrame) -> pd.Series:
    if HEALTHY:
        return orders["price"] * orders["count"]
    return orders.apply(lambda row: row["price"] * row["count"], axis=1)


def summarise(orders: pd.DataFrame) -> pd.DataFrame:
    return orders.groupby("customer").agg(["mean", "sum"])


def apply_by_row() -> None:
    summarise(ORDERS.assign(total=rowwise(ORDERS)))


if __name__ == "__main__":
    every(0.25, globals()[PLANTED])
