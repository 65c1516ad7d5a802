"""The explanation of one answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor

from captum_suffnec.core.explanation import Explanation
from captum_suffnec.visualization import HighlightedText
from captum_suffnec.visualization.highlight import html_list

_KINDS = {1.0: "Sufficient", 0.0: "Necessary"}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class AnswerExplanation(Explanation):
    """An :class:`Explanation` whose ``mask`` and ``attributions`` are ``(1, sources)``.

    ``feature_names`` holds all sources, ``selected_names[0]`` those in the set, and
    ``n_evaluations`` the number of different prompts.

    Attributes:
        question: As it was given.
        answer: The answer that was traced. Empty for a function that returns scores.
        span: The part of it that counted, or None for all.
        context: The sources as one text.
        source_spans: The ``[start, stop]`` characters of each source in it.
        quantity: What the predictions are: ``"log-probability"``, ``"score"``, or
            ``"same answer"``, which is 1 or 0.
        without_context: Whether the model gives the answer with no source at all.
        kept_answer: The answer with only the set kept, where answers were compared.
        removed_answer: The same with the set removed.
        alternatives: The disjoint sufficient sets as lists of source indices, if asked for.
        n_tokens: The tokens that a local model was run on.
    """

    question: str
    answer: str
    span: str | None
    context: str
    source_spans: list[list[int]]
    quantity: str
    without_context: bool
    kept_answer: str | None = None
    removed_answer: str | None = None
    alternatives: list[list[int]] | None = None
    n_tokens: int | None = None

    _SHARED: ClassVar[tuple[str, ...]] = (*Explanation._SHARED, "source_spans", "alternatives")

    @property
    def selected(self) -> list[int]:
        """The indices of the sources in the set, rising."""
        assert isinstance(self.mask, Tensor)
        return self.mask.nonzero()[:, 1].tolist()

    @cached_property
    def highlights(self) -> list[HighlightedText]:
        """One entry: the context with the set marked."""
        return [HighlightedText(self.context, [self.source_spans[at] for at in self.selected])]

    def __repr__(self) -> str:
        sources = {f"  [{at}]": self.context[slice(*self.source_spans[at])] for at in self.selected}
        lines = [(f"{name}:", text) for name, text in self._heading().items()]
        lines += [*sources.items(), *((f"{name}:", text) for name, text in self._facts().items())]
        return "\n".join(f"{name} {_one_line(text)}" for name, text in lines)

    def _repr_html_(self) -> str:
        return html_list(self._heading() | {"Context": self.highlights[0]} | self._facts())

    def _columns(self) -> dict[str, Any]:
        own = {"question": [self.question] * len(self), "answer": [self.answer] * len(self)}
        return own | super()._columns()

    def _heading(self) -> dict[str, str | HighlightedText]:
        start = self.answer.find(self.span or "")
        answer = HighlightedText(self.answer, [(start, start + len(self.span or ""))])
        lines: dict[str, str | HighlightedText] = (
            {"Question": self.question} if self.question else {}
        )
        lines |= {"Answer": answer} if self.answer else {}
        kind = _KINDS.get(self.alpha, "Sufficient and necessary")
        return lines | {kind if self._passes() else "Best set": self._verdict()}

    def _passes(self) -> bool:
        """Whether the set is known to pass, which a ``size`` does not promise."""
        if self.goal != "decision":
            return self.tolerance is not None and self.status != ["unmet"]
        kept, removed = (
            one == self.decision for one in (self.kept_decision, self.removed_decision)
        )
        return bool(kept or self.alpha == 0) and (not removed or self.alpha == 1)

    def _verdict(self) -> str:
        if self.status == ["trivial"] and self.without_context:
            return "no source. The model gives this answer without any context."
        if self.status == ["trivial"]:
            return f"no source. The context does not raise the {self.quantity}."
        count = f"{len(self.selected)} of {len(self.source_spans)} sources"
        return count + ". No set was found that passes." * (self.status == ["unmet"])

    def _facts(self) -> dict[str, str]:
        if self.kept_answer is not None and self.removed_answer is not None:
            facts = {"With the set alone": self.kept_answer, "Without it": self.removed_answer}
        else:
            values = {
                "with all sources": self.prediction,
                "the set alone": self.kept_prediction,
                "without it": self.removed_prediction,
                "with none": self.baseline_prediction,
            }
            listed = ", ".join(f"{name} {float(value.sum()):.3g}" for name, value in values.items())
            facts = {self.quantity.capitalize(): listed}
        if self.alternatives is not None:
            facts["Each enough alone"] = ", ".join(map(str, self.alternatives)) or "none"
        return facts


def _one_line(text: str | HighlightedText) -> str:
    shown = text if isinstance(text, HighlightedText) else HighlightedText(text, ())
    return " ".join(repr(shown).split())
