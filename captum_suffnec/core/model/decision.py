"""What the model decides: its largest output, or the side of a boundary that one output is on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from captum_suffnec.core.model.readout import Readout

ClassNames = Sequence[str] | Mapping[int, str]


class Decision(NamedTuple):
    """The ``(B,)`` classes of the inputs, and how many there are to choose from."""

    classes: Tensor
    n_classes: int
    is_configured: bool = True  # whether they are the classes that a model's config names


def decide(output: Tensor, readout: Readout, examples: Tensor) -> Decision | None:
    """Read the model's own output, before any activation could round two classes together."""
    if readout.boundary is not None:
        return Decision((readout(output, examples).flatten() > readout.boundary).long(), 2)
    if output.dim() == 2 and output.shape[1] > 1:
        return Decision(output.argmax(1), output.shape[1])
    if readout.is_probability and output[0].numel() == 1:
        return Decision((output.flatten() > 0).long(), 2)
    return None


def join_decisions(parts: Sequence[Decision | None]) -> Decision | None:
    known = [part for part in parts if part is not None]
    return known[0]._replace(classes=torch.cat([part.classes for part in known])) if known else None


class DecidingReadout(Readout):
    """Appends each row's class to its flattened prediction, so that one pass gives both."""

    _plain: Readout

    def __init__(self, readout: Readout) -> None:
        vars(self).update(vars(readout), _plain=readout)

    def __call__(self, output: Tensor, examples: Tensor, log_odds: bool = False) -> Tensor:
        decision = decide(output, self._plain, examples)
        values = self._plain(output, examples, log_odds)
        assert decision is not None
        return torch.cat([values.reshape(len(values), -1), decision.classes[:, None].float()], 1)


def commonest(classes: Tensor) -> Tensor:
    """The most frequent class along the last axis; of several, the lowest."""
    return classes.cpu().long().mode().values.to(classes.device)  # Apple's MPS has no mode


def format_class_names(given: Any) -> dict[int, str]:
    """Read a list of names, or a mapping from class index to name."""
    if isinstance(given, Mapping) and all(str(index).isdigit() for index in given):
        return {int(index): str(name) for index, name in given.items()}
    if isinstance(given, str | Mapping | set) or not isinstance(given, Iterable):
        raise TypeError(
            f"class_names must be a list of names, or a dict from index to name, got {given!r:.60}."
        )
    return dict(enumerate(map(str, given)))


def read_class_names(
    decision: Decision | None, modules: Iterable[nn.Module], given: ClassNames | None
) -> dict[int, str] | None:
    """Return the user's names, or else those that the modules which ran know."""
    if given is None:
        if decision is None or not decision.is_configured:
            return None
        return _configured_names(modules, decision.n_classes)
    if decision is None:
        raise ValueError(
            "class_names needs a classifier: a (batch, classes) output, or one logit with "
            "activation='sigmoid'. Leave it out for this model."
        )
    names, count = format_class_names(given), decision.n_classes
    if max(names, default=0) >= count or not (len(names) == count or isinstance(given, Mapping)):
        raise ValueError(
            f"class_names must list {count} names, one per class, or map indices below {count} "
            f"to names; got {given!r:.60}."
        )
    return names


def _configured_names(modules: Iterable[nn.Module], n_classes: int) -> dict[int, str] | None:
    """The ``id2label`` of the last of these modules whose Hugging Face config names each class."""
    for module in reversed(list(modules)):
        labels = getattr(getattr(module, "config", None), "id2label", None)
        if isinstance(labels, Mapping) and len(labels) == n_classes:
            names = format_class_names(labels)
            if any(name != f"LABEL_{index}" for index, name in names.items()):  # the placeholders
                return names
    return None
