"""Healthy services for the soak. Each uses the locks, pools and queues that the faults misuse."""

import hashlib
import json

ITEMS = [{"id": number, "name": f"item {number}", "price": number * 7 % 50} for number in range(60)]


# A request's own work is spread over these, so that no function is hot.
def cheapest(count: int) -> list[dict[str, object]]:
    return sorted(ITEMS, key=lambda item: str(item["price"]))[:count]


def encode(items: object) -> bytes:
    return json.dumps(items).encode()


def etag(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()
