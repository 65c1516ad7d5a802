"""The game on a prompt's sources, and its search by the mask classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.attr import SufficientMask, UnifiedMask
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.frontends.answers.prompts import Writer
from captum_suffnec.frontends.answers.result import AnswerExplanation
from captum_suffnec.frontends.answers.scoring import LogProbability, Sameness, Scorer
from captum_suffnec.frontends.answers.sources import Sources

Options = dict[str, Any]
_CONSTRAINTS = ("size", "atol", "rtol")
_SAME = {"goal": "decision", "boundary": 0.5, "class_names": ["another answer", "same answer"]}


@dataclass(frozen=True)
class Tracer:
    """One answer's problem. A set's number is the mean over the ``writers`` of its prompt."""

    scorer: Scorer
    writers: Sequence[Writer]
    sources: Sources
    question: str
    span: str | None

    def predict(self, rows: Tensor) -> Tensor:
        """The forward function, on ``(rows, sources)`` ones and zeros."""
        kept = [row.nonzero()[:, 0].tolist() for row in rows]
        scores = self.scorer([write(own) for own in kept for write in self.writers])
        return torch.tensor(scores).view(len(rows), -1).mean(1)

    def explain(self, alpha: float, alternatives: bool, options: Options) -> AnswerExplanation:
        """Search with these keywords of ``UnifiedMask.explain``, and defaults that suit prompts."""
        start = self.sources.overlap(self.question, self.span or self.scorer.answer)
        defaults: Options = {"goal": "reach", "solver": "halving", "start": start}
        given: Options = {name: value for name, value in options.items() if value is not None}
        if given.get("solver") == "auto":  # it cannot see what a prompt costs
            del given["solver"]
        options = defaults | given | (_SAME if isinstance(self.scorer, Sameness) else {})
        options["feature_names"] = self.sources.texts
        if not alternatives:
            return self._present(self._search(alpha, options), None)
        if alpha == 1 and "size" not in options:
            found = self._alternatives(options)
            return self._present(found[0], found)
        if "max_evaluations" in options:
            options["max_evaluations"] = given["max_evaluations"] // 2
        return self._present(self._search(alpha, options), self._alternatives(options))

    @cached_property
    def _everything(self) -> Tensor:
        return torch.ones(1, len(self.sources.spans))

    @cached_property
    def _way(self) -> float:
        """What the context adds."""
        return float(self.predict(self._everything) - self.predict(0 * self._everything))

    @cached_property
    def _without_context(self) -> bool:
        return all(self.scorer.gives_answer(write([])) for write in self.writers)

    def _search(self, alpha: float, options: Options) -> Explanation:
        # An answer that the model knows needs no source, though some may talk it out of that.
        known = isinstance(self.scorer, Sameness) and self._without_context
        method = UnifiedMask(self.predict, alpha=1 if known else alpha)
        options = self._constrained(alpha, options | {"size": None} if known else options)
        return replace(method.explain(self._everything, **options), alpha=alpha)

    def _alternatives(self, options: Options) -> list[Explanation]:
        options = self._constrained(1, {key: one for key, one in options.items() if key != "size"})
        most = len(self.sources.spans)
        return SufficientMask(self.predict).alternatives(self._everything, max_sets=most, **options)

    def _constrained(self, alpha: float, options: Options) -> Options:
        """Add the default tolerance, or one that calls for no source where none is behind it."""
        way, given = self._way, any(name in options for name in _CONSTRAINTS)
        if options["goal"] == "decision" or way == 0:
            return options
        against = way < 0 and isinstance(self.scorer, LogProbability)
        if against or (self._without_context and not given):
            return options | dict.fromkeys(_CONSTRAINTS) | {"atol": abs(way)}
        kept, removed = self.scorer.rtols(float(self.predict(self._everything)), abs(way))
        # Their sum would let a set that is only sufficient pass for a necessary one too.
        return options if given else options | {"rtol": max(alpha * kept, (1 - alpha) * removed)}

    def _present(self, result: Explanation, others: list[Explanation] | None) -> AnswerExplanation:
        answers = {}
        if isinstance(self.scorer, Sameness):
            sides = [self.writers[0](_indices(result, chosen)) for chosen in (True, False)]
            answers["kept_answer"], answers["removed_answer"] = self.scorer.replies(sides)
        met = [one for one in others or () if one.status != ["unmet"] and one.size]
        own: Options = answers | {
            "without_context": self._without_context,
            "n_evaluations": torch.tensor([len(self.scorer.replies)]),
            "alternatives": None if others is None else [_indices(one, True) for one in met],
        }
        return AnswerExplanation(
            **vars(result) | own,
            question=self.question,
            answer=self.scorer.answer,
            span=self.span,
            context=self.sources.context,
            source_spans=list(map(list, self.sources.spans)),
            quantity=self.scorer.quantity,
        )


def _indices(result: Explanation, chosen: bool) -> list[int]:
    assert isinstance(result.mask, Tensor)
    return (result.mask[0] == chosen).nonzero()[:, 0].tolist()
