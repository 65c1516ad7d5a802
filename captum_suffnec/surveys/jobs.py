"""``survey``'s jobs: one batch, explained by one of our classes or by a front end."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.attr.base import SetAttribution
from captum_suffnec.core.arguments import format_inputs
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.goals.question import in_a_longer_run
from captum_suffnec.core.model.finite import numbered
from captum_suffnec.core.problem import open_game
from captum_suffnec.interface.keywords import ProblemKeywords
from captum_suffnec.runs.data import Arguments, Destination
from captum_suffnec.runs.folder import Record
from captum_suffnec.runs.identity import Identity, are_close, fingerprint, weights_of
from captum_suffnec.runs.reader import Batch
from captum_suffnec.runs.targets import are_labels, has_one_output, predicted_classes
from captum_suffnec.surveys.entries import SETS, Part, make_entry

_OF_A_GAME = {"inputs", "feature_names", *ProblemKeywords.__annotations__}
_NUMBERS = ("prediction", "baseline_prediction", "kept_prediction", "removed_prediction")


class _Job:
    """``keywords`` are those that every batch gets."""

    method: Any
    keywords: Arguments

    @property
    def settings(self) -> Record:
        return {"methods": [SETS]}

    def compute(self, batch: Batch, methods: Mapping[str, Record | None]) -> dict[str, Record]:
        with numbered(range(batch.start, batch.start + len(batch))), in_a_longer_run():
            return {SETS: self._entry(batch)}

    def agree(self, stored: Record, fresh: Record, slack: float) -> bool:
        old, new = Part(0, stored), Part(0, fresh)
        return (
            all(old.field(name) == new.field(name) for name in ("alpha", "status"))
            and all(map(torch.equal, old.masks, new.masks))
            and all(are_close(*_both(old, new, name), slack, _unit(new)) for name in _NUMBERS)
        )

    def _entry(self, batch: Batch) -> Record:
        raise NotImplementedError

    @property
    def _parts(self) -> dict[str, Any]:
        """What a resumed run must share. The size of a pass changes no result."""
        keywords = {k: v for k, v in self.keywords.items() if k != "internal_batch_size"}
        return {"settings": keywords, "method": self.method}


def _both(old: Part, new: Part, name: str) -> tuple[list[Any], list[Any]]:
    return old.field(name).tolist(), new.field(name).tolist()


def _unit(part: Part) -> float:
    return float(part.field("prediction").abs().max())


@dataclass
class ClassJob(_Job):
    """Explains tensors. ``tokenizer`` names the ids of a model that is explained at a layer."""

    method: SetAttribution
    keywords: Arguments
    destination: Destination
    tokenizer: Any
    _one_output: bool | None = field(default=None, init=False)

    def identify(self, first: Batch) -> Identity:
        arguments, model = self._prepared(first), self.method.forward_func
        with open_game(model, **self._problem(arguments)) as game:
            return Identity.of(game, {"weights": weights_of(model, game.profile)} | self._parts)

    def _entry(self, batch: Batch) -> Record:
        arguments = self._prepared(batch)
        result, x = self.method.explain(**arguments), format_inputs(arguments["inputs"])[0]
        classes = _classes(None if self._one_output else arguments["target"], result)
        if self.method.layer is None:
            return make_entry(result, classes, x, None)
        assert isinstance(result.mask, Tensor)
        ids = not x.is_floating_point() and x.shape == result.mask.shape[:2]
        return make_entry(result, classes, x, self._tokens(x) if ids else None)

    def _prepared(self, batch: Batch) -> Arguments:
        """Move the batch to the model, and settle which output is explained."""
        arguments = self.keywords | self.destination.move(batch.arguments)
        target, model = arguments.get("target"), self.method.forward_func
        idle = are_labels(target) and (self._follows_the_top or self._has_one_output(arguments))
        target = None if idle or _is_predicted(target) else target
        # Under a softmax that is explain's own default, and a distance compares whole outputs.
        open_ = self.method.activation != "softmax" and self.method.distance is None
        if target is None and open_ and not self._has_one_output(arguments):
            target = predicted_classes(model, self._problem(arguments))
        return arguments | {"target": target}

    @property
    def _follows_the_top(self) -> bool:
        """Whether the sets are about the largest output, whatever the label."""
        sided = self.method.activation == "sigmoid" or "boundary" in self.keywords
        return self.keywords.get("goal") == "decision" and not sided

    def _has_one_output(self, arguments: Arguments) -> bool:
        if self._one_output is None:
            self._one_output = self.method.activation != "softmax" and has_one_output(
                self.method.forward_func, self._problem(arguments)
            )
        return self._one_output

    def _problem(self, arguments: Arguments) -> Arguments:
        problem = {name: one for name, one in arguments.items() if name in _OF_A_GAME}
        return problem | {"activation": self.method.activation, "layer": self.method.layer}

    def _tokens(self, ids: Tensor) -> list[list[str]]:
        distinct, places = np.unique(ids.numpy(force=True), return_inverse=True)
        names = [self._token(one) for one in distinct.tolist()]
        return [[names[place] for place in row] for row in places.reshape(ids.shape).tolist()]

    def _token(self, index: int) -> str:
        if self.tokenizer is None:
            return f"#{index}"
        padding = index == getattr(self.tokenizer, "pad_token_id", None)
        return "" if padding else self.tokenizer.decode([index]).strip()


@dataclass
class FunctionJob(_Job):
    """Explains whatever a front end takes."""

    method: Callable[..., Explanation]
    keywords: Arguments

    def identify(self, first: Batch) -> Identity:
        return Identity({name: fingerprint(part) for name, part in self._parts.items()})

    def _entry(self, batch: Batch) -> Record:
        arguments = self.keywords | batch.arguments
        if _is_predicted(arguments.get("target")):
            del arguments["target"]
        items = arguments.pop("inputs")
        result = self.method(items, **arguments)
        if not isinstance(result, Explanation) or len(result) != len(batch):
            raise TypeError(
                "method must return an Explanation with one example for each that it is given, "
                f"got {type(result).__name__}. Of a class, pass the object itself."
            )
        x = getattr(result, "pixel_values", items if isinstance(items, Tensor) else None)
        classes = _classes(getattr(result, "target", None), result)
        return make_entry(result, classes, x, None)


def _is_predicted(target: Any) -> bool:
    return isinstance(target, str) and target == "predicted"


def _classes(target: Any, result: Explanation) -> Tensor | None:
    """The class that each set is about: the target if that is one, and else the decision."""
    if target is None or isinstance(target, str):
        return result.decision
    entries = target.tolist() if hasattr(target, "tolist") else target
    entries = entries if isinstance(entries, list) else [entries]
    entries = [
        one[0] if isinstance(one, list | tuple) and len(one) == 1 else one for one in entries
    ]
    if not all(np.ndim(one) == 0 and int(one) >= 0 for one in entries):
        return None
    return torch.tensor(list(map(int, entries))).expand(len(result))
