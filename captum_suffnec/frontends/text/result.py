"""The explanation of some texts, put together from those of each length."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

from torch import Tensor
from torch.nn.functional import pad

from captum_suffnec.core.explanation import Explanation
from captum_suffnec.frontends.text.encoding import Batch
from captum_suffnec.visualization import HighlightedText
from captum_suffnec.visualization.highlight import html_table


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TextExplanation(Explanation):
    """An :class:`Explanation` whose ``mask`` and ``attributions`` are ``(texts, tokens)``.

    Attributes:
        input_ids: The padded token ids. ``baselines`` has -1 where one would be deleted.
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


def annotated(
    result: Explanation, batch: Batch, classes: Tensor, labels: dict[int, str]
) -> TextExplanation:
    """Restate a batch's result on its tokens and characters."""
    assert isinstance(result.mask, Tensor) and isinstance(result.attributions, Tensor)
    mask, attributions = result.mask[..., 0], result.attributions[..., 0]
    chosen = []
    for text, groups, own, scores in zip(
        batch.texts, batch.groups, mask, attributions, strict=True
    ):
        ranked = groups[own][scores[own].argsort(descending=True)].tolist()
        chosen.append([text.spans[group] for group in dict.fromkeys(ranked)])
    shown = [text.shown for text in batch.texts]
    names = [[text[slice(*span)] for span in own] for text, own in zip(shown, chosen, strict=True)]
    restated: dict[str, Any] = {
        "mask": mask,
        "attributions": attributions,
        "baselines": batch.emptied,
    }
    restated["selected_names"] = names
    return TextExplanation(
        **vars(result) | restated,
        input_ids=batch.ids,
        target=classes,
        labels=[labels.get(index, str(index)) for index in classes.tolist()],
        texts=shown,
        spans=[list(map(list, own)) for own in chosen],
    )


def joined(parts: list[TextExplanation], numbers: list[int], padding_id: int) -> TextExplanation:
    """Join results whose texts have these ``numbers``, in order and padded on the right."""
    order = sorted(range(len(numbers)), key=numbers.__getitem__)
    padding = {"input_ids": padding_id, "baselines": padding_id, "mask": 0, "attributions": 0}
    width = max(part.input_ids.shape[1] for part in parts)

    def padded(part: TextExplanation) -> TextExplanation:
        room = (0, width - part.input_ids.shape[1])
        wide = {name: pad(getattr(part, name), room, value=one) for name, one in padding.items()}
        return replace(part, **cast(dict[str, Any], wide))

    return cast(TextExplanation, Explanation.concat(map(padded, parts)))[order]
