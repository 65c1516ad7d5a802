"""Sufficient, necessary and unified masks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from torch import nn
from typing_extensions import Unpack

from captum_suffnec.attr.base import SetAttribution, logged
from captum_suffnec.attr.call import Call
from captum_suffnec.attr.keywords import NO_SIZE, AlternativesKeywords, SweepKeywords
from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.distance import DistanceFunction
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.model.readout import Activation
from captum_suffnec.core.sides import check_alpha
from captum_suffnec.interface.keywords import (
    ExplainKeywords,
)
from captum_suffnec.interface.signatures import public
from captum_suffnec.solvers.pipeline import Outcome
from captum_suffnec.validation import check_count


@public()
class UnifiedMask(SetAttribution):
    """Finds a small set of features that is both sufficient and necessary.

    It minimises ``alpha * sufficiency gap + (1 - alpha) * necessity gap``.

    Raises:
        ValueError: ``alpha`` is outside [0, 1], or ``activation`` is unknown.

    Example:
        >>> result = UnifiedMask(model, activation="softmax").explain(x, target=3, size=0.1)
        >>> result.mask, result.sufficiency_gap, result.necessity_gap
    """

    def __init__(
        self,
        forward_func: Callable[..., Any],
        *,
        alpha: float = 0.5,
        activation: Activation = None,
        distance: DistanceFunction | None = None,
        layer: nn.Module | None = None,
    ) -> None:
        super().__init__(forward_func, activation=activation, distance=distance, layer=layer)
        self.alpha = check_alpha(alpha)

    @logged
    @public()
    def attribute(
        self,
        inputs: TensorOrTuple,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        **options: Unpack[ExplainKeywords],
    ) -> TensorOrTuple:
        """Return the ``attributions`` of :meth:`explain`, and warn where its status is a caveat.

        Returns:
            Float tensors shaped like the inputs, in [0, 1]. They rank the features, and
            exceed 0.5 exactly on the chosen set.
        """
        return self._attributions(
            self.explain(
                inputs, baselines, target, additional_forward_args, feature_mask, **options
            )
        )

    @public()
    def explain(
        self,
        inputs: TensorOrTuple,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        **options: Unpack[ExplainKeywords],
    ) -> Explanation:
        """Find each example's set, and verify it on the model.

        Returns:
            Each example's set, with its gaps as measured on the model and its status.

        Raises:
            ValueError: Both ``size`` and a tolerance are given, or the solver cannot serve
                this problem.
        """
        with self._call(
            inputs,
            baselines=baselines,
            target=target,
            additional_forward_args=additional_forward_args,
            feature_mask=feature_mask,
            only_removes=self.alpha == 0,
            **options,
        ) as call:
            return call.present(*call.find([self.alpha]))

    @public()
    def sweep(
        self,
        inputs: TensorOrTuple,
        *,
        alphas: Sequence[float] = (0.0, 0.25, 0.5, 0.75, 1.0),
        **options: Unpack[SweepKeywords],
    ) -> dict[float, Explanation]:
        """Explain at several alphas. Exhaustive and beam search evaluate each set once for all.

        Args:
            alphas: The weights of sufficiency, in place of this object's own.

        Returns:
            An explanation per alpha. Each one's ``n_evaluations`` is the whole sweep's.

        Raises:
            ValueError: ``alphas`` is empty.
        """
        weights = list(dict.fromkeys(map(check_alpha, alphas)))
        if not weights:
            raise ValueError("alphas is empty: give one or more numbers from 0 to 1.")
        with self._call(inputs, reports=len(weights), **options) as call:
            return dict(zip(weights, map(call.present, call.find(weights)), strict=True))


@public()
class SufficientMask(UnifiedMask):
    """Finds a small set that keeps the prediction when all else is removed.

    This is :class:`UnifiedMask` at ``alpha=1``, with all of its methods.

    Raises:
        ValueError: ``activation`` is unknown.

    Example:
        >>> attributions = SufficientMask(model).attribute(x, target=3)
    """

    def __init__(
        self,
        forward_func: Callable[..., Any],
        *,
        activation: Activation = None,
        distance: DistanceFunction | None = None,
        layer: nn.Module | None = None,
    ) -> None:
        super().__init__(
            forward_func, alpha=1.0, activation=activation, distance=distance, layer=layer
        )

    @public(refuses=NO_SIZE)
    def alternatives(
        self, inputs: TensorOrTuple, *, max_sets: int = 5, **options: Unpack[AlternativesKeywords]
    ) -> list[Explanation]:
        """Find disjoint sufficient sets: the smallest, the smallest of the rest, and so on.

        Args:
            max_sets: The most sets per example.

        Returns:
            One explanation per round, until no example has a further set, or ``max_evaluations``
            allows no more. An example that runs out earlier has an empty mask and the status
            ``"unmet"``.

        Raises:
            ValueError: ``size`` is given: only a tolerance says what is sufficient.
        """
        check_count(max_sets, "max_sets")
        with self._call(inputs, reports=2, **options) as call:
            return [call.present(outcome) for outcome in _disjoint(call, max_sets)]


def _disjoint(call: Call, max_sets: int) -> Iterator[Outcome]:
    allowed, budget = call.game.removable, call.game.model.budget
    for turn in range(max_sets):
        if turn and budget and budget.left.min() < call.game.n_draws:
            return
        # One example's search must leave what the others' later rounds cost it.
        later = (max_sets - 1 - turn) * (budget.held + call.game.n_draws) if budget else 0
        with budget.holding_share(later, 0.5) if budget else nullcontext():
            (outcome,) = call.find([1.0], allowed)
        met = ~outcome.unmet & (outcome.solution.size > 0)
        if turn and not met.any():
            return
        yield outcome.only(met) if turn else outcome
        allowed = allowed & ~outcome.solution.sets & met.unsqueeze(1)


@public()
class NecessaryMask(UnifiedMask):
    """Finds a small set whose removal leaves only what the baseline predicts.

    This is :class:`UnifiedMask` at ``alpha=0``, with all of its methods.

    Raises:
        ValueError: ``activation`` is unknown.

    Example:
        >>> result = NecessaryMask(model, activation="softmax").explain(x, target=3)
    """

    def __init__(
        self,
        forward_func: Callable[..., Any],
        *,
        activation: Activation = None,
        distance: DistanceFunction | None = None,
        layer: nn.Module | None = None,
    ) -> None:
        super().__init__(
            forward_func, alpha=0.0, activation=activation, distance=distance, layer=layer
        )
