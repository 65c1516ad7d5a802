"""``compare``: read the arguments, run the batches and gather the result."""

import warnings
from collections.abc import Callable, Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from typing_extensions import Unpack

from captum_suffnec.core.constraints import DEFAULT_SIZE, Size
from captum_suffnec.core.goals.question import Question
from captum_suffnec.core.selection import read_attributions
from captum_suffnec.interface.keywords import (
    CaptumKeywords,
    GameKeywords,
    GoalKeywords,
    OutputKeywords,
)
from captum_suffnec.interface.signatures import public
from captum_suffnec.metrics.comparison.measures import Cuts
from captum_suffnec.metrics.comparison.methods import Method, read_methods
from captum_suffnec.metrics.comparison.records import Records
from captum_suffnec.metrics.comparison.result import Comparison, to_comparison
from captum_suffnec.metrics.comparison.scoring import Scorer
from captum_suffnec.metrics.curves import THRESHOLDS
from captum_suffnec.runs.data import PER_EXAMPLE, Destination
from captum_suffnec.runs.folder import RunFolder
from captum_suffnec.runs.identity import fingerprint
from captum_suffnec.runs.loop import Loop, read_seed
from captum_suffnec.runs.reader import Reader
from captum_suffnec.runs.workers import join_workers

_SIZES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)
_NO_LAYER = ValueError("compare removes input features, so drop layer; methods may use their own.")


class CompareKeywords(CaptumKeywords, OutputKeywords, GameKeywords, GoalKeywords, total=False):
    """The problem on which the methods are scored."""


@public(refuses={"layer": _NO_LAYER})
def compare(
    model: Callable[..., Any],
    data: Any,
    methods: Any,
    *,
    size: int | float = DEFAULT_SIZE,
    sizes: Sequence[float] = _SIZES,
    thresholds: Sequence[float] = THRESHOLDS,
    absolute: bool = False,
    robust: bool | None = None,
    batch_size: int = 32,
    device: torch.device | str | None = None,
    output_dir: str | PathLike[str] | None = None,
    distributed: bool | None = None,
    **options: Unpack[CompareKeywords],
) -> Comparison:
    """Score attribution methods on a model, beside a random control.

    Under ``torchrun`` the batches are shared out, and every process gets the whole result.

    Args:
        model: The model, or any forward function.
        data: A tensor or a tuple of tensors; or a ``Dataset``, ``DataLoader`` or list whose
            batches are inputs, ``(inputs, target)``, or dicts of ``inputs`` and per-example
            arguments.
        methods: A dict by name, or a list. Each is a Captum object, a callable of
            ``(inputs, target=...)``, a pair of either with a dict of its own keywords, or a
            tensor of attributions for all the data. Layer attributions are upsampled.
        size: The top features on which the three gaps are measured, as a count (int) or a
            fraction (float). A method's own set is cut to this, and never filled up.
        sizes: Fractions for the curves and areas. 0 and 1 are added.
        thresholds: For the curves of the paper's Figure 4.
        robust: Whether to score each top set under other fills and views too, and rank the
            methods by that, so that none wins by drawing with its mask. This library's classes
            get it too. Default: yes for float inputs with ``smooth_dims``.
        batch_size: Examples per batch, if ``data`` is in memory or a ``Dataset``.
        device: Where batches go. Default: to the model's parameters, if it is a module.
        output_dir: A folder for results, batch by batch. The same call resumes from it.
        distributed: Under ``torchrun``, whether every process makes this call. Default: work
            alone unless all of them make it within 20 seconds.
        target: The output to explain, as in Captum. Default: a classifier's predicted class.
            Labels are ignored if the model has one output.
        goal: With ``"reach"`` or ``"decision"``, methods are ranked by the first of ``sizes`` at
            which they meet it, and this library's classes search for it.
        seed: For the control, ties, draws and the methods' own randomness.

    Returns:
        Every method's numbers on every example, which prints as a table.

    Raises:
        ValueError: ``output_dir`` holds another run, or is in use; or the data's order is not
            fixed, where ``output_dir``, ``torchrun`` or a ready tensor needs that.

    Warns:
        UserWarning: A method failed on some examples.

    Example:
        >>> methods = [(IntegratedGradients(model), {"n_steps": 20}), UnifiedMask(model)]
        >>> result = compare(model, loader, methods, activation="softmax")
        >>> result.to_html("report.html")
    """
    problem: dict[str, Any] = {name: one for name, one in options.items() if one is not None}
    question, problem = Question.split(problem)
    following = {name: problem.pop(name) for name in PER_EXAMPLE if name in problem}
    destination, seed = Destination(model, device), read_seed(problem.pop("seed", 0))
    reader = Reader(data, following, batch_size, "data", destination)
    cuts = _read_cuts(size, sizes, thresholds, absolute)
    scorer = Scorer(destination, read_methods(methods), cuts, seed, problem, robust, question)
    folder = None if output_dir is None else RunFolder(Path(output_dir), "compare")
    ready = {name: method for name, method in scorer.methods.items() if method.is_ready}
    own, whole = Records(), Records()
    with (
        join_workers(fingerprint(scorer.settings), distributed) as workers,
        torch.random.fork_rng([]),  # a loader draws a seed each time that it starts
        warnings.catch_warnings(),
    ):
        # Captum says this of our private copies, so the user could do nothing about it.
        warnings.filterwarnings("ignore", r"Input Tensor \d+ did not already require gradients")
        if folder or workers.count > 1 or ready:
            workers.agree(lambda: reader.require_fixed_order(by_position=bool(ready)))
        _check_lengths(ready, reader.n_examples)
        Loop(scorer, reader, workers, seed).run(folder, own.add)
        for share in workers.gather(own):
            whole.absorb(share)
    if not whole.batches:
        raise ValueError("data yielded no batches.")
    result = to_comparison(whole, scorer.settings)
    _check_lengths(ready, len(result.examples))
    _warn_of_failures(result)
    return result


def _read_cuts(
    size: Any, sizes: Sequence[float], thresholds: Sequence[float], absolute: bool
) -> Cuts:
    """Return them in Python's own types, which can be stored."""
    Size(size)
    budget = int(size) if isinstance(size, Integral) else float(size)
    fractions = tuple(sorted({0.0, *map(float, sizes), 1.0}))
    return Cuts(budget, fractions, tuple(map(float, thresholds)), bool(absolute))


def _check_lengths(ready: dict[str, Method], n_examples: int | None) -> None:
    for name, method in ready.items():
        length = len(read_attributions(method.source)[0])
        if n_examples not in (None, length):
            raise ValueError(f"methods[{name!r}] has {length} rows, but data has {n_examples}.")


def _warn_of_failures(result: Comparison) -> None:
    for name, errors in result.errors.items():
        if errors:
            count, first = f"{len(errors)} of {len(result.examples)}", next(iter(errors.values()))
            warnings.warn(f"{name} failed on {count} examples, first with {first}", stacklevel=4)
