"""A Hugging Face classifier as a function of which tokens are kept."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from captum_suffnec.core.model.calling import Model, borrowed
from captum_suffnec.core.model.extras import Each
from captum_suffnec.core.model.readout import Activation
from captum_suffnec.frontends.text.encoding import Batch, text_config

DELETED = -1  # the id of a token that is left out
_TOKENS_PER_PASS = 4096


class Classifier(nn.Module):
    """Its layer ``gate`` gives 1 for a kept token and 0 for a removed one.

    The model always gets plain ids, with the removed ones masked or deleted, so a hard set's
    prediction is that of a plain pass. A gradient only guides a search. It goes through the
    embeddings of the masked text, also where tokens are deleted.

    Attributes:
        removed_id: Marks a removed token in the inputs.
    """

    def __init__(self, model: nn.Module, fill_id: int, deletes: bool) -> None:
        super().__init__()
        self.model, self.fill_id, self.gate = model, fill_id, nn.Identity()
        self.removed_id = DELETED if deletes else fill_id
        self.training = self.gate.training = model.training

    def forward(self, ids: Tensor, extra: dict[str, Tensor]) -> Any:
        gate = self.gate((ids != self.removed_id).float().unsqueeze(2))
        kept = gate > 0.5
        masked, share = ids.where(kept.squeeze(2), self.fill_id), gate - kept.float()
        blending = self._blending(ids, masked, share) if gate.requires_grad else nullcontext()
        with blending, _taking_batches(self.model):
            if self.removed_id == DELETED and not gate.requires_grad:
                return self._shortened({"input_ids": masked, **extra}, kept.squeeze(2))
            return self.model(input_ids=masked, **extra)

    def _shortened(self, inputs: dict[str, Tensor], kept: Tensor) -> Tensor:
        """The logits of the kept tokens alone. Rows of one length share a pass, with no padding."""
        kept[:, 0] |= ~kept.any(1)  # no model takes a text without tokens: one fill stands in
        lengths, order, parts = kept.sum(1), [], []
        for length in lengths.unique().tolist():
            rows = (lengths == length).nonzero()[:, 0]
            own = {name: one[rows][kept[rows]].view(-1, length) for name, one in inputs.items()}
            output = self.model(**own)
            order.append(rows)
            parts.append(getattr(output, "logits", output))
        return torch.cat(parts)[torch.cat(order).argsort()]

    def _blending(
        self, ids: Tensor, masked: Tensor, share: Tensor
    ) -> AbstractContextManager[object]:
        """Move each embedding by a share of the way from the fill token to its own."""
        embedding = _embedding(self.model)
        with torch.no_grad():
            way = embedding(ids) - embedding(ids.new_full((1, 1), self.fill_id))

        def hook(_module: nn.Module, args: Any, output: Tensor) -> Tensor:
            handle.remove()  # a decoder may share the module
            shift = (share * way).to(output.dtype)
            square = output.shape[:2] == ids.shape == ids.T.shape
            if len(output) != len(ids) or (square and not args[0].equal(masked)):  # time is first
                return output + shift.transpose(0, 1)
            # Some models pad inside their forward pass.
            return output + nn.functional.pad(shift, (0, 0, 0, output.shape[1] - ids.shape[1]))

        handle = embedding.register_forward_hook(hook)
        return handle

    def predicted_classes(self, batch: Batch, rows: int | None) -> Tensor:
        everyone = torch.arange(len(batch.ids), device=batch.ids.device)
        model = Model(self, arguments_of(batch), torch.zeros_like(everyone))
        model.rows_per_pass = rows or max(1, _TOKENS_PER_PASS // batch.ids.shape[1])
        with torch.no_grad(), borrowed(self, everyone.device):
            logits = torch.cat(model.in_passes(lambda own: model((batch.ids[own],), own), everyone))
        if logits.dim() != 2:
            raise ValueError(
                f"model must give (texts, classes) logits, got {tuple(logits.shape)}. For other "
                "heads, use UnifiedMask with a function that picks the output, and for a language "
                "model, text.explain_answer."
            )
        return logits.argmax(1)


def arguments_of(batch: Batch) -> tuple[dict[str, Each]]:
    """The extra arguments of a :class:`Classifier`."""
    return ({name: Each(values) for name, values in batch.extra.items()},)


def label_names(model: Any) -> dict[int, str]:
    return dict(model.config.id2label or {})


def head_activation(model: Any) -> Activation:
    """What the head was trained under."""
    problem = getattr(model.config, "problem_type", None)
    if problem == "regression":
        return None
    independent = problem == "multi_label_classification" or len(label_names(model)) == 1
    return "sigmoid" if independent else "softmax"


def _embedding(model: Any) -> nn.Module:
    encoder = model.base_model.get_encoder() if model.config.is_encoder_decoder else model
    return encoder.get_input_embeddings()


@contextmanager
def _taking_batches(model: Any) -> Iterator[None]:
    """A decoder refuses a batch unless it has a padding id, so lend it one that no token has."""
    config = text_config(model)
    if getattr(config, "pad_token_id", 0) is not None:
        yield
        return
    config.pad_token_id = -1
    try:
        yield
    finally:
        config.pad_token_id = None
