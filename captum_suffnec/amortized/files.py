"""The stored forms of a fitted network and of a run in progress."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from captum_suffnec.amortized.removal import FittedRemoval
from captum_suffnec.core.storage import Format, load_fields, save_fields
from captum_suffnec.runs.identity import Identity

_NETWORK = Format(2, "AmortizedMask.save")
_CHECKPOINT = Format(2, "AmortizedMask.fit")
Weights = dict[str, Tensor]


@dataclass
class Progress:
    """How far a run has come, and its best weights so far."""

    history: list[dict[str, float]] = field(default_factory=list)
    best: Weights = field(default_factory=dict)

    @property
    def step(self) -> int:
        return int(self.history[-1]["step"]) if self.history else 0

    def record(self, step: int, gap: float, network: nn.Module) -> None:
        if all(gap <= entry["validation_gap"] for entry in self.history):
            self.best = {name: value.clone() for name, value in network.state_dict().items()}
        self.history.append({"step": step, "validation_gap": gap})


@dataclass(frozen=True)
class Checkpoint:
    """A stored run, and the share by which rounding may move its numbers."""

    values: dict[str, Any]
    slack: float

    def restore(self, network: nn.Module, optimiser: Optimizer) -> Progress:
        network.load_state_dict(_under("weights", self.values))
        state = optimiser.state_dict()
        for name, value in _under("optimiser", self.values).items():
            index, part = name.split("/")
            state["state"].setdefault(int(index), {})[part] = value
        optimiser.load_state_dict(state)
        return Progress(self.values["history"], _under("best", self.values))


@dataclass(frozen=True)
class CheckpointFile:
    """Where the run of this identity is kept."""

    path: Path
    identity: Identity
    robust: bool

    def save(self, progress: Progress, network: nn.Module, optimiser: Optimizer) -> None:
        values: dict[str, Any] = asdict(self.identity) | {"history": progress.history}
        values |= _prefixed("weights", network.state_dict()) | _prefixed("best", progress.best)
        for index, moments in optimiser.state_dict()["state"].items():
            values |= _prefixed(f"optimiser/{index}", moments)
        save_fields(self.path, _CHECKPOINT, "checkpoint", values)

    def load(self) -> Checkpoint | None:
        """Return the run that the file holds, if it exists. Refuse any run but this one."""
        if self.path.is_dir():
            example = self.path / "fit.npz"
            raise ValueError(f"checkpoint must be a file, such as {example}, not a folder.")
        if not self.path.exists():
            return None
        _, values = load_fields(self.path, _CHECKPOINT, ["checkpoint"])
        # Format 1 holds the digests alone, under another name.
        if self.robust and "identity" in values:
            raise ValueError(
                f"checkpoint {self.path} is from a run without the checks. Pass robust=False to "
                "resume it, or pass another path."
            )
        stored = Identity.read({"fingerprints": values.get("identity")} | values)
        if differing := self.identity.differences(stored, "model outputs"):
            raise self.refusal(" and ".join(differing))
        return Checkpoint(values, max(self.identity.slack, stored.slack))

    def refusal(self, part: str) -> ValueError:
        return ValueError(
            f"checkpoint {self.path} is from a run with other {part}. "
            "Repeat that run's call to resume it, or pass another path."
        )


def save_network(
    path: Path, settings: dict[str, Any], network: nn.Module, removal: FittedRemoval
) -> None:
    values = {"settings": settings | {"fitted_with": removal.names}}
    values |= _prefixed("weights", network.state_dict()) | _prefixed("removal", removal.to_fields())
    save_fields(path, _NETWORK, "AmortizedMask", values)


def load_network(path: Path) -> tuple[dict[str, Any], Weights, FittedRemoval]:
    _, values = load_fields(path, _NETWORK, ["AmortizedMask"])
    settings = values["settings"]
    # Format 1 has the names and no values, so each call must pass those.
    removal = FittedRemoval.from_fields(settings["fitted_with"], _under("removal", values))
    return settings, _under("weights", values), removal


def _prefixed(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}


def _under(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    pairs = ((name.partition("/"), value) for name, value in values.items())
    return {rest: value for (first, _, rest), value in pairs if first == prefix}
