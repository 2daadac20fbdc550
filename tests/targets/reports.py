"""An application whose time goes to many small library functions. Tests copy it to wherever they need it."""

import copy

ROWS = [{"id": number, "tags": [(number, "a"), {"b": [1.0]}]} for number in range(50)]


def serialize(rows):
    return copy.deepcopy(rows)


def middleware(rows):
    return serialize(rows)


def main():
    print("ready", flush=True)
    while True:
        middleware(ROWS)


if __name__ == "__main__":
    main()
