"""Feature attribution with necessity and sufficiency (FANS)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from captum_suffnec.attr.base import SetAttribution, warn_about
from captum_suffnec.attr.results import read_names, to_explanation
from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.objective import DEFAULT_SIZE, Constraint
from captum_suffnec.core.problem import open_game
from captum_suffnec.core.selection import open_sets
from captum_suffnec.fans.dual_stage import DualStageTest, take_pool_options
from captum_suffnec.fans.gains import mean_gains
from captum_suffnec.fans.score import FANSScore
from captum_suffnec.fans.score_game import ScoreGame
from captum_suffnec.solvers import Gumbel, Solver
from captum_suffnec.solvers.auto import read_solver
from captum_suffnec.solvers.pipeline import report, run_solvers
from captum_suffnec.validation import check_count

# The stand-in has no exact value to land on, so it needs fewer steps than a mask.
_GUMBEL = Gumbel(steps=50)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FANSExplanation(Explanation, FANSScore):
    """The set of highest PNS: an :class:`Explanation` and a :class:`FANSScore` in one."""

    def _cells(self, i: int) -> dict[str, str]:
        cells = super()._cells(i)
        return {"example": cells["example"], "size": cells["size"], **self._test_cells(i), **cells}


class FANSAttribution(SetAttribution):
    """Finds the set whose perturbation most probably is a necessary and sufficient cause.

    The test runs on a pool of samples around the input. The constructor's arguments are
    those of ``SufficientMask``. All methods take these keywords for the pool:

    - ``samples``: ``(n, ...)`` rows, or ``(B, n, ...)`` for a pool per example. The input is
      added unless it is among them. Default: ``n_samples=32`` noisy copies of the input.
    - ``noise``: of those copies, relative to the input's distance from the baseline (0.2).
      For integer and binary inputs, the chance of a swap to the baseline (0.05).
    - ``radius``: b, for both sides. Default: chosen from Scott's rule upward.
    - ``threshold``: c. Default: chosen from the level of faint noise upward.
    - ``resample_size``: evaluate only this many samples per neighbourhood; 10 or more.

    With under 10 neighbours on a side, the status is ``"sparse"`` and the scores are NaN.

    Example:
        >>> result = FANSAttribution(model, activation="softmax").explain(x, target=3)
        >>> result.mask, result.pns
    """

    def explain(
        self,
        inputs: TensorOrTuple,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        *,
        size: int | float | None = DEFAULT_SIZE,
        solver: str | Solver = "auto",
        show_progress: bool = False,
        feature_names: Sequence[str] | None = None,
        **options: Any,
    ) -> FANSExplanation:
        """Find the set of highest PNS within ``size``, and test it on other samples.

        The arguments are those of ``UnifiedMask.explain`` and the pool's. There is no
        tolerance, because the full set scores 1 for free.
        """
        if "atol" in options or "rtol" in options:
            raise ValueError("FANS takes a size, not atol or rtol: the full set always scores 1.")
        constraint, chosen = Constraint(DEFAULT_SIZE if size is None else size), read_solver(solver)
        chosen = _GUMBEL if solver == "gumbel" else chosen
        pool = take_pool_options(options)
        options |= {"baselines": baselines, "target": target, "feature_mask": feature_mask}
        options |= {"additional_forward_args": additional_forward_args, **self._model_options}
        with open_game(self.forward_func, inputs, **options) as game:
            names, test = read_names(game, feature_names), DualStageTest(game, **pool)
            scores = ScoreGame.of(test)
            objective = constraint.objective(scores, 1.0, game.features.available)
            searched = game.everyone[~scores.trivial & (objective.size > 0)]
            progress = "FANS" if show_progress else None
            (solution,), solvers = run_solvers(
                scores, [objective], searched, chosen, progress, _GUMBEL
            )
            verdict = test.score(solution.sets)
            both_sides = constraint.objective(game, 0.5, game.features.available)
            outcome = report(game, both_sides, solution, solvers, scores.trivial.tolist(), False)
            result = to_explanation(game, outcome, self._gives_tuples(inputs), names)
        pairs = zip(result.status, verdict.status, strict=True)
        status = [tested if own == "found" else own for own, tested in pairs]
        return FANSExplanation(**vars(verdict) | vars(replace(result, status=status)))

    def score(self, inputs: TensorOrTuple, subset: TensorOrTuple, **options: Any) -> FANSScore:
        """Run the dual-stage test on a given set.

        Args:
            inputs: A tensor or a tuple of tensors, batch first.
            subset: Bool tensors that broadcast to the inputs.
            **options: The pool's keywords, and those that describe the problem
                (``baselines``, ``target``, ``fixed``, ...). With both ``radius`` and
                ``threshold``, nothing is chosen and all of ``samples`` is reported on.
        """
        parts = subset if isinstance(subset, tuple) else (subset,)
        if any(str(getattr(part, "dtype", "")) not in ("torch.bool", "bool") for part in parts):
            raise TypeError("subset must be a bool tensor, such as attributions > 0.5.")
        pool = take_pool_options(options)
        options |= self._model_options
        with open_sets(self.forward_func, inputs, subset, **options) as (game, sets):
            verdict = DualStageTest(game, **pool).score(sets)
        warn_about(verdict.status, stacklevel=2)
        return verdict

    def feature_scores(
        self, inputs: TensorOrTuple, *, n_sets: int = 256, **options: Any
    ) -> TensorOrTuple:
        """Return each feature's mean gain in PNS on joining a set, shaped like the inputs.

        A feature that works against the prediction scores below 0.

        Args:
            inputs: Tables, or other inputs with up to 256 features.
            n_sets: The sets to sample. All are used if that costs no more.
            **options: As for :meth:`score`.
        """
        check_count(n_sets, "n_sets")
        pool = take_pool_options(options)
        with open_game(self.forward_func, inputs, **self._model_options, **options) as game:
            gains = mean_gains(DualStageTest(game, **pool), n_sets)
            parts = game.features.to_inputs(gains)
        sparse = torch.isnan(gains).any(1).tolist()
        warn_about(["sparse" if flag else "found" for flag in sparse], stacklevel=2)
        return parts if self._gives_tuples(inputs) else parts[0]
