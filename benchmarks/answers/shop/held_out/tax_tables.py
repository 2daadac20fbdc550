# mypy: ignore-errors
"""Fills its table on a thread while it is imported."""

import threading

from shop import HEALTHY

RATES = {}


def fill_rates() -> None:
    from shop.held_out.tax_tables import RATES

    RATES["standard"] = 0.2


loader = threading.Thread(target=fill_rates)
loader.start()
if not HEALTHY:
    loader.join()
