"""How a result is narrowed."""

from dataclasses import dataclass, field

from fleetprof.model.next_step import Option


@dataclass(frozen=True)
class ResultView:
    """How a result is narrowed, and what is shown of it."""

    focus: str | None = None
    request: str | None = None
    thread: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    fold_idle: bool = False
    lines: str | None = None
    app: list[str] = field(default_factory=list)
    process: str | None = None
    between: str | None = None

    @property
    def options(self) -> dict[str, Option]:
        """What a suggested command must repeat to show the same samples."""
        given: dict[str, Option | None] = {
            "label": [f"{key}={value}" for key, value in self.labels.items()],
            "between": self.between,
            "process": self.process,
            "thread": self.thread,
            "request": self.request,
            "focus": self.focus,
            "fold_idle": self.fold_idle,
            "app": self.app,
        }
        return {name: value for name, value in given.items() if value}
