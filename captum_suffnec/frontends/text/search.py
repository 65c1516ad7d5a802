"""``explain``: from strings to their sets of words."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from typing_extensions import Unpack

from captum_suffnec import progress
from captum_suffnec.attr import UnifiedMask
from captum_suffnec.core.model.finite import numbered
from captum_suffnec.core.model.probabilities import ProbabilitiesError
from captum_suffnec.core.model.readout import Activation
from captum_suffnec.frontends.text.classifier import (
    Classifier,
    arguments_of,
    head_activation,
    label_names,
)
from captum_suffnec.frontends.text.encoding import Batch, batches, padding_id, read_fill_token
from captum_suffnec.frontends.text.result import TextExplanation, annotated, joined
from captum_suffnec.interface.keywords import (
    BudgetKeywords,
    RunKeywords,
    SizeKeywords,
    ToleranceKeywords,
)
from captum_suffnec.interface.signatures import public
from captum_suffnec.solvers import Solver

_SET_HERE = {
    name: TypeError(f"text.explain sets {name} itself: use fill_token and unit.")
    for name in ("baselines", "reference", "fixed", "feature_mask")
}


class TextKeywords(SizeKeywords, ToleranceKeywords, RunKeywords, BudgetKeywords, total=False):
    """The keywords that ``explain`` hands on to ``UnifiedMask.explain``."""


@public(refuses=_SET_HERE)
def explain(
    model: Any,
    tokenizer: Any,
    texts: str | Sequence[str | tuple[str, str]],
    *,
    alpha: float = 0.5,
    unit: Literal["word", "token"] = "word",
    target: Any = None,
    fill_token: str | None = None,
    activation: Activation = "auto",
    solver: str | Solver = "auto",
    start: Tensor | None = None,
    **options: Unpack[TextKeywords],
) -> TextExplanation:
    """Find the words of each text that a sequence classifier needs.

    Every prediction is that of a plain pass over one text's masked ids, with no padding.
    Special tokens stay fixed. In a long text, gradients on the embeddings guide the search.

    Args:
        model: A Hugging Face model whose ``logits`` have one row per text.
        tokenizer: Its tokenizer; a fast one, which knows character offsets.
        texts: One string, or a list of strings or of pairs, such as ``(query, passage)``.
        unit: Whether a feature is a whole word or one token.
        target: A class index or name, or one per text. Default: the predicted class.
        fill_token: What replaces a removed token. Default: the mask token, or else the
            unknown token, or else a space.
        activation: As for ``UnifiedMask``. ``"auto"`` is a sigmoid for a multi-label or one-logit
            head, nothing for a regression head or for probabilities, and else a softmax.
        start: Scores or a bool set to start from, shaped like the result's ``input_ids``.

    Returns:
        The sets, as ``(texts, tokens)`` tensors and as marks in the texts.

    Raises:
        TypeError: A text is not a string or a pair of them.
        ValueError: A text is longer than the model takes, or the tokenizer is not a fast one.

    Example:
        >>> print(text.explain(model, tokenizer, ["A dull, lifeless film."], alpha=1))
    """
    classifier = Classifier(model, read_fill_token(model, tokenizer, fill_token))
    parts = batches(model, tokenizer, texts, unit, classifier.fill_id)
    numbers = [number for batch in parts for number in batch.numbers]
    given = None if target is None else _read_targets(target, label_names(model), len(numbers))

    def search(batch: Batch, activation: Activation) -> TextExplanation:
        if given is None:
            classes = classifier.predicted_classes(batch, options.get("internal_batch_size"))
        else:
            classes = given[batch.numbers].to(batch.ids.device)
        method = UnifiedMask(classifier, alpha=alpha, activation=activation, layer=classifier.gate)
        with numbered(batch.numbers):
            result = method.explain(
                batch.ids,
                batch.emptied,
                classes,
                arguments_of(batch),
                batch.groups,
                fixed=batch.fixed,
                solver=solver,
                start=None if start is None else start[batch.numbers, : batch.ids.shape[1]],
                **options,
            )
        return annotated(result, batch, classes, label_names(model))

    def search_all(activation: Activation) -> TextExplanation:
        results = [search(batch, activation) for batch in progress.through(parts)]
        return joined(results, numbers, padding_id(model, tokenizer) or 0)

    if activation != "auto":
        return search_all(activation)
    try:
        return search_all(head_activation(model))
    except ProbabilitiesError:
        return search_all(None)


def _read_targets(target: Any, labels: dict[int, str], n: int) -> Tensor:
    by_name = {name: index for index, name in labels.items()}
    entries = target.tolist() if hasattr(target, "tolist") else target
    entries = entries if isinstance(entries, list | tuple) else [entries]
    if any(isinstance(entry, str) and entry not in by_name for entry in entries):
        raise ValueError(f"target must be a class index or one of {list(by_name)}, got {target!r}.")
    if len(entries) not in (1, n):
        raise ValueError(f"target has {len(entries)} entries for {n} texts.")
    return torch.tensor([by_name.get(entry, entry) for entry in entries]).expand(n)
