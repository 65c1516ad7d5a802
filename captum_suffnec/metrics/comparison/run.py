"""``compare``: shard the batches, resume, score and gather."""

import warnings
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from captum_suffnec.core.constraints import (
    DEFAULT_SIZE,
    Size,
)
from captum_suffnec.core.selection import read_attributions
from captum_suffnec.metrics.comparison.batches import Batch, Batches
from captum_suffnec.metrics.comparison.folder import RunFolder
from captum_suffnec.metrics.comparison.methods import Method, read_methods
from captum_suffnec.metrics.comparison.records import Tally
from captum_suffnec.metrics.comparison.result import Comparison
from captum_suffnec.metrics.comparison.scoring import Record, Scorer
from captum_suffnec.metrics.curves import THRESHOLDS
from captum_suffnec.runs.data import PER_EXAMPLE
from captum_suffnec.runs.identity import fingerprint, weights_of
from captum_suffnec.runs.workers import Workers, join_workers

_SIZES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)


def compare(
    model: Callable[..., Any],
    data: Any,
    methods: Any,
    *,
    size: int | float = DEFAULT_SIZE,
    sizes: Sequence[float] = _SIZES,
    thresholds: Sequence[float] = THRESHOLDS,
    absolute: bool = False,
    batch_size: int = 32,
    device: torch.device | str | None = None,
    output_dir: str | PathLike[str] | None = None,
    seed: int = 0,
    show_progress: bool = False,
    **problem: Any,
) -> Comparison:
    """Score attribution methods on a model, beside a random control.

    Under ``torchrun`` the batches are shared out, and every process gets the whole result.

    Args:
        model: The model, or any forward function.
        data: A tensor or a tuple of tensors; or a ``DataLoader`` or list whose batches are
            inputs, ``(inputs, target)``, or dicts of ``inputs`` and per-example arguments.
        methods: A dict by name, or a list. Each is a Captum object, a callable of
            ``(inputs, target=...)``, a pair of either with a dict of its own keywords, or a
            tensor of attributions for all the data. Layer attributions are upsampled.
        size: The top features on which the three gaps are measured.
        sizes: Fractions for the curves and areas. 0 and 1 are added.
        thresholds: For the curves of the paper's Figure 4.
        absolute: Rank by magnitude, not by signed score.
        batch_size: Examples per batch, if ``data`` is in memory.
        device: Where batches go. Default: to the model's parameters, if it is a module.
        output_dir: A folder for results, batch by batch. The same call resumes from it.
        seed: For the control, ties, draws and the methods' own randomness.
        show_progress: Show a progress bar.
        **problem: ``target``, ``baselines``, ``activation`` and so on, as for the gap metrics.
            With no target, a classifier's predicted class is explained.

    Example:
        >>> methods = [(IntegratedGradients(model), {"n_steps": 20}), UnifiedMask(model)]
        >>> result = compare(model, loader, methods, activation="softmax")
        >>> result.to_html("report.html")
    """
    Size(size)
    if "layer" in problem:
        raise ValueError(
            "compare removes input features, so drop layer; methods may use their own."
        )
    following = {k: problem.pop(k) for k in PER_EXAMPLE if k in problem}
    batches = Batches(data, {k: v for k, v in following.items() if v is not None}, batch_size)
    fractions = tuple(sorted({0.0, *map(float, sizes), 1.0}))
    place = None if device is None else torch.device(device)
    cuts = tuple(map(float, thresholds))
    scorer = Scorer(
        model, read_methods(methods), size, fractions, cuts, absolute, seed, place, problem
    )
    folder = None if output_dir is None else RunFolder(Path(output_dir))
    ready = {name: method for name, method in scorer.methods.items() if method.is_ready}
    _check_lengths(ready, batches.n_examples)
    settings = {
        "methods": list(scorer.methods),
        "size": size,
        "sizes": fractions,
        "thresholds": cuts,
    }
    # A loader draws a seed each time that it starts.
    with join_workers() as workers, torch.random.fork_rng([]), warnings.catch_warnings():
        # Captum says this of our private copies, so the user could do nothing about it.
        warnings.filterwarnings("ignore", r"Input Tensor \d+ did not already require gradients")
        if folder or workers.count > 1 or ready:
            batches.require_fixed_order()
        if folder:
            _resume(folder, scorer, batches, workers, settings)
        shares = workers.gather(_score_share(scorer, batches, workers, folder, show_progress))
    whole = Tally()
    for share in shares:
        whole.absorb(share)
    if not whole.batches:
        raise ValueError("data yielded no batches.")
    result = Comparison.from_tally(whole, settings)
    _check_lengths(ready, len(result.examples))
    for name, errors in result.errors.items():
        if errors:
            count, first = f"{len(errors)} of {len(result.examples)}", next(iter(errors.values()))
            warnings.warn(f"{name} failed on {count} examples, first with {first}", stacklevel=2)
    return result


def _check_lengths(ready: dict[str, Method], n_examples: int | None) -> None:
    for name, method in ready.items():
        length = len(read_attributions(method.source)[0])
        if n_examples not in (None, length):
            raise ValueError(f"methods[{name!r}] has {length} rows, but data has {n_examples}.")


def _resume(
    folder: RunFolder, scorer: Scorer, batches: Batches, workers: Workers, settings: Record
) -> None:
    """Check all that the folder holds before anything is added to it."""

    def check() -> None:
        first = next(batches.select(range(1)), None)
        if first is None:
            raise ValueError("data yielded no batches.")
        folder.claim({"settings": settings, **_identity(scorer, first, batches.count)})
        unchecked = {index for index in folder.finished() if index in workers}
        for batch in batches.select(frozenset(unchecked)) if unchecked else ():
            if folder.read(batch.index)["data"] == fingerprint(batch.arguments):
                unchecked.remove(batch.index)
        if unchecked:
            folder.refuse("data")

    workers.agree(check)


def _identity(scorer: Scorer, first: Batch, count: int | None) -> Record:
    with scorer.game(scorer.prepared(first)) as game:
        weights = weights_of(scorer.forward_func, game.profile)
        predictions = game.prediction[:, :16].tolist()
    problem = {k: v for k, v in scorer.problem.items() if k != "internal_batch_size"}
    cuts = (scorer.size, scorer.sizes, scorer.thresholds, scorer.absolute, scorer.seed)
    parts = {
        "data": (first.arguments, count),
        "weights": weights,
        "settings": (cuts, problem),
        "methods": [(name, one.source, one.keywords) for name, one in scorer.methods.items()],
    }
    digests = {part: fingerprint(value) for part, value in parts.items()}
    # Known weights need no second witness, and may give other rounding on another device.
    slack = 1e-2 if weights else 1e-5
    return {"fingerprints": digests, "predictions": predictions, "slack": slack, "n_batches": count}


def _score_share(
    scorer: Scorer, batches: Batches, workers: Workers, folder: RunFolder | None, progress: bool
) -> Tally:
    done = {index for index in folder.finished() if index in workers} if folder else set()
    tally = Tally(map(folder.read, done) if folder else ())
    total = (
        None if batches.count is None else len(range(workers.rank, batches.count, workers.count))
    )
    todo = batches.select(_Remaining(workers, done))
    quiet = not progress or workers.rank > 0
    for batch in tqdm(todo, "compare", total, initial=len(done), unit="batch", disable=quiet):
        record = scorer.score(batch)
        if folder:
            folder.write(record | {"data": fingerprint(batch.arguments)})
        tally.add(record)
    return tally


class _Remaining:
    """This worker's batches that are not done."""

    def __init__(self, workers: Workers, done: set[int]) -> None:
        self._workers, self._done = workers, done

    def __contains__(self, index: object) -> bool:
        return index in self._workers and index not in self._done
