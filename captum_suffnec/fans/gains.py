"""Each feature's gain: what it adds to the margin by which a set passes the test.

PNS counts samples, so it moves in steps. The margin behind it moves smoothly, and so do its means.
"""

import torch
from torch import Tensor

from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import Objective
from captum_suffnec.core.sides import BOTH, side_masks
from captum_suffnec.fans.grading import over_cut
from captum_suffnec.fans.score_game import ScoreGame, scores_of
from captum_suffnec.solvers.discrete.swap import MOST_FEATURES
from captum_suffnec.solvers.gradient.probe import Gradients, group_places, probe_gradients
from captum_suffnec.solvers.gradient.smoothing import blurred, extents_of

_EVEN_STEPS, _FOCUSED_STEPS, _SAMPLES_PER_STEP = 8, 4, 4
_FOCUS, _SHARPNESS = 0.7, 4.0  # the leading features' share in a focused mask, and their edge
# Gaussian widths, per width of a set in one piece: of the gains, and of a compact set's density.
_BLUR, _DENSITY_BLUR = 0.13, 0.25
_COHESION, _COHESION_STEPS = 2.0, 2
_CERTAIN = 1e-7


def estimate_gains(objective: Objective, use_gradients: bool) -> Tensor:
    """Return ``(E, F)`` gains: by slopes where there are any, or else feature by feature.

    An example's gains are all 0 if the one is impossible, and the other would cost too much.
    """
    examples = objective.goal.examples
    gains = torch.zeros_like(objective.allowed, dtype=torch.float32)
    if use_gradients:
        probed = probe_gradients(objective.game.plain, examples, tuned=True)
        for path, places in group_places(map(_exact_path, probed), examples).items():
            if path is not None:
                gains[places] = _in_groups(objective[places], path)
    for place in (~gains.any(1) & (objective.allowed.sum(1) <= MOST_FEATURES)).nonzero():
        gains[place] = _alone(objective[place])
    return _rounded_off(objective, gains) if objective.compact else gains


def _exact_path(gradients: Gradients) -> FastPath | None:
    """The rounding of bfloat16 would show in the values."""
    path = gradients.path
    return path and FastPath(channels_last=path.channels_last, cudnn=path.cudnn)


def _alone(objective: Objective) -> Tensor:
    """``(1, F)``: how far the margin of each feature on its own exceeds that of the empty set."""
    scores, examples, allowed = scores_of(objective), objective.goal.examples, objective.allowed
    part = scores.at_input if scores.frugal else scores.nearest
    features = torch.arange(allowed.shape[1], device=allowed.device)
    sets = torch.cat([features[:1] - 1, features[allowed[0]]]).view(1, -1, 1) == features
    outputs = part.game.samples(side_masks(sets, BOTH), examples)
    outputs = outputs.logit(_CERTAIN) if _in_log_odds(scores) else outputs
    margins = _margins(scores, part.outputs[examples], outputs, examples).float()
    return (
        torch.zeros_like(allowed)
        .to(margins)
        .masked_scatter(allowed, margins[:, 1:] - margins[:, :1])
    )


def _in_groups(objective: Objective, path: FastPath) -> Tensor:
    model = objective.game.model

    def run() -> Tensor:
        step = max(1, model.rows_per_pass // (2 * _samples_per_step(scores_of(objective))))
        groups = (objective[start : start + step] for start in range(0, len(objective), step))
        return torch.cat([_by_slopes(group, path) for group in groups])

    return model.within_memory(run)


def _samples_per_step(scores: ScoreGame) -> int:
    return 1 if scores.frugal else _SAMPLES_PER_STEP


def _by_slopes(objective: Objective, path: FastPath) -> Tensor:
    """Sum the slopes at masks that treat all features alike, then at some that favour the leaders.

    A fixed sequence of masks, unlike a descent, takes nearby inputs to nearby results.
    """
    allowed = objective.allowed
    slopes = torch.zeros_like(allowed, dtype=torch.float32)
    for step in range(_EVEN_STEPS):  # the rest's side covers the levels above a half
        slopes += _slopes(objective, allowed * (step + 0.5) / (2 * _EVEN_STEPS), step, path)
    leaders = _membership(objective, _smoothed(objective, slopes))
    for step in range(_FOCUSED_STEPS):
        mask = allowed * (_FOCUS * leaders + (1 - _FOCUS) * (step + 0.5) / _FOCUSED_STEPS)
        slopes += _slopes(objective, mask, _EVEN_STEPS + step, path)
    return _smoothed(objective, slopes)


def _slopes(objective: Objective, mask: Tensor, step: int, path: FastPath) -> Tensor:
    """``(E, F)`` gradients of the margin at soft sets, on the samples whose turn it is."""
    scores, examples = scores_of(objective), objective.goal.examples
    part = scores.nearest
    count = _samples_per_step(scores)
    draws = (torch.arange(count, device=examples.device) + step * count) % part.slots.shape[1]
    with path.searching():
        mask = mask.float().unsqueeze(1).requires_grad_()
        sides = side_masks(mask, BOTH)
        outputs = part.game.relaxed(sides, examples, draws, path, _in_log_odds(scores))
        margins = _margins(scores, part.outputs[examples][:, draws], outputs, examples)
        (slopes,) = torch.autograd.grad(margins.sum(), mask)
    return slopes.squeeze(1).nan_to_num(0, 0, 0) * objective.allowed


def _in_log_odds(scores: ScoreGame) -> bool:
    return scores.plain.is_probability and scores.signed


def _margins(scores: ScoreGame, whole: Tensor, outputs: Tensor, examples: Tensor) -> Tensor:
    """``(E, M)`` mean margins, from ``(E, n, K)`` samples and ``(E, 2 M, n, K)`` perturbed ones.

    A single output counts with its sign, so that a move away from f_empty is a loss.
    """
    kept, removed = outputs.unflatten(1, (-1, 2)).unbind(2)
    if scores.signed:
        return (kept - removed).mean((2, 3)) * scores.direction[examples]
    distance, whole = scores.plain.distance, whole.unsqueeze(1)
    return (distance(whole, removed) - distance(whole, kept)).mean(2)


def _membership(objective: Objective, gains: Tensor) -> Tensor:
    return (_SHARPNESS * (over_cut(gains, objective.max_size) - 1)).sigmoid()


def _smoothed(objective: Objective, gains: Tensor) -> Tensor:
    """A network's slopes change from pixel to pixel. What it never reads keeps its 0."""
    return _blurred(objective, gains, _BLUR) * (gains != 0)


def _rounded_off(objective: Objective, gains: Tensor) -> Tensor:
    """Favour features among many leaders, so that specks drop out and gaps close."""
    own = field = over_cut(gains, objective.max_size)
    for _ in range(_COHESION_STEPS):
        density = _blurred(objective, _membership(objective, field), _DENSITY_BLUR)
        field = own + _COHESION * density * (gains != 0)
    return field


def _blurred(objective: Objective, values: Tensor, width: float) -> Tensor:
    whole = extents_of(torch.ones_like(objective.allowed), objective.game)
    extents = whole * (objective.max_size / objective.allowed.sum(1))
    return blurred(values, objective.game, extents, width)
