import time


def wait_for(condition, what, timeout=30.0, pause=0.02):
    """Gives the condition's first true value, or fails the test."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up after {timeout} s waiting for {what}"
        time.sleep(pause)
    return value
