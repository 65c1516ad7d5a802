"""The default network: a small U-Net for each input with axes, and an MLP for each table."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from captum_suffnec.amortized.layout import Condition, Layout
from captum_suffnec.core.arguments import TensorOrTuple, Tensors, format_inputs, widest_float
from captum_suffnec.core.game import Game
from captum_suffnec.core.seeding import seeded

_CONTEXT = 64
_WIDTHS = (8, 16, 32)
_TABLE_WIDTH = 256
_MOST_CELLS = 64**2  # larger inputs are pooled: single pixels of a photo are not evidence
_MOST_TEMPLATE_VALUES = 2**22
_TEMPLATE_GAIN = 30.0  # each template sees few examples, so it must learn faster than the rest
_BIAS_WEIGHT = 0.3
_CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def default_network(layout: Layout, sample: Game | None = None) -> nn.Module:
    """Return an untrained network, scaled to a sample of the inputs if there is one."""
    with seeded(0 if sample is None else sample.seed), torch.inference_mode(False):
        network = _Network(layout)
    if sample is not None:
        network.to(sample.everyone.device).calibrate(sample)
    return network


class _Network(nn.Module):
    """One branch per input. They meet in a context vector, which also holds the condition."""

    usual_change: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        n_questions = 2 * layout.n_targets
        self.question, self.amounts = nn.Embedding(n_questions, _CONTEXT), nn.Linear(3, _CONTEXT)
        self.register_buffer("usual_change", torch.ones(()))
        inputs = zip(layout.shapes, layout.shared_dims, layout.smooth_dims, strict=True)
        self.branches = nn.ModuleList(
            _Branch(shape, _axes(shape, shared, smooth), n_questions)
            for shape, shared, smooth in inputs
            if math.prod(shape)
        )

    def calibrate(self, sample: Game) -> None:
        """Learn the scales of the inputs and of the output."""
        self.usual_change.copy_((sample.prediction - sample.empty).abs().amax(1).mean())
        for branch, x in self._paired(sample.inputs):
            branch.calibrate(x)

    def forward(self, inputs: TensorOrTuple, condition: Condition) -> Tensors:
        target, change, size = condition
        tensors, question = format_inputs(inputs), 2 * target + (change >= 0)
        amounts = torch.stack(
            [size, size.log() + 2, 2 * (5 * change.abs() / self.usual_change).asinh() - 4], 1
        )
        context = self.question(question) + self.amounts(amounts.to(self.amounts.weight))
        encoded = [(branch, branch.encode(x, context)) for branch, x in self._paired(tensors)]
        context = context + sum(levels[-1] for _, levels in encoded)
        scores = (branch.decode(levels[:-1], context, question) for branch, levels in encoded)
        return tuple(next(scores) if x.numel() else x.float() for x in tensors)

    def _paired(self, inputs: Tensors) -> "zip[tuple[_Branch, Tensor]]":
        branches = (one for one in self.branches if isinstance(one, _Branch))
        return zip(branches, (x for x in inputs if x.numel()), strict=True)


def _axes(shape: list[int], shared: list[int], smooth: list[int]) -> list[int]:
    """The dimensions to convolve over: those in space or time, or else a sequence's tokens."""
    tokens = [dim for dim in range(1, len(shape) + 1) if shared and dim not in shared]
    return [dim for dim in smooth or tokens if shape[dim - 1] > 1][-len(_CONVOLUTIONS) :]


class _Branch(nn.Module):
    """Scores an element as bias + slope * value, with both from a body and a template.

    The slope plays the part of the model's gradient, which ties a set to its input's values.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: list[int], axes: list[int], n_questions: int) -> None:
        super().__init__()
        self._axes, self._last = axes, list(range(-len(axes), 0))
        self._lengths = [shape[dim - 1] for dim in axes]
        self._channels = [n for dim, n in enumerate(shape, 1) if dim not in axes]
        width = math.prod(self._channels)
        self._cells = _at_most(self._lengths, _MOST_CELLS)
        room = _MOST_TEMPLATE_VALUES / (2 * width * n_questions)
        self.templates = nn.Parameter(
            torch.zeros(n_questions, 2 * width, *_at_most(self._cells, room))
        )
        self.body = _UNet(len(axes), width) if axes else _Perceptron(width)
        self.register_buffer("mean", torch.zeros(width, *(1,) * len(axes)))
        self.register_buffer("spread", torch.ones_like(self.mean))

    def calibrate(self, x: Tensor) -> None:
        values = self._channels_first(x).transpose(0, 1).flatten(1).to(widest_float(x.device))
        values = values.where(values.isfinite(), math.nan)
        mean = values.nanmean(1, keepdim=True)
        spread = (values - mean).square().nanmean(1).sqrt()
        self.mean.copy_(mean.nan_to_num().view_as(self.mean))
        self.spread.copy_(spread.where(spread > 0, 1).view_as(self.spread))

    def encode(self, x: Tensor, context: Tensor) -> list[Tensor]:
        """The standardised input, the body's levels, and last a summary for the context."""
        values = ((self._channels_first(x) - self.mean) / self.spread).nan_to_num(0, 0, 0)
        values = _resized(values.to(self.mean), self._cells, "area")
        return [values, *self.body.encode(values, context)]

    def decode(self, levels: list[Tensor], context: Tensor, question: Tensor) -> Tensor:
        values, *hidden = levels
        # A lookup's gradient, unlike that of indexing, is summed in the same order every time.
        templates = functional.embedding(question, self.templates.flatten(1))
        templates = _resized(templates.view(-1, *self.templates.shape[1:]), self._cells)
        bias, slope = (
            self.body.decode(hidden, context).add(templates, alpha=_TEMPLATE_GAIN).chunk(2, 1)
        )
        scores = _resized((slope * values).add(bias, alpha=_BIAS_WEIGHT), self._lengths)
        return scores.reshape(-1, *self._channels, *self._lengths).movedim(self._last, self._axes)

    def _channels_first(self, x: Tensor) -> Tensor:
        return x.movedim(self._axes, self._last).reshape(len(x), -1, *self._lengths)


def _at_most(lengths: list[int], cells: float) -> list[int]:
    factor = min(1.0, cells / math.prod(lengths)) ** (1 / max(1, len(lengths)))
    return [max(1, round(length * factor)) for length in lengths]


def _resized(values: Tensor, lengths: list[int], mode: str | None = None) -> Tensor:
    if list(values.shape[2:]) == lengths:
        return values
    return functional.interpolate(values, lengths, mode=mode or _LINEAR[len(lengths)])


class _Block(nn.Module):
    """A layer whose normalised output the context scales and shifts."""

    def __init__(self, layer: nn.Module, width: int) -> None:
        super().__init__()
        self.layer, self.steer = layer, nn.Linear(_CONTEXT, 2 * width)
        nn.init.zeros_(self.steer.weight)
        nn.init.zeros_(self.steer.bias)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        values = functional.group_norm(self.layer(x), 2)
        gain, shift = self.steer(context).view(len(x), -1, *(1,) * (x.dim() - 2)).chunk(2, 1)
        return torch.addcmul(shift, values, 1 + gain).relu_()


class _UNet(nn.Module):
    def __init__(self, rank: int, channels: int) -> None:
        super().__init__()
        convolution, (fine, middle, coarse) = _CONVOLUTIONS[rank], _WIDTHS

        def block(before: int, after: int, stride: int = 1) -> _Block:
            return _Block(convolution(before, after, 3, stride, 1), after)

        self.down = nn.ModuleList(
            [block(channels, fine), block(fine, middle, 2), block(middle, coarse, 2)]
        )
        self.summary = nn.Linear(coarse, _CONTEXT)
        self.bottom, self.up = block(coarse, coarse), block(middle, middle)
        self.to_middle, self.to_fine = convolution(coarse, middle, 1), convolution(middle, fine, 1)
        self.head = convolution(fine, 2 * channels, 3, padding=1)

    def encode(self, x: Tensor, context: Tensor) -> list[Tensor]:
        levels = [x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x]
        for block in self.down:
            levels.append(block(levels[-1], context))
        return [*levels[1:], self.summary(levels[-1].flatten(2).mean(2))]

    def decode(self, levels: list[Tensor], context: Tensor) -> Tensor:
        fine, middle, coarse = levels
        coarse = self.to_middle(coarse + self.bottom(coarse, context))
        middle = self.up(middle + functional.interpolate(coarse, middle.shape[2:]), context)
        return self.head(
            (fine + functional.interpolate(self.to_fine(middle), fine.shape[2:])).relu()
        )


class _Perceptron(nn.Module):
    def __init__(self, columns: int) -> None:
        super().__init__()
        self.first = _Block(nn.Linear(columns, _TABLE_WIDTH), _TABLE_WIDTH)
        self.second = _Block(nn.Linear(_TABLE_WIDTH, _TABLE_WIDTH), _TABLE_WIDTH)
        self.summary = nn.Linear(_TABLE_WIDTH, _CONTEXT)
        self.head = nn.Linear(_TABLE_WIDTH, 2 * columns)

    def encode(self, x: Tensor, context: Tensor) -> list[Tensor]:
        hidden = self.first(x, context)
        return [hidden, self.summary(hidden)]

    def decode(self, levels: list[Tensor], context: Tensor) -> Tensor:
        return self.head(levels[0] + self.second(levels[0], context))
