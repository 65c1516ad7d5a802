"""Finding out whether gradients reach the features, and by which fast path."""

from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from captum_suffnec.core.game import Game
from captum_suffnec.core.model.calling import Model
from captum_suffnec.core.model.fast_path import FastPath, candidate_paths

# A fast path may move f(x) by this share of rho(f(x), f_empty).
_DRIFT = 0.05


@dataclass(frozen=True)
class Gradients:
    """The fastest path that works, or else why none does."""

    path: FastPath | None
    obstacle: str = ""
    flat: bool = False  # the gradient exists, but was zero wherever it was tried

    @property
    def informative(self) -> bool:
        return self.path is not None and not self.flat


_PROBED: WeakKeyDictionary[Model, dict[tuple[int, bool], Gradients]] = WeakKeyDictionary()


def probe_gradients(game: Game, example: Tensor, tuned: bool) -> Gradients:
    """Try each candidate path on one example, with a real backward pass, once for a model."""
    known, key = _PROBED.setdefault(game.model, {}), (int(example), tuned)
    if key not in known:
        known[key] = _probe(game, example, tuned)
    return known[key]


def _probe(game: Game, example: Tensor, tuned: bool) -> Gradients:
    for removal in game.removals:
        free = removal.inputs.numel() and (removal.fixed is None or not removal.fixed.all())
        if free and not removal.inputs.is_floating_point():
            return Gradients(None, f"{removal.inputs.dtype} inputs have no gradient")
    obstacle = ""
    for path in candidate_paths(game.profile, example.device, tuned):
        try:
            drift, flat = game.model.within_memory(partial(_try, game, example, path))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the hard passes worked, so this is about gradients
            obstacle = f"{type(error).__name__}: {error}"
            continue
        if not (path.bfloat16 or path.channels_last) or drift <= _DRIFT * game.scale[example]:
            return Gradients(path, flat=flat)
    return Gradients(None, obstacle)


def _try(game: Game, example: Tensor, path: FastPath) -> tuple[Tensor, bool]:
    levels = torch.tensor([1.0, 0.5], dtype=torch.float32, device=example.device)
    keep = levels.view(1, -1, 1).repeat(1, 1, game.features.count).requires_grad_()
    with path.searching():
        values = game.relaxed(keep, example, example.new_zeros(1), path, log_odds=False)[0, :, 0]
        gaps = game.distance(values, game.empty[example])
        if not gaps.requires_grad:
            raise RuntimeError("the model or the distance leaves autograd")
        (gradient,) = torch.autograd.grad(gaps.sum(), keep)
    drift = game.distance(game.prediction[example], values[:1].detach())
    return drift, not gradient.nan_to_num().any()
