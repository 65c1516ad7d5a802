"""Is a set evidence, or an artefact of masking?"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from typing_extensions import Unpack

from captum_suffnec.core.arguments import TensorOrTuple, Tensors, format_inputs
from captum_suffnec.core.checks import all_pass, make_checks, measure_checks
from captum_suffnec.core.explanation import text_table
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.goals.question import Question
from captum_suffnec.core.measurement import measure
from captum_suffnec.core.ranking import rank_features
from captum_suffnec.core.removal import Removal, format_fills
from captum_suffnec.core.selection import open_sets
from captum_suffnec.core.sides import KEPT, REMOVED, check_alpha
from captum_suffnec.interface.keywords import GoalKeywords, SetKeywords
from captum_suffnec.interface.signatures import public
from captum_suffnec.references import Blur, Marginal

_CONTROLS = 4
_SHIFT_PER_LENGTH = 1 / 75  # 3 pixels of 224
_WEAK = "anything: it keeps most of the prediction, so pass other_reference"
_READING = {
    "set": "",
    "random": "far higher",
    "shifted": "about the same",
    "other reference": "about the same",
    "other inputs": "far higher",
}


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """Each test's ``(B,)`` gaps. A test that does not apply is left out.

    - ``"set"``: the set itself.
    - ``"random"``: the mean over sets of its size: its own shape moved far away along
      ``smooth_dims``, or else random features.
    - ``"shifted"``: the set moved by 1/75 of each smooth dimension, and at least 1.
    - ``"other reference"``: the set under another way of removing.
    - ``"other inputs"``: its shape kept from another input, against this example's own
      prediction and target. Sufficiency only.

    Attributes:
        sufficiency: The sufficiency gaps, by test.
        necessity: The necessity gaps, by test.
        weak_reference: The other reference leaves under half as much to explain, as a blur may
            for a series, so that its test says little.
        checks: As ``Explanation.checks``, for the side that ``robust`` was judged on.
        robust: ``(B,)``; whether every fair check passes, as ``Explanation.robust``.
    """

    sufficiency: dict[str, Tensor]
    necessity: dict[str, Tensor]
    weak_reference: bool
    checks: dict[str, Tensor]
    robust: Tensor

    def __repr__(self) -> str:
        def mean(gaps: dict[str, Tensor], test: str) -> str:
            return f"{gaps[test].mean():.3g}" if test in gaps else "-"

        readings = _READING | ({"other reference": _WEAK} if self.weak_reference else {})
        table = text_table(
            [
                {
                    "test": test,
                    "sufficiency gap": mean(self.sufficiency, test),
                    "necessity gap": mean(self.necessity, test),
                    "for evidence, expect": readings[test],
                }
                for test in self.sufficiency
            ]
        )
        verdict = f"\nrobust: {int(self.robust.sum())} of {len(self.robust)} examples"
        return table + verdict * bool(self.checks)


class AuditKeywords(SetKeywords, GoalKeywords, total=False):
    """A set, and what it claims to do."""


@public()
def audit(
    forward_func: Callable[..., Any],
    inputs: TensorOrTuple,
    attributions: TensorOrTuple,
    *,
    alpha: float | None = None,
    other_reference: Any = None,
    other_inputs: TensorOrTuple | None = None,
    **options: Unpack[AuditKeywords],
) -> Audit:
    """Measure a set beside controls that an artefact of masking would fail.

    Args:
        attributions: A bool set of whole features, or scores to cut.
        alpha: What the set claims to be, for ``robust``: 1 for sufficient, 0 for necessary,
            and between them for both. Default: whichever of the two it comes nearer to.
        goal: What the set claims to do, for ``robust``. The gaps are those of a match.
        other_reference: Default: zeros if a ``reference`` was given; else a blur if there
            are ``smooth_dims``; else the batch's own rows, if it has several.
        other_inputs: A batch shaped like ``inputs``, best of other classes. Default: the
            next example in the batch with another target, or else simply the next.

    Returns:
        The gaps of the set and of each control. Printing it shows how to read them.
    """
    question, problem = Question.split(options)
    with open_sets(forward_func, inputs, attributions, False, **problem) as (game, sets):
        everyone, generator = game.everyone, game.generator("solver")
        gaps = {"set": _gaps(game, sets)}
        fine, masks = game.elementwise(), game.features.to_inputs(sets)
        controls = [_control(game, fine, sets, generator) for _ in range(_CONTROLS)]
        gaps["random"] = torch.stack(controls).mean(0)
        if any(game.features.smooth_dims):
            nudged = _moved(fine, masks, lambda n: max(1, round(n * _SHIFT_PER_LENGTH)))
            gaps["shifted"] = _gaps(fine, nudged > 0)
        refilled = _refilled(game, other_reference, options.get("reference") is not None)
        weak = refilled is not None and bool(refilled.scale.mean() < game.scale.mean() / 2)
        if refilled is not None:
            gaps["other reference"] = _gaps(refilled, sets)
        if other_inputs is not None or len(everyone) > 1:
            gaps["other inputs"] = _transferred(game, sets, other_inputs)
        checks = _checks(question.goal_on(question.with_decision(game)), sets, alpha)
    return Audit(
        {test: values[:, KEPT] for test, values in gaps.items()},
        {test: values[:, REMOVED] for test, values in gaps.items() if test != "other inputs"},
        weak,
        checks,
        all_pass(checks, everyone),
    )


def _checks(goal: Goal, sets: Tensor, alpha: float | None) -> dict[str, Tensor]:
    checks = make_checks(goal)
    if alpha is not None or not checks:
        return measure_checks(checks, replace(goal, alpha=check_alpha(alpha or 0)), sets)
    shares = torch.stack([check.side_shares(goal, sets.unsqueeze(1))[:, 0] for check in checks])
    side = shares.nan_to_num().amax(0).argmin(1)
    return {check.name: own[goal.examples, side] for check, own in zip(checks, shares, strict=True)}


def _gaps(game: Game, sets: Tensor) -> Tensor:
    return measure(Goal(game, game.everyone), sets).gaps


def _moved(fine: Game, masks: Tensors, offset: Callable[[int], int]) -> Tensor:
    """Roll element masks along their smooth dimensions, to ``(B, elements)`` of 0 and 1."""
    rolled = tuple(
        mask.roll([offset(mask.shape[dim]) for dim in dims], dims) if dims else mask
        for mask, dims in zip(masks, fine.features.smooth_dims, strict=True)
    )
    return fine.features.mean(rolled)


def _control(game: Game, fine: Game, sets: Tensor, generator: torch.Generator) -> Tensor:
    def far(length: int) -> int:
        return round(length * (0.25 + 0.5 * float(torch.rand((), generator=generator))))

    moved = fine.features.to_inputs(_moved(fine, game.features.to_inputs(sets), far))
    # Without smooth dimensions nothing moves, so chance alone ranks those features.
    smooth = game.features.smooth_dims
    scores = game.features.mean(
        tuple(m * bool(dims) for m, dims in zip(moved, smooth, strict=True))
    )
    ranks = rank_features(scores, game.features.available, generator)
    return _gaps(game, ranks < sets.sum(1, keepdim=True))


def _refilled(game: Game, reference: Any, has_reference: bool) -> Game | None:
    inputs, smooth = game.inputs, game.features.smooth_dims
    if reference is None and not has_reference:
        blurred = [bool(d) and x.is_floating_point() for x, d in zip(inputs, smooth, strict=True)]
        if len(game.everyone) == 1 and not all(blurred):
            return None
        reference = tuple(
            Blur() if b else Marginal(x) for x, b in zip(inputs, blurred, strict=True)
        )
    fills = format_fills(None, reference, inputs, smooth)
    fixed = (removal.fixed for removal in game.removals)
    return replace(game, removals=tuple(map(Removal, inputs, fills, fixed)))


def _transferred(game: Game, sets: Tensor, others: TensorOrTuple | None) -> Tensor:
    own, donors = game.inputs, _donors(game)
    rows = tuple(x[donors] for x in own) if others is None else format_inputs(others)
    if [x.shape for x in rows] != [x.shape for x in own]:
        raise ValueError("other_inputs must have the shape of inputs, or of the layer's output.")
    kept = game.with_inputs(rows).predict(sets.unsqueeze(1), game.everyone)
    return game.distance(game.prediction.unsqueeze(1), kept)


def _donors(game: Game) -> Tensor:
    everyone = game.everyone
    donors, settled = everyone.roll(-1), torch.zeros_like(everyone, dtype=torch.bool)
    for step in range(1, min(len(everyone), 64)):
        fresh = game.readout.differs(everyone, everyone.roll(-step)) & ~settled
        donors, settled = everyone.roll(-step).where(fresh, donors), settled | fresh
    return donors
