"""How a run is to be opened."""

from dataclasses import dataclass, field
from pathlib import Path

from .._config.secrets import holds_secret, leaves
from .._registry import Choice


@dataclass
class Settings:
    """The arguments of `set_adapter`, checked."""

    log_dir: Path
    exp_name: str
    sub_run: str = ""
    """The folder of this rank inside the run's, with `ranks="all"`."""
    choices: list[Choice] = field(default_factory=list)
    resume: bool = False
    shared: bool = False
    """Whether other writers may use the folder at the same time, as SummaryWriter's do."""
    csv_copy: bool = True
    background: bool = True
    verbose: bool = False
    total_steps: int | None = None
    handle_sigterm: bool = True
    capture: frozenset[str] = frozenset()

    @property
    def secrets(self) -> set[str]:
        """Those among the backends' options."""
        options = leaves([dict(choice.options) for choice in self.choices])
        return {str(value) for key, value in options if holds_secret(key, value)}

    @property
    def folder(self) -> Path:
        """Where the run goes unless another is there."""
        return self.log_dir / self.exp_name / self.sub_run
