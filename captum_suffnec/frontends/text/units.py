"""Grouping a text's tokens into words."""

import unicodedata

Span = tuple[int, int]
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
