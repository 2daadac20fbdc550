"""Builds fleetprof-client from a part of the full package's sources."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

_SHARED = ("__init__.py", "__main__.py", "_version.py", "py.typed", "common", "model", "client", "lag")
_STAND_IN = '''"""Stands in for a part of the full package."""

raise ModuleNotFoundError(
    f"{__name__} is not in fleetprof-client, which has only the client and watch_lag. Install the full "
    "package instead: `pip uninstall fleetprof-client`, and then `pip install .` in fleetprof's checkout.",
    name=__name__,
)
'''


def _sources(root: str) -> Path:
    """A source distribution has its own copy."""
    own = Path(root, "fleetprof")
    return own if own.exists() else Path(root).parents[1] / "orchestrator" / "fleetprof"


class Version(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["version"] = runpy.run_path(str(_sources(self.root) / "_version.py"))["__version__"]


class Files(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sources, self._stand_ins = _sources(self.root), tempfile.TemporaryDirectory()
        files = [sources] if sources.parent == Path(self.root) else self._select(sources)
        for path in files:
            inside = "fleetprof" if path == sources else f"fleetprof/{path.name}"
            build_data["force_include"][str(path)] = inside

    def _select(self, sources: Path) -> list[Path]:
        """A package takes precedence over a module, so the stand-ins can't hide a full installation."""
        files = [sources / name for name in _SHARED]
        for package in (path.parent for path in sources.glob("*/__init__.py")):
            if package.name not in _SHARED:
                files.append(stand_in := Path(self._stand_ins.name, f"{package.name}.py"))
                stand_in.write_text(_STAND_IN)
        return files

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._stand_ins.cleanup()
