"""From strings to batches of token ids that need no padding."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.frontends.text.units import Span, in_sentences, sentences, units

_BETWEEN = " | "  # the two texts of a pair, where they are shown as one


@dataclass(frozen=True)
class Text:
    """One example. ``groups`` holds each token's index into ``spans``, or -1 if it is fixed."""

    number: int
    shown: str
    encoded: dict[str, list[int]]
    spans: list[Span]
    groups: list[int]


class Batch:
    """Texts of one length.

    Padding would change the answer of a model that reads its last position, or that mixes its
    positions by a convolution, a transform or pooling.
    """

    def __init__(self, texts: list[Text], removed_id: int, device: torch.device) -> None:
        self.texts, self.numbers = texts, [text.number for text in texts]
        self.extra = {
            name: torch.tensor([text.encoded[name] for text in texts], device=device)
            for name in texts[0].encoded
        }
        self.ids = self.extra.pop("input_ids")
        groups = torch.tensor([text.groups for text in texts], device=device)
        self.groups, self.fixed = groups.clamp_min(0), groups < 0
        self.emptied: Tensor = self.ids.where(self.fixed, removed_id)


def batches(model: Any, tokenizer: Any, texts: Any, unit: str, removed_id: int) -> list[Batch]:
    """Encode the texts, and put together those that the model can take together."""
    alike = defaultdict(list)
    for text in _encode(model, tokenizer, _read_texts(texts), unit):
        ids = text.encoded["input_ids"]
        # An encoder-decoder reads its answer at the end tokens, and wants as many in each row.
        alike[len(ids), ids.count(tokenizer.eos_token_id)].append(text)
    device = next(model.parameters()).device
    return [Batch(own, removed_id, device) for own in alike.values()]


def _read_texts(texts: Any) -> list[tuple[str, ...]]:
    """Return each example's one or two strings."""
    entries = [texts] if isinstance(texts, str) else list(texts)
    if not entries:
        raise ValueError("texts is empty: pass one or more strings.")
    parts = [tuple(one) if isinstance(one, tuple | list) else (one,) for one in entries]
    for index, own in enumerate(parts):
        if len(own) not in (1, 2) or not all(isinstance(one, str) for one in own):
            raise TypeError(
                f"texts[{index}] is {entries[index]!r:.40}, not a string or a pair of them: "
                "drop or fill it."
            )
    return parts


def _encode(model: Any, tokenizer: Any, texts: list[tuple[str, ...]], unit: str) -> list[Text]:
    if unit not in ("sentence", "word", "token"):
        raise ValueError(f"unit must be 'sentence', 'word' or 'token', got {unit!r}.")
    if not getattr(tokenizer, "is_fast", False):
        raise ValueError("tokenizer must be a fast one: load it with AutoTokenizer.")
    given = [parts if len(parts) == 2 else parts[0] for parts in texts]
    encoded = tokenizer(given, return_offsets_mapping=True, verbose=False)
    offsets = encoded.pop("offset_mapping")
    _check_lengths(model, encoded["input_ids"])
    special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id, tokenizer.mask_token_id}
    found = []
    for row, parts in enumerate(texts):
        own = {name: rows[row] for name, rows in encoded.items()}
        starts = [(len(parts[0]) + len(_BETWEEN)) * (one or 0) for one in encoded.sequence_ids(row)]
        places = [(at + a, at + b) for at, (a, b) in zip(starts, offsets[row], strict=True)]
        words = [
            None if word is None or token in special else at + word
            for at, word, token in zip(starts, encoded.word_ids(row), own["input_ids"], strict=True)
        ]
        shown = _BETWEEN.join(parts)
        spans, groups = units(shown, words, places, by_word=unit == "word")
        if unit == "sentence":
            spans, groups = in_sentences(_sentences(parts), spans, groups)
        if not groups:  # no model takes a text without tokens
            own = {name: [0] for name in own} | {"input_ids": [padding_id(model, tokenizer) or 0]}
        found.append(Text(row, shown, own, spans, groups or [-1]))
    return found


def _sentences(parts: tuple[str, ...]) -> list[Span]:
    starts = (0, len(parts[0]) + len(_BETWEEN))
    pairs = zip(starts, parts, strict=False)
    return [(at + start, at + stop) for at, part in pairs for start, stop in sentences(part)]


def _check_lengths(model: Any, rows: list[list[int]]) -> None:
    limit = most_tokens(model)
    for index, row in enumerate(rows):
        if 0 < limit < len(row):
            raise ValueError(
                f"texts[{index}] has {len(row)} tokens, and the model takes {limit}. "
                "Shorten or split it as you do for prediction."
            )


def most_tokens(model: Any) -> int:
    """The model's positions, or 0 or less if they have no end."""
    # RoBERTa and its kin number their positions from after the padding id.
    skipped = [
        module.padding_idx + 1
        for name, module in model.named_modules()
        if name.endswith("position_embeddings") and getattr(module, "padding_idx", None)
    ]
    positions = getattr(text_config(model), "max_position_embeddings", None) or 0
    return positions - max(skipped, default=0)


def text_config(model: Any) -> Any:
    """The settings of the part that reads text, in a model that may have other parts."""
    return getattr(model.config, "text_config", None) or model.config


def padding_id(model: Any, tokenizer: Any) -> int | None:
    configured = getattr(text_config(model), "pad_token_id", None)
    return tokenizer.pad_token_id if configured is None else configured


def read_fill_token(model: Any, tokenizer: Any, token: str | None) -> int:
    """Return the id that replaces a removed token."""
    if token is not None:
        ids = tokenizer.encode(token, add_special_tokens=False)
        if len(ids) != 1 or (ids[0] == tokenizer.unk_token_id and token != tokenizer.unk_token):
            raise ValueError(f"fill_token must be one token of the vocabulary, got {token!r}.")
        return int(ids[0])
    # These two would move the place at which a model reads its answer.
    avoided = (None, padding_id(model, tokenizer), tokenizer.eos_token_id)
    blank = tokenizer.encode(" ", add_special_tokens=False)[:1]
    for candidate in (tokenizer.mask_token_id, tokenizer.unk_token_id, *blank):
        if candidate not in avoided:
            return int(candidate)
    raise ValueError("tokenizer has no mask or unknown token: pass fill_token.")
