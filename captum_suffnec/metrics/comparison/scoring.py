"""``compare``'s job: one batch, scored for each method, as entries of plain values."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.core.arguments import format_inputs
from captum_suffnec.core.checks import make_checks, read_robust
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals.question import Question, in_a_longer_run
from captum_suffnec.core.model.calling import borrowed
from captum_suffnec.core.model.extras import format_extra_args, unwrapped
from captum_suffnec.core.model.finite import numbered
from captum_suffnec.core.model.readout import ALL
from captum_suffnec.core.problem import open_game
from captum_suffnec.core.scores import has_uneven_features
from captum_suffnec.metrics.comparison.measures import (
    Cuts,
    Measured,
    goal_sides,
    measure_attributions,
)
from captum_suffnec.metrics.comparison.methods import CONTROL, Attempt, Method
from captum_suffnec.metrics.comparison.quantities import leading
from captum_suffnec.metrics.comparison.records import extremes
from captum_suffnec.runs.data import Destination
from captum_suffnec.runs.folder import Record
from captum_suffnec.runs.identity import Identity, are_close, weights_of
from captum_suffnec.runs.reader import Batch
from captum_suffnec.runs.targets import are_labels, has_one_output
from captum_suffnec.visualization.thumbnails import thumbnail

# Of the problem, what our classes take in a call, and what when they are constructed.
_OWN_OPTIONS = (
    "reference",
    "n_samples",
    "layout",
    "shared_dims",
    "smooth_dims",
    "internal_batch_size",
)
_QUESTION = ("activation", "distance")
_LEAST_SLACK = 1e-3  # rounding can swap two features in a ranking


@dataclass
class Scorer:
    """What stays the same from batch to batch. ``problem`` holds keywords for the game."""

    destination: Destination
    methods: dict[str, Method]
    cuts: Cuts
    seed: int
    problem: dict[str, Any]
    robust: bool | None
    question: Question
    _one_output: bool | None = field(default=None, init=False)

    @property
    def forward_func(self) -> Callable[..., Any]:
        return self.destination.forward_func

    @property
    def settings(self) -> Record:
        axes = {"sizes": list(self.cuts.sizes), "thresholds": list(self.cuts.thresholds)}
        return {"methods": list(self.methods), "size": self.cuts.size} | axes

    def identify(self, first: Batch) -> Identity:
        problem = {k: v for k, v in self.problem.items() if k != "internal_batch_size"}
        with self._game(self._prepared(first)) as game:
            problem |= {"robust": True} if read_robust(game, self.robust) else {}
            problem |= self.question.keywords
            parts = {
                "weights": weights_of(self.forward_func, game.profile),
                "settings": (self.cuts, self.seed, problem),
                "methods": [(name, one.source, one.keywords) for name, one in self.methods.items()],
            }
            return Identity.of(game, parts)

    def compute(self, batch: Batch, methods: Mapping[str, Record | None]) -> dict[str, Record]:
        batch, entries = self._prepared(batch), {}
        shared = {name: self.problem[name] for name in _OWN_OPTIONS if name in self.problem}
        shared |= {"size": self.cuts.size, "seed": self.seed} | self.question.keywords
        shared |= {} if self.robust is None else {"robust": self.robust}
        with self._game(batch) as game:
            robust = read_robust(game, self.robust)
            checks = make_checks(game) if robust else ()
            sides = goal_sides(game, self.question, robust)
            for name, stored in methods.items():
                singly = bool(stored and stored.get("singly"))
                with game.model.precision(), in_a_longer_run():
                    method = self._method(name, game, batch)
                    attempt = method.attempt(batch, shared, self.seed, singly)
                measured = measure_attributions(game, attempt.found, self.cuts, checks, sides)
                entries[name] = _entry(game, batch.start, attempt, measured)
        return entries

    def agree(self, stored: Record, fresh: Record, slack: float) -> bool:
        if "robust" in fresh["values"] and "robust" not in stored["values"]:
            raise ValueError(
                "output_dir holds a run that was scored without the checks. Pass robust=False to "
                "resume it, or choose a new folder. Nothing in it was changed."
            )
        unit = np.max(fresh["curves"]["size"])
        pairs = [(stored["curves"]["size"], fresh["curves"]["size"], unit)]
        pairs += [(stored["values"].get(name), own, unit) for name, own in fresh["values"].items()]
        pairs.append((stored.get("sketch", fresh["sketch"]), fresh["sketch"], 0))
        return all(are_close(a, b, max(slack, _LEAST_SLACK), unit) for a, b, unit in pairs)

    def _prepared(self, batch: Batch) -> Batch:
        """Move the batch to the model, and fill in the predicted class as the target."""
        arguments = dict(self.destination.move(batch.arguments))
        batch = replace(batch, arguments=arguments)
        if are_labels(arguments.get("target")) and self._has_one_output(batch):
            del arguments["target"]
        if arguments.get("target") is None:
            with self._game(replace(batch, arguments=arguments | {"target": ALL})) as game:
                if len(game.readout.shape) == 1:
                    arguments["target"] = game.prediction.argmax(1)
        return batch

    def _has_one_output(self, batch: Batch) -> bool:
        if self._one_output is None:
            self._one_output = has_one_output(self.forward_func, batch.arguments | self.problem)
        return self._one_output

    @contextmanager
    def _game(self, batch: Batch) -> Iterator[Game]:
        with (
            numbered(range(batch.start, batch.start + len(batch))),
            open_game(self.forward_func, **batch.arguments, **self.problem, seed=self.seed) as game,
        ):
            yield game

    def _method(self, name: str, game: Game, batch: Batch) -> Method:
        if name == CONTROL and has_uneven_features(game).any():
            return Method(partial(_random_by_feature, game), {})
        question = {name: self.problem[name] for name in _QUESTION if name in self.problem}
        return self.methods[name].asked(question, partial(self._is_scored, batch))

    def _is_scored(self, batch: Batch, other: Callable[..., Any]) -> bool:
        """Whether a method's model is the one that is scored, if only behind a wrapper."""
        if other == self.forward_func:
            return True
        return are_close(_output(self.forward_func, batch), _output(other, batch), _LEAST_SLACK)


def _output(forward_func: Callable[..., Any], batch: Batch) -> list[Any]:
    inputs = format_inputs(batch.arguments["inputs"])
    extra = unwrapped(format_extra_args(batch.arguments.get("additional_forward_args")))
    with borrowed(forward_func, inputs[0].device):
        output = forward_func(*(x.clone() for x in inputs), *extra)
    return getattr(output, "logits", output).tolist()


def _random_by_feature(game: Game, _inputs: Any) -> tuple[Tensor, ...]:
    """A draw for each element would rank features by their numbers of elements."""
    return game.features.to_inputs(torch.rand(game.features.available.shape).to(game.scale))


def _entry(game: Game, start: int, attempt: Attempt, measured: Measured) -> Record:
    for tensor in (*measured.values.values(), *measured.curves.values()):
        tensor[list(attempt.errors)] = math.nan
    gaps = measured.values[leading(measured.values).name]
    return {
        "values": {name: tensor.tolist() for name, tensor in measured.values.items()},
        "curves": {name: tensor.tolist() for name, tensor in measured.curves.items()},
        "errors": [[start + i, message] for i, message in sorted(attempt.errors.items())],
        "seconds": attempt.seconds,
        "examples": _examples(game, measured.sets, gaps, start),
        "singly": attempt.singly,
        "sketch": _sketch(measured.scores),
    }


def _sketch(scores: Tensor) -> list[list[float]]:
    """Each example's norm and one projection, which show a change that spares the ranking."""
    direction = torch.arange(scores.shape[1]).to(scores).cos()
    return torch.stack([scores.norm(dim=1), scores @ direction], 1).tolist()


def _examples(game: Game, sets: Tensor, gaps: Tensor, start: int) -> list[Record]:
    scored: list[Record] = [{"index": start + i, "gap": gap} for i, gap in enumerate(gaps.tolist())]
    x, mask = game.removals[0].inputs, game.features.to_inputs(sets)[0]
    return [
        one | thumbnail(x[one["index"] - start], mask[one["index"] - start])
        for one in extremes([one for one in scored if not math.isnan(one["gap"])])
    ]
