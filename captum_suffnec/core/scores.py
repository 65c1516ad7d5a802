"""What another method's numbers mean: one score per feature, with the evidence first.

A tensor does not say which convention it follows, so each example's is read from its values
and, where those leave doubt, from the model.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from captum_suffnec.core.arguments import Tensors
from captum_suffnec.core.game import Game
from captum_suffnec.core.model.readout import Readout
from captum_suffnec.core.ranking import rank_features

# Errors, as shares, within which scores add up to f(x) - f_empty.
_EXACT, _ROUGH = 1e-4, 0.05
_BLOCKS = 12
_MASK_ELEMENTS = 2**24
_AGREEMENT = 0.6  # which a few random rankings in a hundred reach


def pooled(game: Game, parts: Tensors) -> Tensor:
    """``(B, features)`` scores from those of the elements.

    Gradient methods share a feature's score out among its elements, so these are summed.
    Ablation methods repeat it on each. Features of one size rank alike either way, and keep
    the scale of their elements.
    """
    features = game.features
    means, uneven = features.mean(parts), has_uneven_features(game)
    if not uneven.any():
        return means
    sums = means * features.n_elements
    pairs = zip(parts, features.to_inputs(means), strict=True)
    spread = tuple((part.to(mean) - mean).abs() for part, mean in pairs)
    shared_out = (features.mean(spread) > 1e-6 * means.abs().amax(1, keepdim=True)).any(1)
    unsure = game.everyone[uneven & ~shared_out]
    if len(unsure) and not game.distance.shape:  # equal shares show only in their total
        shared_out[unsure] = _shortfall(game, sums[unsure], unsure) < _EXACT
    return sums.where((uneven & shared_out).unsqueeze(1), means)


def has_uneven_features(game: Game) -> Tensor:
    """``(B,)``: whether an example's features differ in their numbers of elements."""
    sizes = game.features.n_elements
    return ((sizes > 0) & (sizes < sizes.amax(1, keepdim=True))).any(1)


def toward_prediction(game: Game, scores: Tensor) -> Tensor:
    """Negate signed effects where f(x) is below f_empty, since its evidence is then negative.

    Negative values alone do not make scores signed: the logarithm of an importance has them.
    """
    negative = (scores < 0).any(1)
    if game.distance.shape or not negative.any():
        return scores
    examples = game.everyone[negative & (game.prediction < game.empty)[:, 0]]
    if not len(examples):
        return scores
    signed = torch.zeros_like(negative)
    signed[examples] = _are_effects(game, scores[examples], examples)
    return scores.where(~signed.unsqueeze(1), -scores)


def _are_effects(game: Game, scores: Tensor, examples: Tensor) -> Tensor:
    """Whether the scores add up to the change in the output, or follow its measured changes."""
    shortfall = _missed(scores, (game.prediction - game.empty)[examples])
    verdict = shortfall < _EXACT
    if (unsure := ~verdict).any():
        own = scores[unsure]
        agreement, change = _agreement(_on_logits(game), own, examples[unsure])
        least = shortfall[unsure].minimum(_missed(own, change))
        bar = torch.where(least < _ROUGH, 0.0, _AGREEMENT)
        verdict[unsure] = (least < _EXACT) | (agreement > bar)
    return verdict


def _shortfall(game: Game, scores: Tensor, examples: Tensor) -> Tensor:
    """The share of f(x) - f_empty that the total misses, in probability or else in logits."""
    changes = (game.prediction - game.empty)[examples]
    if game.is_probability:
        ends = torch.tensor([[[True], [False]]], device=examples.device)
        logits = _on_logits(game).predict(ends.expand(1, 2, game.features.count), examples)
        changes = torch.cat([changes, logits[:, 0] - logits[:, 1]], 1)
    return _missed(scores, changes)


def _missed(scores: Tensor, changes: Tensor) -> Tensor:
    return (scores.sum(1, keepdim=True) / changes - 1).abs().nan_to_num(1).amin(1)


def _agreement(game: Game, scores: Tensor, examples: Tensor) -> tuple[Tensor, Tensor]:
    """How well, from -1 to 1, blocks along the ranking move the output as they are scored.

    The same pass gives the ``(E, 1)`` change from the empty set to the full one.
    """
    available = game.features.available[examples]
    ranks = rank_features(scores, available, game.generator("ties"))
    n_blocks = min(_BLOCKS, game.features.count)
    blocks = ranks * n_blocks // available.sum(1, keepdim=True).clamp_min(n_blocks)
    blocks = blocks.where(available, n_blocks)

    def per_block(values: Tensor) -> Tensor:
        totals = values.new_zeros(len(values), n_blocks + 1).scatter_add_(1, blocks, values)
        return totals[:, :n_blocks]

    size, contrasts = (
        per_block(torch.ones_like(scores)),
        _contrasts(game, blocks, n_blocks, examples),
    )
    change = -contrasts[:, :1]
    # What each block adds to nothing, plus what it adds to all the rest.
    effects = (contrasts[:, 1:] + change).to(scores)
    means = torch.stack([per_block(scores), effects]) / size.clamp_min(1)
    claimed, measured = torch.stack([means, _centred(means, size > 0)], 1)
    return cosine_similarity(claimed, measured, 2, eps=1e-30).amin(0), change


def _contrasts(game: Game, blocks: Tensor, n_blocks: int, examples: Tensor) -> Tensor:
    """``(E, 1 + n_blocks)``: the output with nothing or a block kept, less with it removed."""
    differences = []
    numbers = torch.arange(-1, n_blocks, device=blocks.device)
    for some in numbers.split(max(1, _MASK_ELEMENTS // blocks.numel())):
        sets = blocks.unsqueeze(1) == some.unsqueeze(1)
        kept, removed = game.predict(torch.cat([sets, ~sets], 1), examples)[..., 0].chunk(2, 1)
        differences.append(kept - removed)
    return torch.cat(differences, 1)


def _centred(values: Tensor, used: Tensor) -> Tensor:
    return (values - values.sum(-1, keepdim=True) / used.sum(-1, keepdim=True)) * used


def _on_logits(game: Game) -> Game:
    """The game before its softmax or sigmoid, which is what other methods mostly explain."""
    if game.is_probability:
        plain = Readout(None, None, len(game.everyone), game.everyone.device)
        plain.shape = game.readout.shape
        game = replace(game, readout=plain.on_columns(game.readout.columns(game.everyone)[:, 0]))
    return game.at("search")
