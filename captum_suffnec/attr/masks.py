"""Sufficient, necessary and unified masks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from captum_suffnec.attr.base import SetAttribution
from captum_suffnec.attr.call import Call
from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.distance import DistanceFunction
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.model.readout import Activation
from captum_suffnec.core.objective import check_alpha
from captum_suffnec.solvers import Solver
from captum_suffnec.solvers.pipeline import Outcome
from captum_suffnec.validation import check_count


class UnifiedMask(SetAttribution):
    """Finds a small set of features that is both sufficient and necessary.

    It minimises ``alpha * sufficiency gap + (1 - alpha) * necessity gap``.

    Args:
        forward_func: The model, or any function of the inputs with one output per row.
        alpha: From 0 (necessary only) to 1 (sufficient only).
        activation: None explains the output as it is. ``"softmax"`` and ``"sigmoid"`` say
            that it holds logits, and explain the probability. A callable is applied to it.
        distance: rho; takes two batches of predictions and returns one value per row.
            Default: ``|a - b|``, or the Euclidean norm for a vector.
        layer: A module whose output holds the features, such as an embedding.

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

    def explain(
        self,
        inputs: TensorOrTuple,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        *,
        size: int | float | None = None,
        atol: float | None = None,
        rtol: float | None = None,
        reference: Any = None,
        n_samples: int | None = None,
        fixed: Any = None,
        shared_dims: Any = None,
        smooth_dims: Any = None,
        solver: str | Solver = "auto",
        start: TensorOrTuple | None = None,
        internal_batch_size: int | None = None,
        seed: int = 0,
        show_progress: bool = False,
        feature_names: Sequence[str] | None = None,
    ) -> Explanation:
        """Find each example's set, and verify it on the model.

        ``fixed``, ``reference``, ``shared_dims`` and ``smooth_dims`` take one entry per
        input for a tuple of inputs.

        Args:
            inputs: A tensor or a tuple of tensors, batch first.
            baselines: What replaces a removed feature, as in Captum. Default: 0.
            target: The output to explain, as in Captum. Default: the whole output.
            additional_forward_args: Passed after the inputs and never masked. A tensor
                whose first dimension equals the batch follows its example.
            feature_mask: Integer ids that group elements into features, as in Captum.
            size: At most this many features (int), or this fraction, rounded up (float).
            atol: Instead of ``size``: find the smallest set whose gap is at most
                ``atol + rtol * rho(f(x), f_empty)``.
            rtol: See ``atol``. With none of the three, 0.1.
            reference: An object from ``captum_suffnec.references``, instead of baselines.
            n_samples: Draws from a sampled reference, for each of search, validation and report.
            fixed: Bool, broadcast to the input: always kept, never chosen or counted.
            shared_dims: Dimensions that one feature spans. Default: 1 for 4-D and 5-D inputs.
            smooth_dims: Dimensions in space or time. Default: the others of such inputs.
            solver: ``"auto"``, ``"gumbel"``, ``"swap"``, ``"beam"``, ``"exhaustive"`` or an
                object from ``captum_suffnec.solvers``.
            start: Any attribution, or a bool set, for the search to start from. The result is
                no worse than its top features.
            internal_batch_size: The most rows in one forward pass. The default bounds memory.
            seed: Of a private generator.
            show_progress: Show a progress bar.
            feature_names: One name per feature, for the printed result.
        """
        arguments = {name: value for name, value in locals().items() if name != "self"}
        with self._call(**arguments) as call:
            return call.present(*call.find([self.alpha]))

    def sweep(
        self,
        inputs: TensorOrTuple,
        *,
        alphas: Sequence[float] = (0.0, 0.25, 0.5, 0.75, 1.0),
        **options: Any,
    ) -> dict[float, Explanation]:
        """Explain at several alphas. Exhaustive and beam search evaluate each set once for all.

        Args:
            inputs: As for :meth:`explain`.
            alphas: The weights of sufficiency, in place of this object's own.
            **options: Any other argument of :meth:`explain`.

        Returns:
            An explanation per alpha. Each one's ``n_evaluations`` is the whole sweep's.
        """
        weights = list(dict.fromkeys(map(check_alpha, alphas)))
        if not weights:
            raise ValueError("alphas is empty: give one or more numbers from 0 to 1.")
        with self._call(inputs, **options) as call:
            return dict(zip(weights, map(call.present, call.find(weights)), strict=True))


class SufficientMask(UnifiedMask):
    """Finds a small set that keeps the prediction when all else is removed.

    This is :class:`UnifiedMask` at ``alpha=1``, with the same other arguments.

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

    def alternatives(
        self, inputs: TensorOrTuple, *, max_sets: int = 5, **options: Any
    ) -> list[Explanation]:
        """Find disjoint sufficient sets: the smallest, the smallest of the rest, and so on.

        Args:
            inputs: As for :meth:`explain`.
            max_sets: The most sets per example.
            **options: Any other argument of :meth:`explain` but ``size``.

        Returns:
            One explanation per round, until no example has a further set. An example that
            runs out earlier has an empty mask and the status ``"unmet"``.
        """
        check_count(max_sets, "max_sets")
        if options.get("size") is not None:
            raise ValueError(
                "alternatives needs a test of sufficiency: pass atol or rtol, not size."
            )
        with self._call(inputs, **options) as call:
            return [call.present(outcome) for outcome in _disjoint(call, max_sets)]


def _disjoint(call: Call, max_sets: int) -> Iterator[Outcome]:
    allowed = call.game.removable
    for turn in range(max_sets):
        (outcome,) = call.find([1.0], allowed)
        met = torch.tensor([status != "unmet" for status in outcome.status], device=allowed.device)
        met &= outcome.solution.size > 0
        if turn and not met.any():
            return
        yield outcome.only(met, call.game) if turn else outcome
        allowed = allowed & ~outcome.solution.sets & met.unsqueeze(1)


class NecessaryMask(UnifiedMask):
    """Finds a small set whose removal leaves only what the baseline predicts.

    This is :class:`UnifiedMask` at ``alpha=0``, with the same other arguments.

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
