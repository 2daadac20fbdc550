import pytest

from fleetprof_workers.probe import arch
from support.images import ARM64


@pytest.fixture(autouse=True)
def _the_images_processor(request, monkeypatch):
    if ARM64 in request.node.name:
        monkeypatch.setattr(arch, "MACHINE", arch.ARM64)
