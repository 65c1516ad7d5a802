"""Finding out, for each example, whether gradients reach its features, and by which fast path."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.model.calling import Model
from captum_suffnec.core.model.fast_path import FastPath, candidate_paths

K = TypeVar("K", bound=Hashable)
# A fast path may move f(x) by this share of rho(f(x), f_empty).
_DRIFT = 0.05
# How much of every feature is kept, in turn, while an example shows no gradient.
_LEVELS = (0.5, 0.9, 0.75, 0.25, 0.05)


@dataclass(frozen=True)
class Gradients:
    """The fastest path that works, or else why none does."""

    path: FastPath | None
    obstacle: str = ""
    flat: bool = False  # the gradient exists, but was zero or NaN wherever it was tried

    @property
    def informative(self) -> bool:
        return self.path is not None and not self.flat


_PROBED: WeakKeyDictionary[Model, dict[tuple[int, bool], Gradients]] = WeakKeyDictionary()


def probe_gradients(game: Game, examples: Tensor, tuned: bool) -> list[Gradients]:
    """Try the candidate paths with a real backward pass, once for each example of a model."""
    known = _PROBED.setdefault(game.model, {})
    new = [one for one in examples.tolist() if (one, tuned) not in known]
    if new:
        found = _probe(game, examples.new_tensor(new), tuned)
        known.update({(one, tuned): found[one] for one in new})
    return [known[one, tuned] for one in examples.tolist()]


def group_places(keys: Iterable[K], like: Tensor) -> dict[K, Tensor]:
    """The places of each distinct key, on the device of ``like``."""
    groups: dict[K, list[int]] = {}
    for place, key in enumerate(keys):
        groups.setdefault(key, []).append(place)
    return {key: torch.tensor(places, device=like.device) for key, places in groups.items()}


def _probe(game: Game, examples: Tensor, tuned: bool) -> dict[int, Gradients]:
    found: dict[int, Gradients] = {}
    obstacle = _integer_obstacle(game)
    for path in () if obstacle else candidate_paths(game.profile, examples.device, tuned):
        try:
            found |= _on_path(game, examples, path)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the hard passes worked, so this is about gradients
            obstacle = f"{type(error).__name__}: {error}"
        examples = examples.new_tensor([one for one in examples.tolist() if one not in found])
        if not len(examples):
            break
    return found | dict.fromkeys(examples.tolist(), Gradients(None, obstacle))


def _integer_obstacle(game: Game) -> str:
    for removal in game.removals:
        free = removal.inputs.numel() and (removal.fixed is None or not removal.fixed.all())
        if free and not removal.inputs.is_floating_point():
            return f"{removal.inputs.dtype} inputs have no gradient"
    return ""


def _on_path(game: Game, examples: Tensor, path: FastPath) -> dict[int, Gradients]:
    """The findings for those examples whose prediction the path keeps."""

    def run(level: float, own: Tensor) -> Tensor:
        return torch.cat(game.model.in_passes(partial(_try, game, path, level), own))

    drift, steepest = run(1.0, examples).unbind(1)
    if path.bfloat16 or path.channels_last:
        faithful = drift <= _DRIFT * game.scale[examples]
        examples, steepest = examples[faithful], steepest[faithful]
    flat = steepest == 0
    for level in _LEVELS:
        if flat.any():
            flat = flat.masked_scatter(flat, run(level, examples[flat])[:, 1] == 0)
    pairs = zip(examples.tolist(), flat.tolist(), strict=True)
    return {one: Gradients(path, flat=own) for one, own in pairs}


def _try(game: Game, path: FastPath, level: float, examples: Tensor) -> Tensor:
    """``(E, 2)``: how far the output is from f(x), and the steepest finite slope."""
    goal, shape = Goal(game, examples), (len(examples), 1, game.features.count)
    keep = examples.new_full(shape, level, dtype=torch.float32).requires_grad_()
    empty = game.empty[examples]
    with path.searching():
        outputs = game.relaxed(keep, examples, examples.new_zeros(1), path, goal.in_log_odds)
        gaps = game.distance(outputs[:, 0, 0], empty.logit(1e-7) if goal.in_log_odds else empty)
        if not gaps.requires_grad:
            raise RuntimeError("the model or the distance leaves autograd")
        (gradient,) = torch.autograd.grad(gaps.sum(), keep)
    drift = game.distance(game.prediction[examples], goal.mean(outputs.detach())[:, 0, 0])
    return torch.stack([drift, gradient.nan_to_num(0, 0, 0).abs().amax((1, 2)).to(drift)], 1)
