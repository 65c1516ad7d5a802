"""``explain``: from strings to their sets of words."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

from torch import Tensor
from typing_extensions import Unpack

from captum_suffnec import progress
from captum_suffnec.attr import UnifiedMask
from captum_suffnec.core.model.finite import numbered
from captum_suffnec.core.model.labels import read_classes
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
    GoalKeywords,
    RunKeywords,
    SizeKeywords,
    ToleranceKeywords,
)
from captum_suffnec.interface.signatures import public
from captum_suffnec.solvers import Solver

_SET_HERE = {
    name: TypeError(f"text.explain sets {name} itself: use fill_token, removal and unit.")
    for name in ("baselines", "reference", "fixed", "feature_mask")
}


class TextKeywords(
    GoalKeywords, SizeKeywords, ToleranceKeywords, RunKeywords, BudgetKeywords, total=False
):
    """The keywords that ``explain`` hands on to ``UnifiedMask.explain``."""


@public(refuses=_SET_HERE)
def explain(
    model: Any,
    tokenizer: Any,
    texts: str | Sequence[str | tuple[str, str]],
    *,
    alpha: float = 0.5,
    unit: Literal["sentence", "word", "token"] = "word",
    removal: Literal["mask", "delete"] = "mask",
    target: Any = None,
    fill_token: str | None = None,
    activation: Activation = "auto",
    solver: str | Solver = "auto",
    start: Tensor | None = None,
    **options: Unpack[TextKeywords],
) -> TextExplanation:
    """Find the words of each text that a sequence classifier needs.

    Every prediction is that of a plain pass over what is left of one text, with no padding.
    Special tokens stay fixed. In a long text, gradients on the embeddings guide the search.

    Args:
        model: A Hugging Face model whose ``logits`` have one row per text.
        tokenizer: Its tokenizer; a fast one, which knows character offsets.
        texts: One string, or a list of strings or of pairs, such as ``(query, passage)``.
        unit: Whether a feature is a sentence, a whole word or one token.
        removal: Whether a removed token becomes the fill token, or is left out.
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
    if removal not in ("mask", "delete") or (removal == "delete" and fill_token is not None):
        raise ValueError(
            f"removal must be 'mask', or 'delete' with no fill_token, got {removal!r}."
        )
    fill_id, labels = read_fill_token(model, tokenizer, fill_token), label_names(model)
    classifier = Classifier(model, fill_id, deletes=removal == "delete")
    parts = batches(model, tokenizer, texts, unit, classifier.removed_id)
    numbers = [number for batch in parts for number in batch.numbers]
    given = None if target is None else read_classes(target, labels, len(numbers), "target")
    rival = options.pop("rival", None)
    rivals = None if rival is None else read_classes(rival, labels, len(numbers), "rival")

    @cache
    def predicted(batch: Batch) -> Tensor:
        return classifier.predicted_classes(batch, options.get("internal_batch_size"))

    def search(batch: Batch, activation: Activation) -> TextExplanation:
        classes = predicted(batch) if given is None else given[batch.numbers].to(batch.ids.device)
        if rivals is not None:
            options["rival"] = rivals[batch.numbers]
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
        return annotated(result, batch, classes, labels)

    def search_all(activation: Activation) -> TextExplanation:
        results = [search(batch, activation) for batch in progress.through(parts)]
        return joined(results, numbers, padding_id(model, tokenizer) or 0)

    if rivals is not None and head_activation(model) == "softmax":
        for batch in parts:
            _check_rivals(batch, predicted(batch), rivals)
    if activation != "auto":
        return search_all(activation)
    try:
        return search_all(head_activation(model))
    except ProbabilitiesError:
        return search_all(None)


def _check_rivals(batch: Batch, predicted: Tensor, rivals: Tensor) -> None:
    for number, own in zip(batch.numbers, predicted.tolist(), strict=True):
        if own == rivals[number]:
            raise ValueError(
                f"rival is already the model's decision for texts[{number}]. Leave that text out, "
                "or give one rival for each text."
            )
