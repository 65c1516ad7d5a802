"""The one number that a prompt earns: an answer's log-probability, its sameness, or a score."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, ClassVar

import torch

from captum_suffnec.frontends.answers.language_model import Ids, LanguageModel
from captum_suffnec.frontends.answers.prompts import Prompt

Same = Callable[[str, str], Any]
# Shares of the way from no context to the whole one that a set may leave, when kept and removed.
_KEPT_RTOL, _REMOVED_RTOL = 0.15, 0.5
# Falls of a log-probability: the most that is put down to wording, and one that is clear.
_WORDING, _CLEAR_FALL = math.log(100), math.log(1000)


class Replies:
    """What the model says to each prompt. None is sent twice."""

    def __init__(self, ask: Callable[[list[Prompt]], Sequence[Any]]) -> None:
        self._ask, self._known = ask, dict[str, Any]()

    def __call__(self, prompts: Sequence[Prompt]) -> list[Any]:
        keys = list(map(repr, prompts))
        new = {key: one for key, one in zip(keys, prompts, strict=True) if key not in self._known}
        if new:
            self._known.update(zip(new, self._ask(list(new.values())), strict=True))
        return [self._known[key] for key in keys]

    def __len__(self) -> int:
        return len(self._known)


class Scorer(ABC):
    """Turns prompts into the numbers that the game is played on."""

    quantity: ClassVar[str]

    def __init__(self, replies: Replies, answer: str) -> None:
        self.replies, self.answer = replies, answer

    @abstractmethod
    def __call__(self, prompts: Sequence[Prompt]) -> list[float]:
        """Each prompt's number."""

    def gives_answer(self, prompt: Prompt) -> bool:
        """Whether the model is known to give the answer to this prompt."""
        return False

    def rtols(self, whole: float, way: float) -> tuple[float, float]:
        """The default tolerances of keeping and of removing, for f(x) and the way to it."""
        return _KEPT_RTOL, _REMOVED_RTOL


class Score(Scorer):
    """The number that the user's function returns."""

    quantity = "score"

    def __call__(self, prompts: Sequence[Prompt]) -> list[float]:
        return list(map(_read_score, self.replies(prompts)))


class Sameness(Scorer):
    """1 where the model's answer counts as the same, and else 0."""

    quantity = "same answer"

    def __init__(self, replies: Replies, answer: str, span: str | None, same: Same | None) -> None:
        super().__init__(replies, answer)
        if span is not None:
            find_span(answer, span)
        test = same or (_is_equal if span is None else _is_within)
        # The user's test may be a model too.
        self._verdicts = Replies(lambda texts: [bool(test(span or answer, str(t))) for t in texts])

    def __call__(self, prompts: Sequence[Prompt]) -> list[float]:
        texts = self.replies(prompts)
        for text in texts:
            if not isinstance(text, str):
                raise TypeError(f"model must return a string for every prompt, got {text!r:.60}.")
        return list(map(float, self._verdicts(texts)))

    def gives_answer(self, prompt: Prompt) -> bool:
        return bool(self([prompt])[0])


class LogProbability(Scorer):
    """Of the answer's tokens, or of those in a span of it. Special tokens do not count."""

    quantity = "log-probability"

    def __init__(self, model: LanguageModel, ids: Ids, span: str | None) -> None:
        answer = model.decode(ids)
        if not answer.strip():
            raise ValueError("The answer is empty, so nothing can be traced. Check the template.")
        special = set(model.tokenizer.all_special_ids) - {model.tokenizer.unk_token_id}
        places = range(len(ids)) if span is None else _places(model, ids, *find_span(answer, span))
        counted = [place for place in places if ids[place] not in special]
        ids, self._counted = ids[: counted[-1] + 1], torch.tensor(counted)
        replies = Replies(lambda prompts: model.likelihoods([*map(model.encode, prompts)], ids))
        super().__init__(replies, answer.strip())

    def __call__(self, prompts: Sequence[Prompt]) -> list[float]:
        return [float(one.log_probs[self._counted].sum()) for one in self.replies(prompts)]

    def gives_answer(self, prompt: Prompt) -> bool:
        return bool(self.replies([prompt])[0].is_top[self._counted].all())

    def rtols(self, whole: float, way: float) -> tuple[float, float]:
        # The less sure the model is of its own wording, the more any cut changes that.
        kept = min(_KEPT_RTOL + min(-whole, _WORDING) / way, _REMOVED_RTOL)
        # Any context at all makes the wording likelier, so removal may not go far.
        return kept, max(_REMOVED_RTOL, 1 - _CLEAR_FALL / way)


def find_span(answer: str, span: Any) -> tuple[int, int]:
    """The characters of the span's first occurrence."""
    if not (isinstance(span, str) and span.strip() and span in answer):
        raise ValueError(f"span must be a part of the answer {answer!r:.200}, got {span!r}.")
    return answer.index(span), answer.index(span) + len(span)


def _places(model: LanguageModel, ids: Ids, start: int, stop: int) -> range:
    """Those of the tokens that write these characters. A token may be a part of a character."""
    lengths, whole = range(len(ids) + 1), model.decode(ids)
    first = bisect_left(lengths, True, key=lambda n: len(model.decode(ids[:n])) > start) - 1
    return range(
        first,
        bisect_left(lengths, True, key=lambda n: model.decode(ids[:n])[:stop] == whole[:stop]),
    )


def _is_equal(answer: str, other: str) -> bool:
    return answer.split() == other.split()


def _is_within(span: str, other: str) -> bool:
    return span in other


def _read_score(reply: Any) -> float:
    value = reply.item() if math.prod(getattr(reply, "shape", [0])) == 1 else reply
    if not isinstance(value, Real):
        raise TypeError(
            f"model must return a string for every prompt, or a number for every prompt, got "
            f"{reply!r:.60}. Wrap it in a function that picks the answer or its score."
        )
    if not math.isfinite(value):
        raise ValueError(f"model must return a finite score, got {value}. Clamp it.")
    return float(value)
