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
    shortfall = _shortfall(game, scores, examples)
    verdict = shortfall < _EXACT
    if (unsure := ~verdict).any():
        bar = torch.where(shortfall[unsure] < _ROUGH, 0.0, _AGREEMENT)
        verdict[unsure] = _agreement(_on_logits(game), scores[unsure], examples[unsure]) > bar
    return verdict


def _shortfall(game: Game, scores: Tensor, examples: Tensor) -> Tensor:
    """The share of f(x) - f_empty that the total misses, in probability or else in logits."""
    changes = (game.prediction - game.empty)[examples]
    if game.is_probability:
        ends = torch.tensor([[[True], [False]]], device=examples.device)
        logits = _on_logits(game).predict(ends.expand(1, 2, game.features.count), examples)
        changes = torch.cat([changes, logits[:, 0] - logits[:, 1]], 1)
    return (scores.sum(1, keepdim=True) / changes - 1).abs().nan_to_num(1).amin(1)


def _agreement(game: Game, scores: Tensor, examples: Tensor) -> Tensor:
    """How well, from -1 to 1, blocks along the ranking move the output as they are scored."""
    available = game.features.available[examples]
    ranks = rank_features(scores, available, game.generator("ties"))
    blocks = ranks * _BLOCKS // available.sum(1, keepdim=True).clamp_min(_BLOCKS)
    nothing = torch.zeros_like(available).unsqueeze(1)
    change = _kept_less_removed(game, nothing, examples)
    sizes, claimed, measured = [], [], []
    for block in range(min(_BLOCKS, game.features.count)):
        members = (blocks == block) & available
        sizes.append(members.sum(1))
        claimed.append((scores * members).sum(1))
        # What the block adds to nothing, and what it adds to all the rest.
        measured.append(_kept_less_removed(game, members.unsqueeze(1), examples) - change)
    size = torch.stack(sizes, 1)
    a, b = (torch.stack(one, 1).to(scores) / size.clamp_min(1) for one in (claimed, measured))
    return _cosine(a, b).minimum(_cosine(_centred(a, size > 0), _centred(b, size > 0)))


def _kept_less_removed(game: Game, sets: Tensor, examples: Tensor) -> Tensor:
    values = game.predict(torch.cat([sets, ~sets], 1), examples)
    return values[:, 0, 0] - values[:, 1, 0]


def _centred(values: Tensor, used: Tensor) -> Tensor:
    return (values - values.sum(1, keepdim=True) / used.sum(1, keepdim=True)) * used


def _cosine(a: Tensor, b: Tensor) -> Tensor:
    return cosine_similarity(a, b, eps=1e-30)


def _on_logits(game: Game) -> Game:
    """The game before its softmax or sigmoid, which is what other methods mostly explain."""
    if game.is_probability:
        plain = Readout(None, None, len(game.everyone), game.everyone.device)
        plain.shape = game.readout.shape
        game = replace(game, readout=plain.on_columns(game.readout.columns(game.everyone)[:, 0]))
    return game.at("search")
