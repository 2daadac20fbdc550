"""Spends 70% of its time in `seventy` and 30% in `thirty`."""


def seventy():
    for _ in range(70_000):
        pass


def thirty():
    for _ in range(30_000):
        pass


print("ready", flush=True)
while True:
    seventy()
    thirty()
