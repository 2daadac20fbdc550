"""The targets of native.py. Arguments: a name, and the file that gets the time at which each round ends."""

import importlib
import sys
import time
from collections.abc import Callable
from typing import Any


def _round_of(name: str) -> Callable[[], object]:
    load: Callable[[str], Any] = importlib.import_module
    random = load("numpy.random").default_rng(1)
    if name == "numpy":
        matrix, linalg = random.random((300, 300)), load("numpy.linalg")
        return lambda: linalg.svd(matrix)
    if name == "scikit-learn":
        table, trees = random.random((20_000, 20)), load("sklearn.ensemble").HistGradientBoostingRegressor
        return lambda: trees(max_iter=5).fit(table, table[:, 0])
    if name == "polars":
        column = load("polars").Series([f"{number}@shop.test" for number in range(50_000)])
        return lambda: column.str.replace_all(r"(\w+)@(\w+)", "$2 $1")
    torch = load("torch")
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.GELU(), torch.nn.Conv2d(16, 16, 3))
    if name == "rank":
        torch.distributed.init_process_group(
            "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
        )
        model = torch.nn.parallel.DistributedDataParallel(model)
        torch.set_num_threads(1)
    batch = torch.randn(4, 3, 48, 48)
    return lambda: model(batch).sum().backward()


def main(name: str, log: str) -> None:
    one_round = _round_of(name)
    with open(log, "a", buffering=1) as file:
        while True:
            one_round()
            print(time.monotonic(), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
