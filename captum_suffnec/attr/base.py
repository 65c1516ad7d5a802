"""What all the attribution classes share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

from captum.attr import Attribution
from captum.log import log_usage
from torch import nn

from captum_suffnec.attr.call import Call
from captum_suffnec.attr.results import read_names
from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.capping import capped
from captum_suffnec.core.checks import read_robust
from captum_suffnec.core.constraints import read_constraint
from captum_suffnec.core.distance import DistanceFunction
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.goals.question import Question, check_rivals
from captum_suffnec.core.lookalikes import with_lookalikes_erased
from captum_suffnec.core.model.decision import ClassNames
from captum_suffnec.core.model.readout import Activation, check_activation
from captum_suffnec.core.problem import open_game
from captum_suffnec.core.selection import feature_scores
from captum_suffnec.interface.signatures import F
from captum_suffnec.solvers import Solver
from captum_suffnec.solvers.auto import read_solver

_WARNINGS = {
    "trivial": "the baseline alone gives the same prediction, so the attributions are zero. "
    "Check the target and any atol or threshold, or choose other baselines.",
    "empty": "no set within size does better than none, so the attributions are zero. "
    "Raise size or any max_evaluations, or leave them out.",
    "unmet": "no set was found that meets the goal. Raise n_samples or the tolerance; for a "
    "decision, lower the precision or choose other baselines; or raise any max_evaluations.",
    "sparse": "fewer than 10 samples are near the input. Pass more samples, or closer ones, or "
    "leave samples out to use noisy copies of the input.",
}


def logged(attribute: F) -> F:
    """Captum's ``log_usage``, typed. It goes outermost: its wrappers call ``__wrapped__``."""
    return cast(F, log_usage()(attribute))


def warn_about(statuses: list[str], stacklevel: int) -> None:
    """Say what a bare tensor cannot show."""
    for status, meaning in _WARNINGS.items():
        examples = [index for index, one in enumerate(statuses) if one == status]
        if examples:
            shown = ", ".join(map(str, examples[:10])) + (", ..." if examples[10:] else "")
            message = f"The result is {status!r} for example {shown}: {meaning}"
            warnings.warn(message, stacklevel=stacklevel + 1)


class SetAttribution(Attribution, ABC):
    """A Captum attribution whose values rank the features around one chosen set."""

    def __init__(
        self,
        forward_func: Callable[..., Any],
        *,
        activation: Activation = None,
        distance: DistanceFunction | None = None,
        layer: nn.Module | None = None,
    ) -> None:
        super().__init__(forward_func)
        check_activation(activation)
        self.activation, self.distance, self.layer = activation, distance, layer

    @abstractmethod
    def explain(
        self,
        inputs: TensorOrTuple,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
    ) -> Explanation:
        """Find each example's set, and verify it on the model."""

    @staticmethod
    def _attributions(result: Explanation) -> TensorOrTuple:
        """What ``attribute`` returns, with a warning for the user's line where it misleads."""
        empty = ((result.size == 0) & (result.tolerance is None)).tolist()
        pairs = zip(result.status, empty, strict=True)
        kinds = ["empty" if none and one not in _WARNINGS else one for one, none in pairs]
        warn_about(kinds, 5)
        return result.attributions

    @contextmanager
    def _call(
        self,
        inputs: TensorOrTuple,
        size: int | float | None = None,
        atol: float | None = None,
        rtol: float | None = None,
        goal: str = "match",
        boundary: float | None = None,
        rival: Any = None,
        precision: float | None = None,
        solver: str | Solver = "auto",
        start: TensorOrTuple | None = None,
        robust: bool | None = None,
        max_evaluations: int | None = None,
        reports: int = 1,
        only_removes: bool = False,
        feature_names: Sequence[str] | None = None,
        class_names: ClassNames | None = None,
        **problem: Any,
    ) -> Iterator[Call]:
        constraint, chosen = read_constraint(size, atol, rtol), read_solver(solver)
        question = Question(goal, boundary, rival, precision)
        question.check(constraint)
        as_tuple = self._gives_tuples(inputs)
        problem |= {"feature_names": feature_names, **self._model_options}
        fill = map(problem.get, ("baselines", "reference", "layer"))
        with open_game(self.forward_func, inputs, **problem) as game:
            if constraint.minimises_size and game.references:
                game = replace(game, decisive=True)
            checked = read_robust(game, robust)
            if checked and only_removes and all(one is None for one in (rival, *fill)):
                game = with_lookalikes_erased(game)
            game = question.with_decision(game)
            reports *= 1 + question.decides  # a set that misses is measured again, emptied
            game = capped(game, max_evaluations, checked, reports, question.decides)
            scores = None if start is None else feature_scores(game, start, False, "start")
            names = read_names(game, feature_names, class_names)
            yield Call(
                game,
                check_rivals(question.goal_on(game, names.classes)),
                constraint,
                chosen,
                scores,
                checked,
                as_tuple,
                names,
            )

    @property
    def _model_options(self) -> dict[str, Any]:
        return {"activation": self.activation, "distance": self.distance, "layer": self.layer}

    def _gives_tuples(self, inputs: TensorOrTuple) -> bool:
        return isinstance(inputs, tuple) and self.layer is None
