"""``survey``: read the arguments, run the batches and hand over their store."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from typing_extensions import Unpack

from captum_suffnec.attr.base import SetAttribution
from captum_suffnec.attr.keywords import ProposalKeywords
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.interface.keywords import CaptumKeywords, PoolKeywords, StartKeywords
from captum_suffnec.interface.signatures import public
from captum_suffnec.runs.data import CLASSES, PER_EXAMPLE, Arguments, Destination
from captum_suffnec.runs.folder import RunFolder
from captum_suffnec.runs.identity import fingerprint
from captum_suffnec.runs.items import Items
from captum_suffnec.runs.loop import Loop, read_seed
from captum_suffnec.runs.reader import Reader
from captum_suffnec.runs.workers import join_workers
from captum_suffnec.surveys.jobs import ClassJob, FunctionJob
from captum_suffnec.surveys.result import KIND, Survey
from captum_suffnec.surveys.store import Parts, Spooled, Stored

_OF_THE_METHOD = {
    name: TypeError(f"{name} belongs to the method: pass it to the class, or bind it with partial.")
    for name in ("alpha", "activation", "distance", "layer")
}


class SurveyKeywords(CaptumKeywords, ProposalKeywords, StartKeywords, PoolKeywords, total=False):
    """The keywords of any class's ``explain``."""


@public(refuses=_OF_THE_METHOD)
def survey(
    method: SetAttribution | Callable[..., Explanation],
    data: Any,
    output_dir: str | PathLike[str] | None = None,
    *,
    batch_size: int = 32,
    device: torch.device | str | None = None,
    distributed: bool | None = None,
    tokenizer: Any = None,
    **options: Unpack[SurveyKeywords],
) -> Survey:
    """Explain a whole data set, to see what the model relies on.

    Memory holds one batch at a time. Under ``torchrun`` the batches are shared out, and every
    process gets the whole result. Keywords that are not listed first go to ``method.explain``.

    Args:
        method: An object such as ``NecessaryMask(model, activation="softmax")``, or a front end
            that lacks only its examples, such as ``partial(text.explain, model, tokenizer)``.
        data: For an object: a tensor or a tuple of tensors; or a ``Dataset``, ``DataLoader`` or
            list whose batches are inputs, ``(inputs, target)``, or dicts of ``inputs`` and
            per-example arguments. For a front end: a list of its examples, or a DataFrame.
        output_dir: A folder for the sets and small copies of the inputs, batch by batch. The same
            call resumes from it. Default: a temporary file.
        batch_size: Examples per batch, unless ``data`` comes in batches.
        device: Where batches of tensors go. Default: to the model's parameters.
        distributed: Under ``torchrun``, whether every process makes this call. Default: work
            alone unless all of them make it within 20 seconds.
        tokenizer: Turns ids into tokens, where an object explains them at a ``layer``.
        target: As in Captum, or ``"predicted"`` to ignore the data's labels. Default: those
            labels, or else a classifier's predicted class.

    Returns:
        Every example's explanation, and their summary.

    Raises:
        TypeError: ``method`` is neither of those.
        ValueError: ``output_dir`` holds another run, or is in use; or the data's order is not
            fixed, where ``output_dir`` or ``torchrun`` needs that.

    Example:
        >>> result = survey(NecessaryMask(model, activation="softmax"), loader, "sets")
        >>> result.to_html("survey.html")
    """
    keywords: Arguments = {name: one for name, one in options.items() if one is not None}
    job, reader = _plan(method, data, keywords, batch_size, device, tokenizer)
    folder = None if output_dir is None else RunFolder(Path(output_dir).absolute(), KIND)
    store = Spooled() if folder is None else Stored(folder)
    with (
        join_workers(_call_name(method, keywords), distributed) as workers,
        torch.random.fork_rng([]),  # a loader draws a seed each time that it starts
    ):
        if isinstance(reader, Reader) and (folder or workers.count > 1):
            workers.agree(lambda: reader.require_fixed_order(by_position=False))
        Loop(job, reader, workers, read_seed(keywords.get("seed", 0))).run(folder, store.add)
        store.share(workers)
    if not store.batches:
        raise ValueError("data yielded no batches.")
    return Survey(Parts(store))


def _call_name(method: Any, keywords: Arguments) -> str:
    """Equal in the processes that ask the same question, whatever their devices."""
    function = getattr(method, "func", method)
    asked = keywords | getattr(method, "keywords", {}) | {"": getattr(method, "alpha", None)}
    plain = {name: one for name, one in asked.items() if isinstance(one, str | int | float)}
    plain.pop("internal_batch_size", None)
    return fingerprint((KIND, getattr(function, "__name__", type(function).__name__), plain))


def _plan(
    method: Any, data: Any, keywords: Arguments, batch_size: int, device: Any, tokenizer: Any
) -> tuple[ClassJob, Reader] | tuple[FunctionJob, Items]:
    is_ours = isinstance(method, SetAttribution)
    if not is_ours and (isinstance(method, type) or not callable(method)):
        raise TypeError(
            "method must be an object such as NecessaryMask(model), or a front end such as "
            f"partial(text.explain, model, tokenizer); got {method!r:.60}. To score other "
            "attributions, use metrics.compare."
        )
    each = (*PER_EXAMPLE, *CLASSES, "start") if is_ours else CLASSES
    following = {name: one for name, one in keywords.items() if name in each}
    shared = {name: one for name, one in keywords.items() if name not in each}
    if not is_ours:
        return FunctionJob(method, shared), Items(data, following, batch_size)
    destination = Destination(method.forward_func, device)
    reader = Reader(data, following, batch_size, "data", destination)
    return ClassJob(method, shared, destination, tokenizer), reader
