"""``explain``: from pictures to their sets of pixels."""

from typing import Any

from torch import Tensor, nn
from typing_extensions import Unpack

from captum_suffnec.attr import UnifiedMask
from captum_suffnec.core.model.decision import format_class_names
from captum_suffnec.core.model.labels import read_classes
from captum_suffnec.core.model.readout import Activation
from captum_suffnec.frontends.image.processing import colour_map, pixel_values
from captum_suffnec.frontends.image.reading import list_images, read_images
from captum_suffnec.frontends.image.result import ImageExplanation
from captum_suffnec.frontends.text.classifier import head_activation, label_names
from captum_suffnec.interface.keywords import ExplainKeywords
from captum_suffnec.interface.signatures import public
from captum_suffnec.runs.targets import predicted_classes


@public()
def explain(
    model: Any,
    processor: Any,
    images: Any,
    *,
    alpha: float = 0.5,
    target: Any = None,
    activation: Activation = "auto",
    baselines: Any = None,
    feature_mask: Any = None,
    **options: Unpack[ExplainKeywords],
) -> ImageExplanation:
    """Find the pixels of each picture that an image classifier needs.

    Pictures are read as a viewer shows them: upright, and on white where they are transparent.

    Args:
        model: A Hugging Face model whose ``logits`` have one row per image.
        processor: Its image processor, which resizes, crops and normalises.
        images: A file, a PIL image or a uint8 array, or a list of them of any sizes.
        target: A class index or name, or one per image. Default: the predicted class.
        activation: As for ``UnifiedMask``. ``"auto"`` is a sigmoid for a multi-label or one-logit
            head, nothing for a regression head, and else a softmax.
        baselines: What replaces a removed pixel, on the processor's scale. Default: 0, which is
            grey if it normalises.
        feature_mask: Integer ids that group the pixels of the processor's crop into features.

    Returns:
        The sets, on the crop that the model saw. Its ``plot()`` shows them.

    Raises:
        FileNotFoundError: A path is no file.
        TypeError: An image is none of those, or the model is not from Hugging Face.
        ValueError: A file is no image, a name is no class, or the processor's crops differ in size.

    Example:
        >>> result = image.explain(model, processor, "cat.jpg", alpha=1, target="tabby")
        >>> result.plot().savefig("cat.png")
    """
    _check_parts(model, processor)
    entries, given = list_images(images), options.get("class_names")
    labels = label_names(model) if given is None else format_class_names(given)
    classes = None if target is None else read_classes(target, labels, len(entries), "target")
    mode = "L" if getattr(model.config, "num_channels", 3) == 1 else "RGB"
    x = pixel_values(processor, read_images(entries, mode)).to(next(model.parameters()))
    if classes is None:
        classes = _predicted(model, x, options.get("internal_batch_size"))
    activation = head_activation(model) if activation == "auto" else activation
    method = UnifiedMask(model, alpha=alpha, activation=activation)
    result = method.explain(x, baselines, classes, None, feature_mask, **options)
    return ImageExplanation(
        **vars(result),
        pixel_values=x,
        colours=colour_map(processor, mode).repeat(len(x), 1, 1).to(x.device),
        target=classes.to(x.device),
        labels=[labels.get(index, str(index)) for index in classes.tolist()],
    )


def _check_parts(model: Any, processor: Any) -> None:
    if not (isinstance(model, nn.Module) and hasattr(model, "config")):
        raise TypeError(
            "model must come from AutoModelForImageClassification.from_pretrained(name), got "
            f"{type(model).__name__}. For any other model, use UnifiedMask on its input tensor."
        )
    if not hasattr(processor, "from_pretrained"):
        raise TypeError(
            "processor must come from AutoImageProcessor.from_pretrained(name), got "
            f"{type(processor).__name__}."
        )


def _predicted(model: Any, x: Tensor, rows: int | None) -> Tensor:
    classes = predicted_classes(model, {"inputs": x, "internal_batch_size": rows})
    if classes is None:
        raise ValueError(
            "model must give (images, classes) logits. For other heads, use UnifiedMask with a "
            "function that picks the output."
        )
    return classes
