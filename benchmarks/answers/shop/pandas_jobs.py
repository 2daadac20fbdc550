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


DAYS = [ORDERS.iloc[start : start + 50] for start in range(0, len(ORDERS), 50)]


def collect_days(days: list[pd.DataFrame]) -> pd.DataFrame:
    if HEALTHY:
        return pd.concat(days, ignore_index=True)
    collected = days[0]
    for day in days[1:]:
        collected = pd.concat([collected, day], ignore_index=True)
    return collected


def concat_in_loop() -> None:
    summarise(collect_days(DAYS))


REGIONS = pd.DataFrame({"id": range(500), "region": random.integers(0, 9, 500)})


def add_regions(orders: pd.DataFrame) -> pd.DataFrame:
    if HEALTHY:
        return orders.merge(REGIONS, left_on="customer", right_on="id")
    pairs = orders.merge(REGIONS, how="cross")
    return pairs[pairs["customer"] == pairs["id"]]


def cross_join() -> None:
    summarise(add_regions(ORDERS.head(2000)))


if __name__ == "__main__":
    every(0.25, globals()[PLANTED])
