"""The training loop: seeded steps, shared out among workers, validated and checkpointed."""

import copy
import gc
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from captum_suffnec import progress as bar
from captum_suffnec.amortized.examples import Examples
from captum_suffnec.amortized.files import CheckpointFile, Progress
from captum_suffnec.amortized.layout import Layout
from captum_suffnec.amortized.loss import (
    Chances,
    Lesson,
    Recipe,
    neighbours_of,
    pick_columns,
    pick_sizes,
    standardised,
)
from captum_suffnec.amortized.proposal import Proposal, network_scores
from captum_suffnec.core.checks import check_names, make_check, make_checks
from captum_suffnec.core.constraints import Size
from captum_suffnec.core.game import Game
from captum_suffnec.core.goals import Goal
from captum_suffnec.core.model.fast_path import FastPath
from captum_suffnec.core.objective import make_objective
from captum_suffnec.core.seeding import derive_seed, seeded
from captum_suffnec.runs.data import Arguments
from captum_suffnec.runs.identity import are_close
from captum_suffnec.runs.workers import Workers
from captum_suffnec.solvers.base import silently
from captum_suffnec.solvers.gradient.descent import LogisticNoise
from captum_suffnec.validation import check_count, check_weight

# Opens a batch's game, given its arguments, a seed and the default number of draws.
OpenBatch = Callable[[Arguments, int, int], AbstractContextManager[Game]]
_TRAINING_DRAWS, _VALIDATION_DRAWS = 4, 32
_VALIDATIONS, _MOST_STEPS_BETWEEN = 10, 500
_WARM_UP = 30
_GAP_SLACK = 10  # times that of a prediction, since rounding can change a hard set
_BETAS, _WEIGHT_DECAY = (0.9, 0.99), 0.02
_STEPS, _EPOCHS = 0, 1  # streams of seeds


@dataclass(frozen=True)
class Plan:
    """The settings of a run, which a checkpoint must match."""

    recipe: Recipe
    steps: int
    batch_size: int
    learning_rate: float
    seed: int

    def __post_init__(self) -> None:
        check_count(self.steps, "steps")
        check_weight(self.learning_rate, "learning_rate", may_be_zero=False)

    @property
    def steps_between_validations(self) -> int:
        return min(_MOST_STEPS_BETWEEN, math.ceil(self.steps / _VALIDATIONS))

    def epoch(self, members: Tensor, number: int) -> Tensor:
        """The examples in the order of this epoch."""
        generator = torch.Generator().manual_seed(derive_seed(self.seed, _EPOCHS, number))
        return members[torch.randperm(len(members), generator=generator)]


@dataclass(frozen=True)
class Training:
    """A step depends on its number alone, so a run resumes alike on any number of workers."""

    network: nn.Module
    layout: Layout
    plan: Plan
    open_batch: OpenBatch
    path: FastPath
    workers: Workers
    robust: bool

    def run(
        self, data: Examples, held_out: Examples, file: CheckpointFile | None
    ) -> list[dict[str, float]]:
        """Leave the network with the weights that validated best, and return the history."""
        if self.plan.batch_size < 2 * self.workers.count - 1:
            raise ValueError(
                f"batch_size is shared by {self.workers.count} processes: make it "
                f"{2 * self.workers.count} or more."
            )
        progress = self._resume(file, held_out) if file else Progress()
        steps, between = self.plan.steps, self.plan.steps_between_validations
        if self.workers.rank > 0:
            bar.hide()
        with bar.steps(steps, progress.step) as advance:
            try:
                for step in self._steps(data, progress.step):
                    advance(1)
                    if step % between == 0 or step == steps:
                        gap = self._validate(held_out)
                        progress.record(step, gap, self.network)
                        bar.note(f"validation gap {gap:.3g}")
                        if file and self.workers.rank == 0:
                            file.save(progress, self.network, self._optimiser)
            finally:
                if self.workers.count > 1:
                    gc.collect()  # DistributedDataParallel's cycles hold the process group
        self.network.eval().load_state_dict(progress.best)
        return progress.history

    @cached_property
    def _optimiser(self) -> torch.optim.Optimizer:
        trained = [p for p in self.network.parameters() if p.requires_grad]
        return torch.optim.AdamW(trained, betas=_BETAS, weight_decay=_WEIGHT_DECAY, fused=True)

    def _resume(self, file: CheckpointFile, held_out: Examples) -> Progress:
        """Restore a stored run, if its last validation can be repeated."""
        stored = self.workers.lead(file.load)  # only the first worker's disk need hold the file
        if stored is None:
            return Progress()
        before = copy.deepcopy(self.network.state_dict())
        progress = stored.restore(self.network, self._optimiser)
        then, now = progress.history[-1]["validation_gap"], self._validate(held_out)
        if not are_close(then, now, _GAP_SLACK * stored.slack):
            self.network.load_state_dict(before)
            raise file.refusal(
                f"results: its validation gap of {then:.4g} is now {now:.4g}, so the model, the "
                "network, the validation data or a setting that they read has changed"
            )
        return progress

    def _steps(self, data: Examples, done: int) -> Iterator[int]:
        """Take each remaining step, and yield the number taken so far."""
        network = self.network
        if self.workers.count > 1:
            network = DistributedDataParallel(
                network, process_group=self.workers.group, static_graph=True
            )
        numbers, between = self._numbers(data.members, done), self.plan.steps_between_validations
        for step in range(done, self.plan.steps):
            seed = derive_seed(self.plan.seed, _STEPS, step)
            with seeded(seed, self.workers.rank):  # for a data set's augmentation, or dropout
                # A loader's processes are seeded when it starts: wherever a run can resume.
                if step % between == 0:
                    batches = data.fetch(list(islice(numbers, between)))
                with self.open_batch(next(batches), seed, _TRAINING_DRAWS) as game:
                    self.layout.check(game, "data")
                    self._learn(network.train(), game, step)
            share = min(1.0, (step + 1) / _WARM_UP) * (1 - step / self.plan.steps)
            self._optimiser.param_groups[0]["lr"] = self.plan.learning_rate * share
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            self._optimiser.step()
            self._optimiser.zero_grad()
            yield step + 1

    @cached_property
    def _share(self) -> slice:
        """This worker's part of every batch, in whole pairs."""
        pairs = math.ceil(self.plan.batch_size / 2)
        rank, count = self.workers.rank, self.workers.count
        return slice(2 * (pairs * rank // count), 2 * (pairs * (rank + 1) // count))

    def _numbers(self, members: Tensor, done: int) -> Iterator[Tensor]:
        """This worker's examples for each remaining step, from one shuffled epoch after another."""
        size = self.plan.batch_size
        epoch, skipped = divmod(done * size, len(members))
        queue = members[:0]
        for _ in range(done, self.plan.steps):
            while len(queue) < size:
                order = self.plan.epoch(members, epoch)
                queue, epoch, skipped = torch.cat([queue, order[skipped:]]), epoch + 1, 0
            yield queue[:size][self._share]
            queue = queue[size:]

    def _learn(self, network: nn.Module, game: Game, step: int) -> None:
        """Leave this batch's gradient in the network."""
        lesson = self._lesson(game, step)
        game = lesson.game
        with torch.enable_grad():
            condition = self.layout.condition(game, game.everyone, lesson.size)
            scores = network_scores(network, game, game.everyone, condition).float()
            if self.plan.recipe.penalties is None:
                scores = standardised(scores, game.removable)
        gradient = game.model.within_memory(lambda: lesson.gradient(scores))
        scores.backward(gradient * self.workers.count / self.plan.batch_size)

    def _lesson(self, game: Game, step: int) -> Lesson:
        recipe, size, generator = self.plan.recipe, self.plan.batch_size, game.generator("solver")
        # Drawn for the whole batch, whichever part of it this worker holds.
        chances = Chances(*torch.rand(3, size, generator=generator)[:, self._share].to(game.scale))
        draws = recipe.penalties.draws if recipe.penalties else 1
        source = LogisticNoise((size, draws, game.features.count), generator, game.scale)
        noise = source.at(torch.arange(size, device=game.scale.device)[self._share])
        neighbours = game.prediction[neighbours_of(game.everyone)]
        if self.layout.columns is None:
            columns = pick_columns(game, chances)
            game, neighbours = game.on_columns(columns), neighbours.gather(1, columns.unsqueeze(1))
        sizes = pick_sizes(game, recipe, chances)
        turns = [None, *(check_names(game) if self.robust else ())]
        name = turns[step % len(turns)]
        check = None if name is None else make_check(Goal(game, game.everyone), name)
        progress = step / self.plan.steps
        return Lesson(game, recipe, sizes, neighbours, noise, progress, self.path, check)

    def _validate(self, held_out: Examples) -> float:
        """The mean gap of hard sets at the middle size, on the top output, with any checks."""
        batches = held_out.members.split(self.plan.batch_size)
        own = batches[self.workers.rank :: self.workers.count]
        self.workers.copy_first(self.network.eval().buffers())  # as in the checkpoint
        with seeded(self.plan.seed):
            total = sum(map(self._total_gap, held_out.fetch(own)))
        return sum(self.workers.gather(total)) / len(held_out.members)

    def _total_gap(self, arguments: Arguments) -> float:
        recipe = self.plan.recipe
        with self.open_batch(arguments, self.plan.seed, _VALIDATION_DRAWS) as game:
            self.layout.check(game, "validation")
            if self.layout.columns is None:
                game = game.on_columns(game.prediction.argmax(1))
            middle = Size(math.sqrt(math.prod(recipe.sizes)))
            checks = make_checks(game) if self.robust else ()
            objective = make_objective(game, middle, recipe.alpha, game.removable, None, checks)
            proposal = Proposal(self.network, self.layout)
            found = proposal.solve(objective, silently)
            return float(objective.gaps(found.sets.unsqueeze(1)).sum())
