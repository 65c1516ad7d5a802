"""Feature attribution with necessity and sufficiency (FANS)."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from typing_extensions import Unpack

from captum_suffnec.attr.base import SetAttribution, logged, warn_about
from captum_suffnec.attr.keywords import NO_TOLERANCE, FANSKeywords, ScoreKeywords
from captum_suffnec.attr.results import read_names, to_explanation
from captum_suffnec.core.arguments import TensorOrTuple, Tensors
from captum_suffnec.core.capping import capped
from captum_suffnec.core.checks import make_checks, read_robust
from captum_suffnec.core.constraints import (
    DEFAULT_SIZE,
    Size,
)
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.objective import make_objective
from captum_suffnec.core.problem import open_game
from captum_suffnec.core.selection import open_sets
from captum_suffnec.fans.dual_stage import DualStageTest, split_pool_options
from captum_suffnec.fans.score import FANSScore
from captum_suffnec.fans.score_game import ScoreGame
from captum_suffnec.fans.search import GUMBEL, find_graded_sets
from captum_suffnec.fans.shapley import shapley_values
from captum_suffnec.interface.signatures import public
from captum_suffnec.solvers.auto import read_solver
from captum_suffnec.solvers.pipeline import report
from captum_suffnec.validation import check_count


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FANSExplanation(Explanation, FANSScore):
    """The set of highest PNS: an :class:`Explanation` and a :class:`FANSScore` in one."""

    def _cells(self, i: int) -> dict[str, str]:
        cells = super()._cells(i)
        return {"example": cells["example"], "size": cells["size"], **self._test_cells(i), **cells}


@public()
class FANSAttribution(SetAttribution):
    """Finds the set whose perturbation most probably is a necessary and sufficient cause.

    The test runs on a pool of samples around the input, and takes no sampled reference.
    With under 10 neighbours on a side, the status is ``"sparse"`` and the scores are NaN.

    Raises:
        ValueError: ``activation`` is unknown.

    Example:
        >>> result = FANSAttribution(model, activation="softmax").explain(x, target=3)
        >>> result.mask, result.pns
    """

    @logged
    @public(refuses=NO_TOLERANCE)
    def attribute(
        self,
        inputs: TensorOrTuple,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        **options: Unpack[FANSKeywords],
    ) -> TensorOrTuple:
        """Return the ``attributions`` of :meth:`explain`, and warn where its status is a caveat.

        Returns:
            Float tensors shaped like the inputs, in [0, 1]. They rise with each feature's gain
            in the test, and exceed 0.5 exactly on the chosen set.
        """
        return self._attributions(
            self.explain(
                inputs, baselines, target, additional_forward_args, feature_mask, **options
            )
        )

    @public(refuses=NO_TOLERANCE)
    def explain(
        self,
        inputs: TensorOrTuple,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        **options: Unpack[FANSKeywords],
    ) -> FANSExplanation:
        """Find a set of high PNS within ``size``, and test it on other samples.

        Returns:
            Each example's set, with its gaps and its PN, PS and PNS.

        Raises:
            ValueError: ``atol`` or ``rtol`` is given: the full set scores 1 for free.
        """
        problem: dict[str, Any] = {**options, **self._model_options}
        size, solver = problem.pop("size", None), problem.pop("solver", "auto")
        robust, most = problem.pop("robust", None), problem.pop("max_evaluations", None)
        given_names = problem.get("feature_names"), problem.pop("class_names", None)
        constraint, chosen = Size(DEFAULT_SIZE if size is None else size), read_solver(solver)
        chosen = GUMBEL if solver == "gumbel" else chosen
        pool, problem = split_pool_options(problem)
        problem |= {"baselines": baselines, "target": target, "feature_mask": feature_mask}
        problem["additional_forward_args"] = additional_forward_args
        with open_game(self.forward_func, inputs, **problem) as game:
            names, compact = read_names(game, *given_names), read_robust(game, robust)
            test = DualStageTest(game, **pool)
            before, after = test.rows
            game = capped(game, most, compact, before=before, after=after)
            checks = make_checks(game) if compact else ()
            scores = ScoreGame.of(test)
            objective = make_objective(scores, constraint, 1.0, game.features.available)
            objective = replace(objective, compact=compact and game.features.smooth)
            searched = game.everyone[~scores.trivial & (objective.max_size > 0)]
            solution, solvers, values = find_graded_sets(objective, searched, chosen)
            verdict = test.score(solution.sets)
            both_sides = make_objective(game, constraint, 0.5, objective.allowed, None, checks)
            outcome = report(both_sides, solution, solvers, scores.trivial.tolist(), False)
            result = to_explanation(game, outcome, self._gives_tuples(inputs), names)
            graded = _like(result.attributions, game.features.to_inputs(values))
        pairs = zip(result.status, verdict.status, strict=True)
        status = [tested if own == "found" else own for own, tested in pairs]
        result = replace(result, attributions=graded, status=status)
        return FANSExplanation(**vars(verdict) | vars(result))

    @public()
    def score(
        self, inputs: TensorOrTuple, subset: TensorOrTuple, **options: Unpack[ScoreKeywords]
    ) -> FANSScore:
        """Run the dual-stage test on a given set.

        With both ``radius`` and ``threshold``, nothing is chosen and all of ``samples`` is
        reported on.

        Args:
            subset: Bool tensors that broadcast to the inputs.

        Returns:
            Each example's PN, PS and PNS, with the radii and the threshold behind them.

        Raises:
            TypeError: ``subset`` is not bool.
        """
        parts = subset if isinstance(subset, tuple) else (subset,)
        if any(str(getattr(part, "dtype", "")) not in ("torch.bool", "bool") for part in parts):
            raise TypeError("subset must be a bool tensor, such as attributions > 0.5.")
        pool, problem = split_pool_options({**options, **self._model_options})
        with open_sets(self.forward_func, inputs, subset, **problem) as (game, sets):
            verdict = DualStageTest(game, **pool).score(sets)
        warn_about(verdict.status, stacklevel=3)
        return verdict

    @public()
    def feature_scores(
        self, inputs: TensorOrTuple, *, n_sets: int = 256, **options: Unpack[ScoreKeywords]
    ) -> TensorOrTuple:
        """Return each feature's mean gain in PNS on joining a set.

        Args:
            inputs: Tables, or other inputs with up to 256 features.
            n_sets: The sets to sample. All are used if that costs no more.

        Returns:
            Float tensors shaped like the inputs. A feature that works against the prediction
            scores below 0. NaN means too few neighbours.

        Raises:
            ValueError: There are over 256 features.
        """
        check_count(n_sets, "n_sets")
        pool, problem = split_pool_options({**options, **self._model_options})
        with open_game(self.forward_func, inputs, **problem) as game:
            gains = shapley_values(DualStageTest(game, **pool), n_sets)
            parts = game.features.to_inputs(gains)
        sparse = torch.isnan(gains).any(1).tolist()
        warn_about(["sparse" if flag else "found" for flag in sparse], stacklevel=3)
        return parts if self._gives_tuples(inputs) else parts[0]


def _like(model: TensorOrTuple, parts: Tensors) -> TensorOrTuple:
    """Give ``parts`` the form and the dtypes of ``model``."""
    if isinstance(model, tuple):
        return tuple(map(torch.Tensor.to, parts, model))
    return parts[0].to(model)
