"""How a table model's output is read: the goal, the activation and the classes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.model.decision import ClassNames, format_class_names
from captum_suffnec.core.model.labels import read_classes
from captum_suffnec.core.model.readout import Activation
from captum_suffnec.frontends.tabular.problem import Problem


@dataclass(frozen=True)
class Outputs:
    """The user's keywords with their defaults filled in, and classes as indices.

    Attributes:
        decides: Whether the model makes a decision.
        classes: The label of each decision, if the model has its own.
        contested: Whether some row is known to have a decision other than its rival.
    """

    goal: str
    activation: Activation
    boundary: float | None
    decides: bool
    classes: list[Any] | None
    class_names: dict[int, str] | None
    targets: Tensor | None
    rivals: Tensor | None
    contested: bool

    def keywords(self, places: Tensor) -> dict[str, Any]:
        """For ``UnifiedMask.explain`` on some of the rows."""
        return {
            "goal": self.goal,
            "boundary": self.boundary,
            "class_names": self.class_names if self.boundary is None else None,
            "target": None if self.targets is None else self.targets[places],
            "rival": None if self.rivals is None else self.rivals[places],
        }


def read_outputs(
    problem: Problem,
    goal: str | None,
    activation: Activation,
    boundary: float | None,
    target: Any,
    rival: Any,
    class_names: ClassNames | None,
) -> Outputs:
    scorer, scores = problem.scorer, torch.from_numpy(problem.scores)
    n, classes, width = len(scores), scorer.classes, scores[0].numel()
    if activation == "auto":
        activation = "softmax" if scorer.gives_logits else None
    if activation == "sigmoid" and width > 1 and goal in (None, "decision") and boundary is None:
        boundary = 0.5  # each output is a decision of its own
    decides = scorer.classifies or activation in ("softmax", "sigmoid") or boundary is not None
    names = None if classes is None else format_class_names(classes)
    names = names if class_names is None else format_class_names(class_names)
    own = scores.argmax(1) if decides and width > 1 and boundary is None else None
    if target is None and boundary is not None and scorer.classifies and width == 2:
        targets: Tensor | None = torch.ones(n, dtype=torch.long)
    else:
        targets = own if target is None else _read(target, classes, names, n, "target")
    if boundary is not None and width > 1:
        classes, names = _sides(targets, classes, names, width == 2 and activation != "sigmoid")
    rivals = None if rival is None else _read(rival, classes, names, n, "rival")
    contested = rivals is not None and own is not None and not torch.equal(rivals, own)
    goal = goal or ("decision" if decides else "reach")
    return Outputs(goal, activation, boundary, decides, classes, names, targets, rivals, contested)


def _read(
    given: Any, classes: list[Any] | None, names: dict[int, str] | None, n: int, argument: str
) -> Tensor:
    """A model's own label goes before an index."""
    entries = given.tolist() if hasattr(given, "tolist") else given
    entries = entries if isinstance(entries, list | tuple) else [entries]
    indices = [classes.index(one) if classes and one in classes else one for one in entries]
    return read_classes(indices, names or {}, n, argument)


def _sides(
    targets: Tensor | None, classes: list[Any] | None, names: dict[int, str] | None, binary: bool
) -> tuple[list[Any] | None, dict[int, str] | None]:
    """The labels and the names of the two sides of a boundary on one class's score."""
    if targets is None or names is None or len(targets.unique()) > 1:
        return None, None
    above = int(targets[0])
    name = names.get(above, str(above))
    if not binary:
        return None, {0: f"not {name}", 1: name}
    labels = classes and [classes[1 - above], classes[above]]
    return labels, {0: names.get(1 - above, f"not {name}"), 1: name}
