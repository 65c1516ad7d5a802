"""Random problems, held against plain forward passes.

Each seed is one problem. To hunt with more of them: ``PROPERTY_CASES=1000 pytest`` this file.
"""

import math
import os
import random
from dataclasses import dataclass

import pytest
import torch
from entries import tiny_fit
from toys import CLASSES, as_tuple, mlp, plain_predictions, randn

from captum_suffnec import (
    AmortizedMask,
    FANSAttribution,
    UnifiedMask,
    metrics,
    references,
    solvers,
)

N_CASES = int(os.environ.get("PROPERTY_CASES", 80))
EVERY_CLASS = [*CLASSES, FANSAttribution, AmortizedMask]
SHAPES = [(1,), (4,), (7,), (1, 3), (2, 3), (3, 2, 2), (1, 1, 5), (2, 3, 2), (2, 1, 2, 2)]
DTYPES = [torch.float32, torch.float32, torch.float64, torch.float16, torch.bfloat16]
ACTIVATIONS = [
    (None, lambda y: y),
    ("softmax", lambda y: y.softmax(1)),
    ("sigmoid", torch.sigmoid),
    (torch.tanh, torch.tanh),
]
CONSTRAINTS = [{"size": 1}, {"size": 3}, {"size": 0.3}, {"size": 1.0}]
TOLERANCES = [{}, {"rtol": 0.4}, {"atol": 0.05}, {"atol": 0.02, "rtol": 0.2}, {"rtol": 0}]
SOLVERS = [
    "auto",
    "beam",
    "exhaustive",
    solvers.Gumbel(steps=6),
    solvers.PenalizedGumbel(steps=3),
    solvers.Swap(rounds=3),
]
N_DONORS = 3  # so few that the expectation over them is exact
CLOSE = {"atol": 2e-5, "rtol": 2e-5, "check_dtype": False}


@dataclass
class Part:
    """One input. ``ids`` gives every element the number of its feature."""

    x: torch.Tensor
    baseline: object
    groups: torch.Tensor | None
    fixed: torch.Tensor | None
    shared_dims: tuple[int, ...] | None
    ids: torch.Tensor
    donors: torch.Tensor

    @property
    def held(self):
        return torch.zeros_like(self.x, dtype=torch.bool) | (self.fixed is not None and self.fixed)


def random_part(rng, shape, dtype, first_id):
    def noise(own_shape):
        return randn(*own_shape, seed=rng.randrange(2**31))

    def broadcasting():
        return rng.choice([shape, (1, *shape[1:]), shape[-1:], (shape[0], 1, *shape[2:])])

    baseline = rng.choice([None, 0.5, noise(shape).to(dtype), noise((1, *shape[1:])).to(dtype)])
    groups = rng.choice([None, None, 5 * (2 * noise(broadcasting())).abs().long().clamp_max(4)])
    fixed = rng.choice([None, noise(broadcasting()) > 0.8])
    shared = rng.choice([None, None, (), (len(shape) - 1,)])
    spanned = ((1,) if len(shape) >= 4 else ()) if shared is None else shared
    places = [1 if dim in spanned else n for dim, n in enumerate(shape)][1:]
    ids = first_id + torch.arange(math.prod(places)).view(places) if groups is None else groups
    x, donors = (noise((n, *shape[1:])).to(dtype) for n in (shape[0], N_DONORS))
    return Part(x, baseline, groups, fixed, shared, ids.expand(shape), donors)


class Case:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.cls, self.batch = EVERY_CLASS[seed % len(EVERY_CLASS)], rng.choice([1, 2, 3])
        shapes = rng.choice([[rng.choice(SHAPES)], [rng.choice(SHAPES), rng.choice(SHAPES[:4])]])
        self.parts = [
            random_part(rng, (self.batch, *shape), rng.choice(DTYPES), 100 * (i + 1))
            for i, shape in enumerate(shapes)
        ]
        self.as_tuple = len(shapes) > 1 or rng.random() < 0.2
        self.inputs = self.given("x")
        self.network = mlp(sum(map(math.prod, shapes)), seed=seed)
        self.activation, self.activate = rng.choice(ACTIVATIONS)
        each = [rng.randrange(-3, 3) for _ in range(self.batch)]
        self.target = rng.choice([None, 1, (-1,), each, torch.tensor(each)])
        self.alpha = {CLASSES[0]: 1, CLASSES[1]: 0}.get(self.cls, rng.choice([0.2, 0.5, 0.9]))
        is_fans = self.cls is FANSAttribution
        self.constraint = rng.choice(CONSTRAINTS if is_fans else CONSTRAINTS + TOLERANCES)
        self.sampled = not is_fans and rng.random() < 0.25
        # Tiny chunks are slow on a pool of samples, or on thousands of sets.
        small = not is_fans and max(map(len, self.features())) <= 7
        self.rows = rng.choice([None, 1, 3, 10] if small else [None, 50])
        self.most_rows = 0

    def given(self, name):
        values = tuple(getattr(part, name) for part in self.parts)
        return values if self.as_tuple else values[0]

    def model(self, *parts):
        self.most_rows = max(self.most_rows, len(parts[0]))
        return self.network(torch.cat([x.flatten(1).float() for x in parts], 1))

    @property
    def problem(self):
        marginals = tuple(references.Marginal(part.donors) for part in self.parts)
        removal = (
            {"reference": marginals} if self.sampled else {"baselines": self.given("baseline")}
        )
        return removal | {
            "target": self.target,
            "feature_mask": self.given("groups"),
            "shared_dims": self.given("shared_dims"),
            "fixed": self.given("fixed"),
            "internal_batch_size": self.rows,
        }

    def explain(self):
        weighted = {"alpha": self.alpha} if self.cls in (UnifiedMask, AmortizedMask) else {}
        method = self.cls(self.model, activation=self.activation, **weighted)
        search = {"solver": self.rng.choice(SOLVERS)}
        if self.cls is AmortizedMask:
            self.fit(method)
            search = self.rng.choice([{}, {}, {"refine": 3}, search])
        return method.explain(self.inputs, **self.problem, **self.constraint, **search)

    def fit(self, method):
        try:
            tiny_fit(method, self.inputs, **self.problem)
        except ValueError as error:
            if "nothing to learn" not in str(error):
                raise
            # All is fixed, say. The network may learn from another problem than it is asked.
            tiny_fit(method, self.inputs, target=self.target, internal_batch_size=self.rows)

    def flat(self, values):
        return torch.cat([part.flatten(1) for part in as_tuple(values)], 1)

    def features(self):
        """For each example, which elements each of its features holds."""
        ids, held = (self.flat(tuple(getattr(p, n) for p in self.parts)) for n in ("ids", "held"))
        return [
            [(own == one) & ~fixed for one in own[~fixed].unique()]
            for own, fixed in zip(ids, held, strict=True)
        ]

    def prediction(self, *parts):
        output = self.activate(self.network(self.flat(tuple(x.float() for x in parts))))
        if self.target is None and self.activation == "softmax":  # the predicted class
            whole = self.network(self.flat(tuple(x.float() for x in as_tuple(self.inputs))))
            return output.gather(1, whole.argmax(1, True))
        if self.target is None:
            return output
        return output[torch.arange(self.batch), torch.as_tensor(self.target)].unsqueeze(1)

    def truth(self, mask):
        """f(x), f_S, f_{not S} and f_empty, as ``(B, outputs)``."""
        baselines = tuple(0 if part.baseline is None else part.baseline for part in self.parts)
        draws = zip(*as_tuple(self.given("donors")), strict=True) if self.sampled else [baselines]
        held = tuple(part.held for part in self.parts)
        each = [plain_predictions(self.prediction, self.inputs, mask, one, held) for one in draws]
        return [torch.stack(values).mean(0) for values in zip(*each, strict=True)]


def check_form(case, result):
    for values in (result.mask, result.attributions):
        assert isinstance(values, tuple) == case.as_tuple
        for part, own in zip(case.parts, as_tuple(values), strict=True):
            assert own.shape == part.x.shape and own.is_contiguous() and not own.requires_grad
            assert not own[part.held].any()
    scores = case.flat(result.attributions)
    assert scores.min() >= 0 and scores.max() <= 1
    assert torch.equal(scores > 0.5, case.flat(result.mask))


def check_features(case, result):
    scores, size = case.flat(result.attributions), case.constraint.get("size", 1.0)
    for i, features in enumerate(case.features()):
        values = [scores[i, elements] for elements in features]
        assert all(own.max() - own.min() < 1e-7 for own in values)  # groups stay whole
        count = sum(bool(own[0] > 0.5) for own in values)
        budget = size if isinstance(size, int) else math.ceil(round(size * len(features), 6))
        assert result.size[i] == count <= budget
        assert result.fraction[i].item() == pytest.approx(count / max(1, len(features)))


def check_gaps(case, result):
    whole, kept, removed, empty = truth = case.truth(result.mask)
    names = ("prediction", "kept_prediction", "removed_prediction", "baseline_prediction")
    for name, want in zip(names, truth, strict=True):
        torch.testing.assert_close(getattr(result, name).view_as(want), want, **CLOSE)
    sufficiency, necessity = (whole - kept).norm(dim=1), (removed - empty).norm(dim=1)
    torch.testing.assert_close(result.sufficiency_gap, sufficiency, **CLOSE)
    torch.testing.assert_close(result.necessity_gap, necessity, **CLOSE)
    if "size" not in case.constraint:
        asked = case.constraint or {"rtol": 0.1}
        tolerance = asked.get("atol", 0) + asked.get("rtol", 0) * (whole - empty).norm(dim=1)
        met = case.alpha * sufficiency + (1 - case.alpha) * necessity <= tolerance + CLOSE["atol"]
        assert all(ok or one == "trivial" for ok, one in zip(met, result.status, strict=True))
        assert "unmet" not in result.status


def check_metrics(case, result):
    options = case.problem | {"activation": case.activation}
    gaps = (result.sufficiency_gap, result.necessity_gap)
    for scores, cut in ((result.mask, {}), (result.attributions, {"threshold": 0.5})):
        arguments = (case.model, case.inputs, scores)
        got = [
            gap(*arguments, **options, **cut)
            for gap in (metrics.sufficiency_gap, metrics.necessity_gap)
        ]
        torch.testing.assert_close(got, gaps, **CLOSE)
        audit = metrics.audit(*arguments, **options, **cut)
        torch.testing.assert_close(
            (audit.sufficiency["set"], audit.necessity["set"]), gaps, **CLOSE
        )
    # The attributions rank the set first, so each curve passes through it.
    sizes = range(int(result.size.max()) + 1)
    curves = metrics.size_curves(
        case.model, case.inputs, result.attributions, sizes=sizes, **options
    )
    got = [
        one.gather(1, result.size[:, None])[:, 0] for one in (curves.sufficiency, curves.necessity)
    ]
    torch.testing.assert_close(got, gaps, **CLOSE)


@pytest.mark.parametrize("seed", range(N_CASES))
def test_an_explanation_says_what_a_plain_forward_pass_says(seed):
    case = Case(seed)
    result = case.explain()
    for check in (check_form, check_features, check_gaps, check_metrics):
        check(case, result)
    assert case.most_rows <= (case.rows or math.inf)
