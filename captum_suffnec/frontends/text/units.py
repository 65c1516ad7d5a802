"""Grouping a text's tokens into words, and splitting it into sentences."""

import re
import unicodedata
from bisect import bisect
from itertools import pairwise

Span = tuple[int, int]
_LINE = re.compile(r"\n[ \t]*(\S)")
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


def units(
    text: str, words: list[int | None], offsets: list[Span], by_word: bool
) -> tuple[list[Span], list[int]]:
    """Return each unit's characters, and each token's unit, or -1 where its word is None."""
    spans: list[Span] = []
    groups = []
    for position, (word, offset) in enumerate(zip(words, offsets, strict=True)):
        if word is None:
            groups.append(-1)
            continue
        start, stop = _stripped(text, *offset)
        same_word = by_word and position and word == words[position - 1]
        if same_word and not _lie_apart(text, spans[-1], start):
            first, last = spans.pop()
            start = start if first == last else first
        spans.append((start, stop))
        groups.append(len(spans) - 1)
    return spans, groups


def sentences(text: str) -> list[Span]:
    """Each sentence's characters. Nothing but white space lies between them."""
    try:
        from sentencex import get_sentence_boundaries
    except ImportError as error:
        raise ImportError(
            "Splitting a text into sentences needs sentencex: pip install 'captum_suffnec[text]'."
        ) from error
    # A line of a list or a table has no full stop. One that goes on in lower case is only wrapped.
    lines = (found.start(1) for found in _LINE.finditer(text) if not found[1].islower())
    others = (one["start_index"] for one in get_sentence_boundaries("en", text))
    starts = sorted({0, *lines, *others})
    spans = [_stripped(text, *span) for span in pairwise([*starts, len(text)])]
    return [(start, stop) for start, stop in spans if start < stop]


def in_sentences(
    found: list[Span], spans: list[Span], groups: list[int]
) -> tuple[list[Span], list[int]]:
    """Restate the tokens' own spans and groups on these sentences."""
    if not found:
        return spans, groups
    stops = [stop for _, stop in found[:-1]]
    # A token that is only white space goes with the sentence after it.
    return found, [group if group < 0 else bisect(stops, spans[group][0]) for group in groups]


def _stripped(text: str, start: int, stop: int) -> Span:
    start = stop - len(text[start:stop].lstrip())
    return start, start + len(text[start:stop].rstrip())


def _lie_apart(text: str, unit: Span, start: int) -> bool:
    """Whether a word ends before ``start``. Many tokenizers report a whole text as one word."""
    first, last = unit
    if first == last or start < last:  # after a lone space, or inside one character's bytes
        return False
    between = text[last - 1 : start + 1]
    return any(c.isspace() or unicodedata.name(c, "").startswith(_UNSPACED) for c in between)
