"""One batch of a survey as plain values, and as the summary reads it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from captum_suffnec.core.arguments import Tensors
from captum_suffnec.core.explanation import Explanation, family
from captum_suffnec.core.model.extras import map_parts
from captum_suffnec.runs.folder import Record
from captum_suffnec.surveys.packing import pack, unpack
from captum_suffnec.visualization.highlight import HighlightedText
from captum_suffnec.visualization.image import own_colours
from captum_suffnec.visualization.thumbnails import small_picture, with_set

SETS = "sets"  # the name of a survey's one entry in a record
NO_CLASS = -1
_MOST_COLUMNS = 4096
_LISTED = 12
_EXACT_RANKS, _INNER_STEPS, _STEPS_PER_HALVING = 3 * 64 * 64, 128, 4


def make_entry(
    result: Explanation, classes: Tensor | None, x: Tensor | None, tokens: list[list[str]] | None
) -> Record:
    """The whole result, and as much of its first input ``x`` as a gallery shows."""
    entry: Record = {"errors": [], "kind": type(result).__name__, "length": len(result)}
    values = result._values() | {"attributions": map_parts(_coarse, result.attributions)}
    entry["fields"] = {name: pack(value) for name, value in values.items()}
    entry["classes"] = [NO_CLASS] * len(result) if classes is None else classes.tolist()
    if tokens is not None:
        return entry | {"tokens": tokens}
    if x is None or not x.numel():
        return entry
    if x.dim() == 2 and x.shape[1] <= _MOST_COLUMNS and not result.checks:
        return entry | {"columns": pack(x)}
    pictures = [small_picture(one, own_colours(result, i)) for i, one in enumerate(x)]
    return entry | {"pictures": pictures}


def _coarse(attributions: Tensor) -> Tensor:
    """Round a long ranking, which would take most of the space, away from 0.5."""
    if attributions[0].numel() <= _EXACT_RANKS:
        return attributions
    inside = (attributions * _INNER_STEPS).ceil() / _INNER_STEPS
    outside = ((attributions.log2() * _STEPS_PER_HALVING).floor() / _STEPS_PER_HALVING).exp2()
    return inside.where(attributions > 0.5, outside)


@dataclass(frozen=True)
class Part:
    """A stored batch. Each view of it decodes only what it needs."""

    start: int
    entry: Record

    @classmethod
    def of(cls, record: Record) -> "Part":
        return cls(record["start"], record["methods"][SETS])

    @property
    def examples(self) -> range:
        return range(self.start, self.start + self.entry["length"])

    @cached_property
    def explanation(self) -> Explanation:
        return self._built(hollow=False)

    @cached_property
    def numbers(self) -> Explanation:
        """The explanation without the values of its picture-sized tensors."""
        return self._built(hollow=True)

    def _built(self, hollow: bool) -> Explanation:
        kinds = {cls.__name__: cls for cls in family(Explanation)}
        values = {name: unpack(one, hollow) for name, one in self.entry["fields"].items()}
        return kinds[self.entry["kind"]](**values)

    def field(self, name: str) -> Any:
        """One attribute of the explanation, or None if it has no such."""
        return unpack(self.entry["fields"].get(name, pack(None)))

    @cached_property
    def masks(self) -> Tensors:
        """One for each input. A token's embedding counts as one place."""
        mask = self.field("mask")
        if "tokens" in self.entry:
            return (mask.reshape(*mask.shape[:2], -1).any(2),)
        return mask if isinstance(mask, tuple) else (mask,)

    @cached_property
    def classes(self) -> Tensor:
        return torch.tensor(self.entry["classes"])

    @property
    def class_names(self) -> dict[int, str]:
        labels = zip(self.entry["classes"], self.field("labels") or (), strict=False)
        return dict(labels) | (self.field("class_names") or {})

    @property
    def is_text(self) -> bool:
        return "tokens" in self.entry or "texts" in self.entry["fields"]

    @cached_property
    def names(self) -> list[list[str]] | None:
        """What each set holds, if its features are named, or are columns or words."""
        names = self.field("selected_names")
        if names is None and "tokens" in self.entry:
            rows = zip(self.entry["tokens"], self.masks[0].tolist(), strict=True)
            names = [[t for t, lit in zip(*row, strict=True) if lit] for row in rows]
        if names is None and "columns" in self.entry and len(self.masks) == 1:
            names = [[f"column {j}" for j in own] for own in self.numbers._chosen() or ()]
        return names

    def view(self, i: int) -> str | HighlightedText:
        """An example with its set: a base64 JPEG, or else text."""
        if "pictures" in self.entry:
            return with_set(self.entry["pictures"][i], self.masks[0][i])
        if "tokens" in self.entry:
            return _highlighted(self.entry["tokens"][i], self.masks[0][i].tolist())
        if self.is_text:
            return HighlightedText(self.field("texts")[i], self.field("spans")[i])
        lines = self._lines(i)
        more = [f"and {len(lines) - _LISTED} more"] * (len(lines) > _LISTED)
        return HighlightedText("\n".join(lines[:_LISTED] + more) or "empty set", ())

    def _lines(self, i: int) -> list[str]:
        """The set's columns with their values, or else its names."""
        if "values" in (own := self.numbers[i]._columns()):
            return [f"{name} = {value}" for name, value in own["values"][0].items()]
        if "columns" not in self.entry:
            return self.names[i] if self.names else []
        x, names = unpack(self.entry["columns"])[i], self.field("feature_names") or ()
        if len(names) != len(x):
            names = [f"column {j}" for j in range(len(x))]
        return [f"{names[j]} = {x[j].item():.4g}" for j in self.masks[0][i].nonzero()[:, 0]]


def _highlighted(tokens: list[str], chosen: list[bool]) -> HighlightedText:
    text, spans = "", []
    for token, lit in zip(tokens, chosen, strict=True):
        spans += [(len(text), len(text) + len(token))] * lit
        text += token and f"{token} "
    return HighlightedText(text.rstrip(), spans)
