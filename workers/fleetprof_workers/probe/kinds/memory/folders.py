"""Where the prepared builds of memray are kept."""

from pathlib import Path

from platformdirs import user_data_path

from fleetprof.client.config import data_dir


def default_memray_dir() -> Path:
    return data_dir() / "memray"


def user_memray_dir() -> Path:
    """The default without FLEETPROF_DATA_DIR."""
    return user_data_path("fleetprof") / "memray"
