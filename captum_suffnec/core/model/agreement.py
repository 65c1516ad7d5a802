"""Finding a way to call the model that agrees with a plain call on the user's arguments."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from captum_suffnec.core.arguments import Tensors
from captum_suffnec.core.model.calling import Model, OutputTypeError
from captum_suffnec.core.model.conventions import Convention, FixedSize, OwnPlaces
from captum_suffnec.core.model.inspection import (
    Profile,
    TrainingModeError,
    eagerly,
    not_deterministic,
    watch_modules,
)

_FEW = 4  # rows of a trial pass; a batch this small is run before a row's cost is known
# Shares of the spread of the outputs. Kernels differ with the batch's shape: by little on a CPU,
# and by more on a GPU or in half precision.
_PRECISE, _COARSE = 1e-3, 0.02
_QUANTIZED = 0.2  # of the largest output
_DEPENDS_ON_BATCH = (
    "The output of forward_func for one row depends on the rest of the batch, as under batch "
    "statistics, a softmax over dimension 0 or coarse dynamic quantization. Make it treat each row "
    "on its own, or pass internal_batch_size=1 to explain what it gives for each row alone."
)


@dataclass(frozen=True)
class Settled:
    """What the trials showed."""

    profile: Profile
    pair: Tensor  # the outputs for the first example, and for its altered row
    plain: Tensor | None  # the output for the whole batch, if that was run


@dataclass(frozen=True)
class _Trial:
    """Outputs under one convention, beside what they should be."""

    profile: Profile
    pair: Tensor
    got: Tensor
    wanted: Tensor
    epsilon: float

    def agrees(self, share: float | None = None, other: Tensor | None = None) -> bool:
        coarse = self.epsilon > 1e-6 or self.got.device.type != "cpu"
        largest = float(self.wanted.abs().max())
        error = float((self.got - (self.wanted if other is None else other)).abs().max())
        if (error := error - max(4 * self.epsilon, 2e-3 if coarse else 3e-5) * largest) <= 0:
            return True
        spread = float((self.wanted.amax(0) - self.wanted.amin(0)).max())
        return error <= (share or (_COARSE if coarse else _PRECISE)) * spread

    def is_near(self) -> bool:
        """Whether dynamic quantization could explain the disagreement."""
        error = (self.got - self.wanted).abs().max()
        return bool(error <= _QUANTIZED * self.wanted.abs().max())


def settle(model: Model, inputs: Tensors, altered: Tensors, most_rows: int | None) -> Settled:
    """Set the model's convention and its rows per pass, or say why none serves.

    Args:
        model: The user's.
        inputs: The batch.
        altered: The first example, with some features removed.
        most_rows: The user's bound on a pass. The plain call exceeds it only as a last resort.
    """
    with eagerly():  # a compiled model would be compiled again for each trial's shape
        return _Search(model, inputs, altered, most_rows).run()


class _Search:
    def __init__(self, model: Model, inputs: Tensors, altered: Tensors, most_rows: int | None):
        self.model, self.inputs, self.altered = model, inputs, altered
        self.most_rows = most_rows
        n = len(inputs[0])
        self.everyone = torch.arange(n, device=inputs[0].device)
        self.first = self.everyone[:1]
        self.some = self.everyone.new_tensor(list(dict.fromkeys([n - 1, n // 2, n // 4])))
        self.watched: Profile | None = None  # of the plain call, if that was of one row
        self.plain: Tensor | None = None
        self.plain_tried = False
        self.failure: Exception | None = None

    def run(self) -> Settled:
        if len(self.everyone) <= (self.most_rows or _FEW):
            self._call_plainly()
        misfits: list[tuple[Convention, _Trial]] = []
        for convention in self._conventions(misfits):
            if (trial := self._attempt(convention)) is None:
                continue
            if trial.agrees() or self._has_faint_noise(convention, trial):
                return Settled(trial.profile, trial.pair, self.plain)
            misfits.append((convention, trial))
        for convention, trial in misfits:
            if type(convention) is Convention and trial.is_near():
                # Alone, a row has no neighbours to set the scale of its quantization.
                self.model.convention = FixedSize(convention.reading, 1)
                self._bound_passes(trial.profile)
                return Settled(trial.profile, trial.pair, None)
        raise self.failure if self.failure and not misfits else ValueError(_DEPENDS_ON_BATCH)

    def _conventions(self, misfits: list[tuple[Convention, _Trial]]) -> Iterator[Convention]:
        """From the cheapest to the most general. Those after the readings need independent rows."""
        readings = self.model.extras.readings()
        yield from map(Convention, readings)
        if misfits and self._depends_on_neighbours(*misfits[0]):
            return
        self._call_plainly()
        yield FixedSize(readings[0], len(self.everyone))
        yield OwnPlaces(batch=self.inputs)

    def _depends_on_neighbours(self, convention: Convention, misfit: _Trial) -> bool:
        """Whether an example's output changes when copies of it take the others' places."""
        if len(self.everyone) == 1:
            return not self.model.extras.doubtful or misfit.is_near()
        if self.plain is None:  # the batch is large: spare it, unless a row's place matters
            same = self._in_several_places(convention)
            return replace(misfit, got=same, wanted=same[:1]).agrees()
        outputs = [
            self._run(Convention(), self._rows(i.expand_as(self.everyone)), self.everyone)[i]
            for i in self.some
        ]
        return not replace(misfit, got=torch.stack(outputs), wanted=self.plain[self.some]).agrees()

    def _in_several_places(self, convention: Convention) -> Tensor:
        """The outputs for copies of the first example, which differ if a row's place matters."""
        copies = self.everyone.new_zeros(min(_FEW, len(self.everyone)))
        if self._may_hide_places:
            with suppress(Exception):  # the bound may be all that the model can take
                return self._run(convention, self._rows(copies), copies)
        copies = copies[: self.model.rows_per_pass]
        return self._run(convention, self._rows(copies), copies)

    @property
    def _may_hide_places(self) -> bool:
        """Whether our own bound on a pass would hide that the model pairs rows with its data."""
        return self.most_rows is None and self.model.rows_per_pass < min(_FEW, len(self.everyone))

    def _call_plainly(self) -> None:
        if self.plain_tried:
            return
        self.plain_tried = True
        try:
            with watch_modules(self.model.forward_func) as seen:
                self.plain = self._run(Convention(), self.inputs, self.everyone)
            self.watched = seen if len(self.everyone) == 1 else None
        except torch.OutOfMemoryError:
            return
        except (RuntimeError, IndexError) as error:
            raise RuntimeError(
                f"forward_func failed on the inputs, shaped {[tuple(x.shape) for x in self.inputs]}"
                f": {error}\nThe first dimension of inputs must be the batch."
            ) from error

    def _run(self, convention: Convention, rows: Tensors, examples: Tensor) -> Tensor:
        before, self.model.convention = self.model.convention, convention
        try:
            # Copies, since a model may overwrite its inputs, and reuse its output's memory.
            return self.model(tuple(x.clone() for x in rows), examples).clone()
        finally:
            self.model.convention = before

    def _attempt(self, convention: Convention) -> _Trial | None:
        """Return None if the model cannot be called like this."""
        self.model.convention, self.model.squeezes = convention, False
        try:
            return self._trial(convention)
        except (torch.OutOfMemoryError, OutputTypeError, TrainingModeError):
            raise
        except Exception as error:  # a model may refuse a batch in any way
            self.failure = error
            return None

    def _trial(self, convention: Convention) -> _Trial:
        first, (profile, output) = self.first, self._profile()
        if isinstance(convention, FixedSize):
            profile.row_cost = max(1, profile.row_cost // convention.size)
        pair = torch.cat([output, self._run(convention, self.altered, first)])
        self._bound_passes(profile)
        n = len(self.everyone)
        broadcasts = self.model.squeezes and pair.shape[1:2] == (n,)
        contested = self._has_rival(convention)
        if contested or broadcasts or n <= self.model.rows_per_pass:
            self._call_plainly()
            self._bound_passes(profile)  # which may have run out of memory
        pairs = self.model.within_memory(lambda: list(self._passes(convention, pair, contested)))
        if any(got.shape != wanted.shape for got, wanted in pairs):
            raise ValueError("The shape of one row's output depends on the rest of the batch.")
        got, wanted = (torch.cat(side).nan_to_num(0, 0, 0) for side in zip(*pairs, strict=True))
        return _Trial(profile, pair, got, wanted, self.model.epsilon)

    def _profile(self) -> tuple[Profile, Tensor]:
        """The first example's cost and output. Only a first trial may take the plain call's."""
        row, profile, output = tuple(x[:1] for x in self.inputs), self.watched, self.plain
        if profile is None or output is None:
            with watch_modules(self.model.forward_func) as profile:
                output = self._run(self.model.convention, row, self.first)
        self.watched = None
        profile.allow_for(row)
        profile.row_cost += output.numel()
        return profile, output

    def _passes(
        self, convention: Convention, pair: Tensor, contested: bool
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield outputs, and what they should be: rows alone, repeated, and out of order."""
        n, first, some = len(self.everyone), self.first, self.some
        most = self.model.rows_per_pass if type(convention) is Convention else _FEW

        def alone(rows: Tensors) -> Tensor:
            singles = zip(zip(*(x.split(1) for x in rows), strict=True), some.split(1), strict=True)
            return torch.cat([self._run(convention, row, example) for row, example in singles])

        truth = alone(self._rows(some)) if self.plain is None else self.plain[some]
        yield pair, pair if self.plain is None else torch.cat([self.plain[:1], pair[1:]])
        rows = _joined(self.altered, self._rows(first))
        yield self._run(convention, tuple(x[:most] for x in rows), first), pair.flip(0)[:most]
        if n > 1:
            rows = _joined(self.altered, self._rows(some))
            owners = torch.cat([first, some])[:most]
            got = self._run(convention, tuple(x[:most] for x in rows), owners)
            yield got, torch.cat([pair[1:], truth])[:most]
        if type(convention) is Convention and self._may_hide_places:
            same = self._in_several_places(convention)
            yield same, same[:1].expand_as(same)
        if contested and self.plain is not None:
            # Each example may happen to need only its own entry of an argument that all share.
            swapped = self._rows(self.everyone.roll(1))
            yield alone(self._rows(some)), truth
            yield (
                alone(tuple(x[some] for x in swapped)),
                self._run(Convention(), swapped, self.everyone)[some],
            )

    def _has_rival(self, convention: Convention) -> bool:
        """Whether the model may want all of an argument that follows the examples here."""
        reading = convention.reading
        if len(self.everyone) == 1 or not reading or type(convention) is not Convention:
            return False
        fewer = [reading - {place} for place in self.model.extras.doubtful if place in reading]
        rivals = map(Convention, dict.fromkeys([*fewer, frozenset()]))
        return any(
            self._reads_it_whole(convention, rival, row)
            for rival in rivals
            for row in (self._rows(self.everyone[-1:]), self.altered)
        )

    def _reads_it_whole(self, convention: Convention, rival: Convention, row: Tensors) -> bool:
        """Given too many entries for one row, a model fails, broadcasts or reads the first."""
        first = self.everyone[:1]
        try:
            whole, own = (self._run(one, row, first) for one in (rival, convention))
        except Exception:
            return False
        if whole.shape != own.shape:
            return whole.shape[1:] != (len(self.everyone), *own.shape[1:])
        return not torch.allclose(whole, own, atol=0, equal_nan=True)

    def _has_faint_noise(self, convention: Convention, trial: _Trial) -> bool:
        """Whether noise too faint to matter explains a disagreement. More noise is an error."""
        again = self._attempt(convention)
        if again is None or trial.agrees(_PRECISE / 10, again.got):
            return False
        if not trial.agrees(_COARSE):
            raise not_deterministic(self.model.forward_func, trial.profile)
        return True

    def _bound_passes(self, profile: Profile) -> None:
        rows = int(self.most_rows or profile.rows_per_pass(self.everyone.device))
        out_of_memory = self.plain_tried and self.plain is None
        fewer = max(1, (len(self.everyone) - 1) // 2)
        self.model.rows_per_pass = min(rows, fewer) if out_of_memory else rows

    def _rows(self, examples: Tensor) -> Tensors:
        return tuple(x[examples] for x in self.inputs)


def _joined(top: Tensors, bottom: Tensors) -> Tensors:
    return tuple(map(torch.cat, zip(top, bottom, strict=True)))
