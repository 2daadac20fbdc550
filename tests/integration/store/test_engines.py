"""The tests of everything that is stored, again on each other engine."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import clean_environment
from support.redis_servers import OTHER_ENGINES, redis_program

INTEGRATION = Path(__file__).parents[1]


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("engine", OTHER_ENGINES)
def test_the_stores_tests_pass(engine):
    redis_program(engine)
    folders = [INTEGRATION / name for name in ("alerts", "api", "faults", "health", "recorders", "rules")]
    argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *folders]
    done = subprocess.run(
        argv, env=clean_environment(TEST_REDIS_ENGINE=engine), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-20_000:]
