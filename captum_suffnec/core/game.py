"""The game: sets of kept features in, restricted predictions out."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from captum_suffnec.core.arguments import Tensors
from captum_suffnec.core.distance import Distance, check_distances
from captum_suffnec.core.features import Features
from captum_suffnec.core.model.calling import Model
from captum_suffnec.core.model.decision import Decision
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.model.finite import check_finite
from captum_suffnec.core.model.inspection import Profile
from captum_suffnec.core.model.readout import Readout
from captum_suffnec.core.removal import Removal
from captum_suffnec.core.seeding import derive_seed
from captum_suffnec.core.views import View
from captum_suffnec.references import SampledReference

Stage = Literal["search", "validation", "report"]
_STREAMS = (
    "search",
    "validation",
    "report",
    "solver",
    "ties",
    "pool",
    "split",
    "faint",
    "resample",
    "second try",
)
# Rows that produce more values than this are dear, and get fewer draws by default.
_DEAR_ROW = 2**18
_DECISIVE_DRAWS, _DECISIVE_ACTIVATIONS = 2**14, 2**26
_INVISIBLE = 1e-4
_KEPT_OUTPUTS = 2**24
_PLAIN = FastPath()


@dataclass(frozen=True)
class Game:
    """A batch, its model and one stage's draws from the reference.

    Masks are ``(E, M, features)``: ``M`` for each of ``E`` examples, or ``(1, M, features)``
    for masks that they share. Predictions are flattened to a last axis of length ``K``.
    """

    model: Model
    readout: Readout
    distance: Distance
    features: Features
    removals: tuple[Removal, ...]
    profile: Profile
    prediction: Tensor  # f(x), (B, K)
    n_samples: int | None
    seed: int
    stage: Stage = "report"
    path: FastPath = _PLAIN  # of hard passes
    view: View | None = None  # in which the model sees every row
    decision: Decision | None = None  # on the inputs, if the model classifies
    decisive: bool = False  # whether the draws decide if a set meets a tolerance

    # Draws that one gradient step averages, and model rows that one set costs per draw.
    draws_per_step: ClassVar[int] = 8
    rows_per_draw: ClassVar[int] = 1
    can_overshoot: ClassVar[bool] = True  # whether a prediction can pass its goal

    @property
    def plain(self) -> "Game":
        """The game on the model's own predictions, from which another may be derived."""
        return self

    @property
    def inputs(self) -> Tensors:
        return tuple(removal.inputs for removal in self.removals)

    @property
    def rows_per_pass(self) -> int:
        return self.model.rows_per_pass

    @property
    def is_probability(self) -> bool:
        return self.readout.is_probability

    @cached_property
    def everyone(self) -> Tensor:
        return torch.arange(len(self.prediction), device=self.prediction.device)

    @cached_property
    def removable(self) -> Tensor:
        """``(B, features)``: the available features, less those that equal their baseline."""
        changes = tuple(removal.changes for removal in self.removals)
        if all(change.all() for change in changes):
            return self.features.available
        return self.features.mean(changes) > 0

    @cached_property
    def references(self) -> list[SampledReference]:
        return [r.fill for r in self.removals if isinstance(r.fill, SampledReference)]

    @property
    def has_dear_rows(self) -> bool:
        return self.profile.row_cost > _DEAR_ROW

    @property
    def expensive(self) -> bool:
        """Whether filling a row costs far more than the model's pass over it."""
        return any(reference.expensive for reference in self.references)

    @cached_property
    def population(self) -> int | None:
        """The number of equally likely fills, if finite."""
        sizes = {removal.population for removal in self.removals} - {1} or {1}
        return sizes.pop() if len(sizes) == 1 else None

    @property
    def values_per_draw(self) -> int:
        return self.prediction.shape[1]

    @cached_property
    def n_draws(self) -> int:
        if self.population == 1:
            return 1
        searching = self.stage == "search"
        return min(self._wanted_draws(searching), self._most_draws(searching))

    @property
    def rationed(self) -> bool:
        """Whether ``max_evaluations`` leaves some stage fewer draws than it would take."""
        return any(self._most_draws(one) < self._wanted_draws(one) for one in (True, False))

    def _most_draws(self, searching: bool) -> int:
        budget = self.model.budget
        return budget.draws[not searching] if budget and not self.n_samples else sys.maxsize

    def _wanted_draws(self, searching: bool) -> int:
        search, check = (16, 64) if self.has_dear_rows else (128, 1024)
        if self.decisive and not self.features.smooth:
            # Sampling error must be small beside the tolerance, or only large sets surely pass.
            most = _DECISIVE_DRAWS // self.values_per_draw
            check = max(check, min(most, _DECISIVE_ACTIVATIONS // self.profile.row_cost))
        if self.expensive:
            search, check = 4, 16
        if any(reference.antithetic for reference in self.references):
            search //= 2
        wanted = self.n_samples or (search if searching else check)
        return min(wanted, self.population or wanted)

    @property
    def n_step_draws(self) -> int:
        return min(self.draws_per_step, self.n_draws)

    @property
    def exact(self) -> bool:
        """Whether predictions are true expectations, with no sampling error."""
        return self.n_draws == self.population

    def at(self, stage: Stage) -> "Game":
        """Return the same game on another stage's draws, where that changes anything."""
        if self.population == 1:
            return self
        other = replace(self, stage=stage)
        return self if self.exact and other.exact else other

    def elementwise(self) -> "Game":
        """Return the game on single elements, for sets that need not follow the groups."""
        return replace(self, features=self.features.elementwise())

    def with_inputs(self, inputs: Tensors) -> "Game":
        """Return the game that keeps features of these inputs, against the same f(x)."""
        pairs = zip(self.removals, inputs, strict=True)
        return replace(self, removals=tuple(r.with_inputs(x) for r, x in pairs))

    def on_columns(self, columns: Tensor) -> "Game":
        """Narrow a game that has no target to one value of each example, with no new pass."""
        index = columns.view(-1, 1)
        game = replace(
            self,
            readout=self.readout.on_columns(columns),
            distance=Distance(self.distance.function, ()),
            prediction=self.prediction.gather(1, index),
        )
        vars(game)["empty_samples"] = self.empty_samples.take_along_dim(index.unsqueeze(1), 2)
        return game

    def generator(self, stream: str) -> torch.Generator:
        """Return a private CPU generator; each seed and stream has its own sequence."""
        return torch.Generator().manual_seed(derive_seed(self.seed, _STREAMS.index(stream)))

    @cached_property
    def _every_draw(self) -> Tensor:
        return torch.arange(self.n_draws, device=self.prediction.device)

    @cached_property
    def draws(self) -> tuple[Tensor | None, ...]:
        for removal in self.removals:
            if isinstance(removal.fill, SampledReference):
                removal.fill.check(removal.inputs)
        generator = self.generator(self.stage)
        return tuple(removal.draw(self.n_draws, generator) for removal in self.removals)

    @cached_property
    def empty_samples(self) -> Tensor:
        """``(B, draws, K)``: the predictions with every feature removed."""
        nothing = self.everyone.new_zeros((1, 1, self.features.count), dtype=torch.bool)
        if not self._empties_alike:
            return self.samples(nothing, self.everyone).squeeze(1)
        whole = replace(self, readout=self.readout.whole()).samples(nothing, self.everyone[:1])
        return whole[0, 0][:, self.readout.columns(self.everyone)].transpose(0, 1).contiguous()

    @property
    def _empties_alike(self) -> bool:
        """Whether one example's passes give f_empty for all, in an output small enough to keep."""
        return (
            len(self.everyone) > 1
            and not self.model.has_per_example_args
            and all(removal.empties_alike for removal in self.removals)
            and math.prod(self.readout.shape) * self.n_draws <= _KEPT_OUTPUTS
        )

    @cached_property
    def empty(self) -> Tensor:
        """f_empty, ``(B, K)``."""
        return self.empty_samples.mean(1)

    @cached_property
    def scale(self) -> Tensor:
        """rho(f(x), f_empty): how much there is to explain."""
        self.distance.check_identity(self.prediction)
        return check_distances(self.distance(self.prediction, self.empty))

    def rounding_at(self, epsilon: float) -> Tensor:
        """The gap that rounding alone can cause at this precision."""
        error = 2 * epsilon * torch.maximum(self.prediction.abs(), self.empty.abs())
        return self.distance(self.prediction, self.prediction + error).abs()

    def rounding(self) -> Tensor:
        """The difference in gap that counts as none: never a visible share of the scale."""
        return self._rounding

    @cached_property
    def _rounding(self) -> Tensor:
        epsilon = min(self.model.epsilon, torch.finfo(torch.float32).eps)
        return self.rounding_at(epsilon).fmin(_INVISIBLE * self.scale)

    def samples(self, keep: Tensor, examples: Tensor) -> Tensor:
        """``(E, M, draws, K)``: the model's own prediction for each hard set and draw."""
        return self._hard(keep, examples, lambda values: values)

    def predict(self, keep: Tensor, examples: Tensor) -> Tensor:
        """``(E, M, K)``: f_S for each hard set."""
        return self._hard(keep, examples, _mean)

    def relaxed(
        self, keep: Tensor, examples: Tensor, draws: Tensor, path: FastPath, log_odds: bool
    ) -> Tensor:
        """``(E, M, len(draws), K)``, differentiable in soft masks, with no synchronisation."""
        run = partial(self._run, path=path, log_odds=log_odds)
        if len(examples) * keep.shape[1] * len(draws) > self.rows_per_pass:
            # Recomputing each chunk for its backward pass holds one chunk's activations.
            run = partial(checkpoint, run, use_reentrant=False, preserve_rng_state=False)
        return self._in_chunks(run, keep, examples, draws, lambda values: values)

    def _hard(self, keep: Tensor, examples: Tensor, finish: Callable[[Tensor], Tensor]) -> Tensor:
        if torch.is_grad_enabled():  # a cached prediction may first be needed in a descent
            return torch.no_grad()(self._hard)(keep, examples, finish)
        run = partial(self._run, path=self.path, log_odds=False)
        values = self.model.within_memory(
            lambda: self._in_chunks(run, keep, examples, self._every_draw, finish)
        )
        check_finite(values, examples, "with features removed; choose other baselines")
        return values

    def _in_chunks(
        self,
        run: Callable[[Tensor, Tensor, Tensor], Tensor],
        keep: Tensor,
        examples: Tensor,
        draws: Tensor,
        finish: Callable[[Tensor], Tensor],
    ) -> Tensor:
        if examples.numel() * keep.shape[1] * draws.numel() <= self.rows_per_pass:
            return finish(run(keep, examples, draws))
        sets_per_pass = max(1, self.rows_per_pass // len(draws))
        step = max(1, sets_per_pass // keep.shape[1])
        shares = draws.split(self.rows_per_pass)

        def block(sets: Tensor, chunk: Tensor) -> Tensor:
            return finish(_join([run(sets, chunk, d) for d in shares], 2))

        def blocks(start: int) -> Tensor:
            own = keep if len(keep) == 1 else keep[start : start + step]
            chunk = examples[start : start + step]
            return _join([block(sets, chunk) for sets in own.split(sets_per_pass, 1)], 1)

        return _join([blocks(start) for start in range(0, len(examples), step)], 0)

    def rows(self, keep: Tensor, examples: Tensor, draws: Tensor) -> Tensors:
        """``(E, M, len(draws), ...)``: each input as the model is to see it."""
        lead = (examples.numel(), keep.shape[1], draws.numel())
        masks = self.features.expand(keep, examples)
        rows = []
        for removal, mask, drawn in zip(self.removals, masks, self.draws, strict=True):
            x = removal.apply(mask, examples, None if drawn is None else drawn[draws])
            rows.append(x if x.shape[:3] == lead else x.expand(*lead, *x.shape[3:]))
        return tuple(rows) if self.view is None else self.view(rows, self.features.smooth_dims)

    def outputs(self, rows: Tensors, examples: Tensor, path: FastPath, log_odds: bool) -> Tensor:
        """``(E, M, draws, K)``: one pass of the model over such rows."""
        flat = tuple(path.lay_out(x.flatten(0, 2)) for x in rows)
        with path.precision(examples.device):
            output = self.model(flat, examples)
        return self.readout(output, examples, log_odds).reshape(*rows[0].shape[:3], -1)

    def _run(
        self, keep: Tensor, examples: Tensor, draws: Tensor, path: FastPath, log_odds: bool
    ) -> Tensor:
        return self.outputs(self.rows(keep, examples, draws), examples, path, log_odds)


def _mean(samples: Tensor) -> Tensor:
    return samples.mean(2) if samples.shape[2] > 1 else samples.squeeze(2)


def _join(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
