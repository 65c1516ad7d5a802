"""From the arguments of ``fit`` to a training run."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from captum_suffnec.amortized.examples import Examples
from captum_suffnec.amortized.files import CheckpointFile
from captum_suffnec.amortized.layout import Layout
from captum_suffnec.amortized.loss import Recipe
from captum_suffnec.amortized.networks import default_network
from captum_suffnec.amortized.removal import FittedRemoval
from captum_suffnec.amortized.training import Plan, Training
from captum_suffnec.core.arguments import format_inputs
from captum_suffnec.core.checks import read_robust
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals.match import is_trivial
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.model.finite import numbered
from captum_suffnec.core.problem import open_game
from captum_suffnec.core.seeding import derive_seed, seeded
from captum_suffnec.runs.data import PER_EXAMPLE, Arguments, Destination
from captum_suffnec.runs.identity import Identity, fingerprint, modules_of, weights_of
from captum_suffnec.runs.locking import exclusively
from captum_suffnec.runs.workers import join_workers
from captum_suffnec.solvers.gradient.probe import probe_gradients
from captum_suffnec.validation import check_count

_STEPS_SMOOTH, _STEPS_UNSTRUCTURED = 12_000, 2_000
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 256
_SAMPLE, _SAMPLE_DRAWS = 128, 16  # of the examples that set the inputs' scale


def check_network(network: Any) -> None:
    """Require None, or a module that can be trained and told the condition."""
    if network is None:
        return
    if not isinstance(network, nn.Module) or not any(p.requires_grad for p in network.parameters()):
        raise TypeError("network must be a torch.nn.Module with parameters to train.")
    try:
        inspect.signature(network.forward).bind("inputs", "condition")
    except TypeError:
        raise TypeError(
            "network must have forward(self, inputs, condition), where condition holds each "
            "example's target and size. Wrap it in a module that takes both."
        ) from None


def _check_alike(validation: Arguments, data: Arguments) -> None:
    given, wanted = (
        [tuple(x.shape[1:]) for x in format_inputs(one["inputs"])] for one in (validation, data)
    )
    if given != wanted:
        raise ValueError(f"validation has examples of shape {given}, but data has {wanted}.")


class Fitting:
    """A model, and how its features are removed during training."""

    def __init__(
        self,
        forward_func: Callable[..., Any],
        model_options: dict[str, Any],
        problem: dict[str, Any],
        recipe: Recipe,
        seed: int,
    ) -> None:
        self._forward_func, self._recipe, self._seed = forward_func, recipe, seed
        self._destination = Destination(forward_func, problem.pop("device", None))
        self._robust = problem.pop("robust", None)
        self._distributed, target = problem.pop("distributed", None), problem.pop("target", None)
        if isinstance(target, list) or math.prod(getattr(target, "shape", ())) > 1:
            target = None  # labels
        # A user's distance may need the whole output.
        self._one_target = target is not None or model_options["distance"] is not None
        self._following = {name: problem.pop(name) for name in PER_EXAMPLE if name in problem}
        self._problem = problem | model_options | {"target": target}

    def run(
        self,
        own: nn.Module | None,
        sources: tuple[Any, Any],
        schedule: tuple[int | None, int | None, int, float],
        checkpoint: Path | None,
    ) -> tuple[nn.Module, Layout, FittedRemoval, list[dict[str, float]]]:
        """Train on ``(data, validation)``, for ``(steps, epochs, batch size, learning rate)``."""
        with torch.inference_mode(False), seeded(self._seed), ExitStack() as stack:
            workers = stack.enter_context(join_workers("fit", self._distributed))
            data, held_out = self._split(*sources)
            sample = next(data.fetch([data.members[:_SAMPLE]]))
            _check_alike(next(held_out.fetch([held_out.members[:1]])), sample)
            with self._open(sample, self._seed, _SAMPLE_DRAWS) as game:
                layout, path = self._inspect(game, own)
                plan = self._plan(game, len(data.members), *schedule)
                network = default_network(layout, game) if own is None else own
                network.to(game.everyone.device)
                robust = read_robust(game, self._robust)
                training = Training(network, layout, plan, self._open, path, workers, robust)
                file = None
                if checkpoint:
                    stack.enter_context(
                        exclusively(checkpoint, f"checkpoint {checkpoint}", workers)
                    )
                    identify = partial(self._identify, game, training, sample, data, held_out)
                    file = CheckpointFile(checkpoint, workers.lead(identify), robust)
            history = training.run(data, held_out, file)
        return network, layout, FittedRemoval.of(self._problem | self._following, sample), history

    def _identify(
        self, game: Game, training: Training, sample: Arguments, data: Examples, held_out: Examples
    ) -> Identity:
        plan, network = training.plan, training.network
        problem = self._problem | self._following | {"internal_batch_size": None}
        problem |= {"robust": True} if training.robust else {}

        def digests(examples: Examples, numbers: Tensor) -> list[str]:
            with seeded(self._seed):
                return list(map(fingerprint, examples.fetch(numbers.split(plan.batch_size))))

        trained_on = plan.epoch(data.members, 0)[: plan.steps * plan.batch_size]
        parts = {
            "data": (sample, data.reader.in_memory, data.members, held_out.members),
            "loaded data": data.reader.in_memory is None and digests(data, trained_on),
            "validation data": digests(held_out, held_out.members),
            "model weights": weights_of(self._forward_func, game.profile),
            "settings": (plan, training.layout, problem),
            "network": [(name, p.shape) for name, p in network.named_parameters()],
            "network layers": repr(network),
        }
        return Identity.of(game, parts)

    @contextmanager
    def _open(self, batch: Arguments, seed: int, draws: int) -> Iterator[Game]:
        batch = dict(self._destination.move(batch))
        problem: Arguments = self._problem | ({} if self._one_target else {"target": "all"})
        with (
            numbered(batch.pop("numbers")),
            open_game(self._forward_func, **batch, **problem, seed=seed) as game,
        ):
            if game.expensive:
                raise ValueError(
                    "reference is too expensive to train on. Fit with baselines or "
                    "references.Marginal, and pass this reference to metrics.audit."
                )
            yield replace(game, n_samples=game.n_samples or draws)

    def _split(self, data: Any, validation: Any) -> tuple[Examples, Examples]:
        examples = Examples.read(data, self._following, "data", self._destination)
        generator = torch.Generator().manual_seed(derive_seed(self._seed))
        members = examples.members[torch.randperm(len(examples.members), generator=generator)]
        if len(members) < 2:
            raise ValueError(f"data needs many examples to learn from, and has {len(members)}.")
        if validation is None:
            n = min(_MOST_HELD_OUT, math.ceil(_HELD_OUT_SHARE * len(members)))
            return replace(examples, members=members[n:]), replace(examples, members=members[:n])
        if names := examples.reader.per_example():
            raise ValueError(
                f"{names[0]} has one entry per example of data, so it does not suit validation. "
                "Leave validation out, or pass both as Datasets that yield dicts with 'inputs' "
                f"and {names[0]!r}."
            )
        others = Examples.read(validation, self._following, "validation", self._destination)
        if not len(others.members):
            raise ValueError("validation is empty: leave it out to hold out a part of data.")
        return replace(examples, members=members), others

    def _inspect(self, game: Game, own: nn.Module | None) -> tuple[Layout, FastPath]:
        """Refuse what cannot be learned, before any time is spent."""
        layout = Layout.of(game, self._one_target)
        modules = {
            m for root in modules_of(self._forward_func, game.profile) for m in root.modules()
        }
        weights = set(weights_of(self._forward_func, game.profile))
        if own is not None and (modules & {*own.modules()} or weights & {*own.parameters()}):
            raise ValueError(
                "network shares a part with the model, which training would change. "
                "Give it a copy.deepcopy of that part."
            )
        usable: Tensor = game.everyone[~is_trivial(game)]
        if not len(usable):
            raise ValueError(
                "The baseline alone gives the same prediction on a sample of data, so there is "
                "nothing to learn. Check the target, or choose other baselines."
            )
        (gradients,) = probe_gradients(game, usable[:1], tuned=True)
        if gradients.path is None:
            raise ValueError(
                f"fit needs gradients from the output to the inputs, and there are none "
                f"({gradients.obstacle}). Use UnifiedMask; or pass layer= for token ids, and "
                "category columns as additional_forward_args."
            )
        return layout, gradients.path

    def _plan(
        self, game: Game, n: int, steps: int | None, epochs: int | None, size: int, rate: float
    ) -> Plan:
        check_count(size, "batch_size")
        if epochs is not None:
            if steps is not None:
                raise ValueError("Pass steps or epochs, not both.")
            check_count(epochs, "epochs")
            steps = math.ceil(epochs * n / size)
        if steps is None:
            steps = _STEPS_SMOOTH if game.features.smooth else _STEPS_UNSTRUCTURED
        return Plan(self._recipe, steps, size, rate, self._seed)
