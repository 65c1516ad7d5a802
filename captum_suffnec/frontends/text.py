"""From a Hugging Face classifier, its tokenizer and strings to explanations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor, nn

from captum_suffnec.attr import UnifiedMask
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.model.calling import Model, borrowed
from captum_suffnec.core.model.readout import Activation
from captum_suffnec.solvers import Gumbel, PenalizedGumbel, Swap
from captum_suffnec.visualization import HighlightedText
from captum_suffnec.visualization.highlight import html_table

Span = tuple[int, int]
_BETWEEN = " | "  # the two texts of a pair, where they are shown as one
_LONG_TEXT = 32  # tokens or words; above this, gradients on the embeddings spare many passes
_TOKENS_PER_PASS = 4096


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TextExplanation(Explanation):
    """An :class:`Explanation` whose ``mask`` and ``attributions`` are ``(texts, tokens)``.

    Attributes:
        input_ids: The padded token ids.
        target: The class explained for each text.
        labels: Those classes' names.
        texts: The strings.
        spans: The ``[start, stop]`` characters of each text's set.
    """

    input_ids: Tensor
    target: Tensor
    labels: list[str]
    texts: list[str]
    spans: list[list[list[int]]]

    @cached_property
    def highlights(self) -> list[HighlightedText]:
        """Each text with its set marked."""
        return list(map(HighlightedText, self.texts, self.spans))

    def _cells(self, i: int) -> dict[str, str]:
        cells = super()._cells(i)
        del cells["features"]
        label = HighlightedText(self.labels[i], ()).to_plain()
        return cells | {"label": label, "text": " ".join(repr(self.highlights[i]).split())}

    def _repr_html_(self) -> str:
        rows = enumerate(self.highlights)
        return html_table([self._cells(i) | {"text": highlight} for i, highlight in rows])


def explain(
    model: Any,
    tokenizer: Any,
    texts: str | Sequence[str | tuple[str, str]],
    *,
    alpha: float = 0.5,
    unit: Literal["word", "token"] = "word",
    target: Any = None,
    fill_token: str | None = None,
    activation: Activation = "softmax",
    solver: Any = "auto",
    **options: Any,
) -> TextExplanation:
    """Find the words of each text that a sequence classifier needs.

    Padding and special tokens stay fixed. Short texts are searched on their token ids, and
    long ones with the help of gradients on their embeddings.

    Args:
        model: A Hugging Face model whose ``logits`` have one row per text.
        tokenizer: Its tokenizer; a fast one, which knows character offsets.
        texts: One string, or a list of strings or of pairs, such as ``(query, passage)``.
        alpha: 1 for a sufficient set, 0 for a necessary one, between them for both.
        unit: Whether a feature is a whole word or one token.
        target: A class index or name, or one per text. Default: the predicted class.
        fill_token: What replaces a removed token. Default: the mask token, or else the
            unknown token, or else a space.
        activation: As for ``UnifiedMask``. Multi-label and one-logit models need ``"sigmoid"``.
        solver: As for ``UnifiedMask.explain``.
        **options: ``size``, ``atol``, ``rtol``, ``seed``, ``show_progress`` and
            ``internal_batch_size``, as for ``UnifiedMask.explain``.

    Example:
        >>> print(text.explain(model, tokenizer, ["A dull, lifeless film."], alpha=1))
    """
    if taken := options.keys() & {"baselines", "reference", "fixed", "feature_mask"}:
        raise TypeError(f"text.explain sets {', '.join(taken)} itself: use fill_token and unit.")
    if hasattr(model, "score") and model.config.pad_token_id is None:
        raise ValueError(
            "model is a decoder with no padding id, so it takes no batches. "
            "Set model.config.pad_token_id = tokenizer.eos_token_id."
        )
    entries = _read_texts(texts)
    batch = _encode(model, tokenizer, entries, unit)
    classifier = _Classifier(model, list(batch.extra))
    extra = tuple(batch.extra.values())
    classes = _targets(classifier, batch.ids, extra, target, options.get("internal_batch_size"))
    long = max(map(len, batch.spans)) > _LONG_TEXT and solver == "auto"
    guided = solver in ("gumbel", "swap") or isinstance(solver, Gumbel | PenalizedGumbel | Swap)
    layer = _embeddings(model) if long or guided else None
    result = UnifiedMask(classifier, alpha=alpha, activation=activation, layer=layer).explain(
        batch.ids,
        baselines=batch.ids.where(batch.fixed, _fill_id(model, tokenizer, fill_token)),
        target=classes,
        additional_forward_args=extra,
        feature_mask=batch.groups,
        fixed=batch.fixed,
        solver=solver,
        **options,
    )
    return _annotate(result, list(map(_BETWEEN.join, entries)), batch, classes, model)


class _Classifier(nn.Module):
    """Passes the tokenizer's other outputs by name."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names, self.training = model, names, model.training

    def forward(self, ids: Tensor, *extra: Tensor) -> Any:
        return self.model(input_ids=ids, **dict(zip(self.names, extra, strict=True)))


@dataclass(frozen=True)
class _Batch:
    ids: Tensor
    extra: dict[str, Tensor]
    fixed: Tensor
    groups: Tensor  # each token's index into its text's spans
    spans: list[list[Span]]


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


def _encode(model: Any, tokenizer: Any, texts: list[tuple[str, ...]], unit: str) -> _Batch:
    if unit not in ("word", "token"):
        raise ValueError(f"unit must be 'word' or 'token', got {unit!r}.")
    if not getattr(tokenizer, "is_fast", False):
        raise ValueError("tokenizer must be a fast one: load it with AutoTokenizer.")
    given = [parts if len(parts) == 2 else parts[0] for parts in texts]
    encoded = tokenizer(given, return_offsets_mapping=True, verbose=False)
    offsets = encoded.pop("offset_mapping")
    _check_lengths(model, tokenizer, encoded["input_ids"])
    spans, groups = [], []
    for row, parts in enumerate(texts):
        starts = [(len(parts[0]) + len(_BETWEEN)) * (one or 0) for one in encoded.sequence_ids(row)]
        places = [(at + a, at + b) for at, (a, b) in zip(starts, offsets[row], strict=True)]
        numbered_words = zip(starts, encoded.word_ids(row), strict=True)
        words = [None if word is None else at + word for at, word in numbered_words]
        own_spans, own_groups = _units(_BETWEEN.join(parts), words, places, unit)
        spans.append(own_spans)
        groups.append(own_groups)
    device = next(model.parameters()).device

    def padded(rows: list[list[int]], value: int) -> Tensor:
        # Always on the right, where padding does not move the tokens' positions.
        width = max(1, *map(len, rows))
        return torch.tensor([row + [value] * (width - len(row)) for row in rows], device=device)

    pad_id = _padding_id(model, tokenizer)
    ids, numbered = padded(encoded.pop("input_ids"), pad_id or 0), padded(groups, -1)
    extra = {name: padded(rows, 0) for name, rows in encoded.items()}
    return _Batch(ids, extra, numbered < 0, numbered.clamp_min(0), spans)


def _check_lengths(model: Any, tokenizer: Any, rows: list[list[int]]) -> None:
    limit = tokenizer.model_max_length
    limit = min(limit, getattr(model.config, "max_position_embeddings", None) or limit)
    for index, row in enumerate(rows):
        if len(row) > limit:
            raise ValueError(
                f"texts[{index}] has {len(row)} tokens, and the model takes {limit}. "
                "Shorten or split it as you do for prediction."
            )


def _units(
    text: str, words: list[int | None], offsets: list[Span], unit: str
) -> tuple[list[Span], list[int]]:
    """Each unit's characters, and each token's unit, or -1 for a special token."""
    spans: list[Span] = []
    groups = []
    for position, (word, (start, stop)) in enumerate(zip(words, offsets, strict=True)):
        if word is None:
            groups.append(-1)
            continue
        if unit == "word" and position and word == words[position - 1]:
            start = spans.pop()[0]
        spans.append((stop - len(text[start:stop].lstrip()), stop))
        groups.append(len(spans) - 1)
    return spans, groups


def _padding_id(model: Any, tokenizer: Any) -> int | None:
    configured = getattr(model.config, "pad_token_id", None)
    return tokenizer.pad_token_id if configured is None else configured


def _fill_id(model: Any, tokenizer: Any, token: str | None) -> int:
    if token is not None:
        ids = tokenizer.encode(token, add_special_tokens=False)
        if len(ids) != 1 or (ids[0] == tokenizer.unk_token_id and token != tokenizer.unk_token):
            raise ValueError(f"fill_token must be one token of the vocabulary, got {token!r}.")
        return int(ids[0])
    # A decoder reads its answer at the last token that is not padding, so avoid that id.
    blank = tokenizer.encode(" ", add_special_tokens=False)[:1]
    for candidate in (tokenizer.mask_token_id, tokenizer.unk_token_id, *blank):
        if candidate is not None and candidate != _padding_id(model, tokenizer):
            return int(candidate)
    raise ValueError("tokenizer has no mask or unknown token: pass fill_token.")


def _embeddings(model: Any) -> nn.Module:
    encoder = model.base_model.get_encoder() if model.config.is_encoder_decoder else model
    return encoder.get_input_embeddings()


def _targets(
    classifier: _Classifier, ids: Tensor, extra: tuple[Tensor, ...], target: Any, rows: int | None
) -> Tensor:
    if target is None:
        everyone = torch.arange(len(ids), device=ids.device)
        model = Model(classifier, extra, torch.zeros_like(everyone))
        chunks = everyone.split(rows or max(1, _TOKENS_PER_PASS // ids.shape[1]))
        with torch.no_grad(), borrowed(classifier, ids.device):
            logits = torch.cat([model((ids[chunk],), chunk) for chunk in chunks])
        if logits.dim() != 2:
            raise ValueError(
                f"model must give (texts, classes) logits, got {tuple(logits.shape)}. For other "
                "heads, use UnifiedMask with a function that picks the output."
            )
        return logits.argmax(1)
    by_name = {name: index for index, name in _label_names(classifier.model).items()}
    entries = target.tolist() if hasattr(target, "tolist") else target
    entries = entries if isinstance(entries, list | tuple) else [entries] * len(ids)
    if any(isinstance(entry, str) and entry not in by_name for entry in entries):
        raise ValueError(f"target must be a class index or one of {list(by_name)}, got {target!r}.")
    return torch.tensor([by_name.get(entry, entry) for entry in entries], device=ids.device)


def _label_names(model: Any) -> dict[int, str]:
    return dict(model.config.id2label or {})


def _annotate(
    result: Explanation, texts: list[str], batch: _Batch, classes: Tensor, model: nn.Module
) -> TextExplanation:
    mask, attributions = (_per_token(part) for part in (result.mask, result.attributions))
    chosen = []
    for spans, groups, own, scores in zip(
        batch.spans, batch.groups, mask, attributions, strict=True
    ):
        ranked = groups[own][scores[own].argsort(descending=True)].tolist()
        chosen.append([spans[group] for group in dict.fromkeys(ranked)])
    names = [[text[slice(*span)] for span in own] for text, own in zip(texts, chosen, strict=True)]
    labels = _label_names(model)
    return TextExplanation(
        **vars(replace(result, mask=mask, attributions=attributions, selected_names=names)),
        input_ids=batch.ids,
        target=classes,
        labels=[
            labels.get(index + len(labels) * (index < 0), str(index)) for index in classes.tolist()
        ],
        texts=texts,
        spans=[list(map(list, own)) for own in chosen],
    )


def _per_token(values: Any) -> Tensor:
    return values[..., 0].contiguous() if values.dim() == 3 else values
