"""A context as a list of sources, any of which can be deleted."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.frontends.text.units import Span, sentences

_BETWEEN = "\n\n"
_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff"  # Thai to Chinese, where each character counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_ANSWER_WEIGHT = 2  # of a word of the answer, beside one of the question


@dataclass(frozen=True)
class Sources:
    """The whole context, and the characters of each source in it."""

    context: str
    spans: list[Span]

    @classmethod
    def listed(cls, texts: Sequence[str]) -> "Sources":
        starts = accumulate((len(text) + len(_BETWEEN) for text in texts), initial=0)
        spans = [(start, start + len(text)) for start, text in zip(starts, texts, strict=False)]
        return cls(_BETWEEN.join(texts), spans)

    @cached_property
    def texts(self) -> list[str]:
        return [self.context[start:stop] for start, stop in self.spans]

    @cached_property
    def _breaks(self) -> list[str]:
        return [self.context[stop:start] for (_, stop), (start, _) in pairwise(self.spans)]

    def keeping(self, kept: Sequence[int]) -> str:
        """The context with only these sources. Of the breaks around a cut, the widest stays."""
        if not kept:
            return ""
        parts = [self.context[: self.spans[0][0]], self.texts[kept[0]]]
        for before, after in pairwise(kept):
            widest = max(self._breaks[before:after], key=lambda one: (one.count("\n"), len(one)))
            parts += [widest, self.texts[after]]
        return "".join([*parts, self.context[self.spans[-1][1] :]])

    def overlap(self, question: str, answer: str) -> Tensor | None:
        """``(1, sources)`` scores for the rare words that each shares with these, if any does."""
        asked = _words(question)
        weights = dict.fromkeys(_words(answer), _ANSWER_WEIGHT) | dict.fromkeys(asked, 1)
        shared = [_words(text) & weights.keys() for text in self.texts]
        counts, n = Counter(word for words in shared for word in words), len(shared)
        if not counts:
            return None
        scores = [
            math.fsum(weights[word] * math.log((n + 1) / counts[word]) for word in words)
            for words in shared
        ]
        # Equal scores keep their order, so that neighbours stay together.
        order = torch.tensor(scores).argsort(descending=True, stable=True)
        return (n - order.argsort()).float().unsqueeze(0)


def read_context(context: Any, unit: str) -> Sources:
    """Split a string into units, or take each entry of a list as one source."""
    if unit not in ("sentence", "word"):
        raise ValueError(f"unit must be 'sentence' or 'word', got {unit!r}.")
    if isinstance(context, str):
        words = (match.span() for match in re.finditer(r"\S+", context))
        sources = Sources(context, sentences(context) if unit == "sentence" else list(words))
    else:
        sources = Sources.listed(_read_list(context))
    if not sources.context.strip():
        raise ValueError("context is empty: pass a string, or a list of sources.")
    return sources


def _read_list(context: Any) -> list[str]:
    unordered = isinstance(context, Mapping | set | bytes) or hasattr(context, "columns")
    if unordered or not isinstance(context, Iterable):
        raise TypeError(
            f"context must be a string or a list of strings, got {type(context).__name__}."
        )
    texts = list(context)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"context[{index}] is {text!r:.40}, not a string: pass its text.")
    return texts


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))
