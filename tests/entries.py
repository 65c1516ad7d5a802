"""Every class and metric behind one call, so that a pitfall is written once and meets them all.

An entry is called with a model, its inputs and ``evidence``, the two features that matter most.
A class must find them, and a metric is given them as its scores. Either returns named readings,
and ``check`` holds each against its definition.
"""

from dataclasses import dataclass, field

import pytest
import torch
from torch import nn
from toys import CLASSES, as_tuple, plain_predictions

from captum_suffnec import (
    AmortizedMask,
    FANSAttribution,
    NecessaryMask,
    SufficientMask,
    metrics,
    solvers,
)

WEIGHTS = torch.tensor([0.125, 4, 0.25, 3, 0.125, 0.25])
EVIDENCE = WEIGHTS > 1
SIZE, RTOL = 2, 0.25  # either one singles out the evidence
MODEL_OPTIONS = ("activation", "distance", "layer")
TINY_FIT = {"steps": 3, "batch_size": 4, "sizes": (0.3, 0.3), "show_progress": False}


def planted(x):
    return x @ WEIGHTS.to(x)


def table():
    return torch.tensor([[2.0] * 6, [3.0] * 6])


def planted_image():
    """The same problem on two RGB images of six pixels: a model, its inputs and the evidence."""
    images = table().view(2, 1, 2, 3).repeat(1, 3, 1, 1)
    return lambda x: planted(x.mean(1).flatten(1)), images, EVIDENCE.view(1, 1, 2, 3)


def take(options, *names):
    return {name: options.pop(name) for name in names if name in options}


def tiny_fit(method, inputs, **problem):
    if len(as_tuple(inputs)[0]) == 1:  # one example is too few to hold one out
        inputs = tuple(torch.cat([x, x]) for x in as_tuple(inputs))
    return method.fit(inputs, **TINY_FIT | problem)


class ScorePerElement(nn.Module):
    """So simple a network that a step or two along true gradients find planted evidence."""

    def __init__(self):
        super().__init__()
        self.scores = nn.Parameter(torch.zeros(3, 64))

    def forward(self, inputs, condition):
        pairs = zip(self.scores, as_tuple(inputs), strict=False)
        return tuple(own[: x[0].numel()].view_as(x[:1]).expand_as(x) for own, x in pairs)


@dataclass(frozen=True)
class Explainer:
    name: str
    cls: type
    settings: dict = field(default_factory=dict)
    set_reading = "mask"

    def prepare(self, model, inputs, **options):
        """The object, ready to use, and the keywords for its ``attribute`` or ``explain``."""
        method = self.build(model, **take(options, *MODEL_OPTIONS))
        under_tolerance = self.cls in (SufficientMask, NecessaryMask)
        cut = take(options, "size") or ({"rtol": RTOL} if under_tolerance else {"size": SIZE})
        self.train(method, inputs, options)
        return method, options | cut | self.settings

    def build(self, model, **options):
        return self.cls(model, **options)

    def train(self, method, inputs, problem):
        if self.cls is AmortizedMask:
            tiny_fit(method, inputs, **problem)

    def __call__(self, model, inputs, evidence=None, **options):
        method, options = self.prepare(model, inputs, **options)
        result = method.explain(inputs, **options)
        return {
            self.set_reading: result.mask,
            "size": result.size,
            "sufficiency": result.sufficiency_gap,
            "necessity": result.necessity_gap,
            "kept": result.kept_prediction,
            "removed": result.removed_prediction,
        }


class OwnNetwork(Explainer):
    def build(self, model, **options):
        with torch.inference_mode(False):  # like a model, it is built beforehand
            return self.cls(model, network=ScorePerElement(), **options)


class DefaultNetwork(Explainer):
    """A tiny fit teaches it too little to find the evidence, but its numbers must be true."""

    set_reading = "proposal"


class FittedElsewhere(DefaultNetwork):
    """Learns from a sound model, so that a faulty one first meets ``explain``."""

    def train(self, method, inputs, problem):
        sound = AmortizedMask(lambda *parts: sum(x.flatten(1).sum(1) for x in parts))
        data = tuple(torch.ones(2, *x.shape[1:]) for x in as_tuple(inputs))
        sound.fit(data, steps=1, batch_size=2, show_progress=False)
        method.network, method._layout = sound.network, sound._layout


@dataclass(frozen=True)
class Metric:
    name: str
    read: object

    def __call__(self, model, inputs, evidence=EVIDENCE, scores=None, size=SIZE, **options):
        if scores is None:
            scores = tuple(part.float() for part in as_tuple(evidence))
        return self.read(model, inputs, scores, size, **options)


def _of_top_set(function, read):
    def run(model, inputs, scores, size, **options):
        return read(function(model, inputs, scores, size=size, **options))

    return Metric(function.__name__, run)


def _at_one_size(function, read):
    def run(model, inputs, scores, size, **options):
        return read(function(model, inputs, scores, sizes=[size], **options))

    return Metric(function.__name__, run)


def _gaps(curves):
    return {"sufficiency": curves.sufficiency[:, 0], "necessity": curves.necessity[:, 0]}


def _audited(audit):
    return {"sufficiency": audit.sufficiency["set"], "necessity": audit.necessity["set"]}


def _threshold_curves(model, inputs, scores, size, **options):
    return _gaps(metrics.threshold_curves(model, inputs, scores, thresholds=[0.5], **options))


def _smallest_size(model, inputs, scores, size, **options):
    return {"size": metrics.smallest_size(model, inputs, scores, rtol=RTOL, **options)}


def _compare(model, inputs, scores, size, **options):
    pairs = zip(as_tuple(scores), as_tuple(inputs), strict=True)
    ready = tuple(s if len(s) == len(x) else s.expand_as(x) for s, x in pairs)
    values = metrics.compare(model, inputs, {"given": ready}, size=size, **options).values
    return {side: torch.tensor(values[f"{side}_gap"][0]) for side in ("sufficiency", "necessity")}


def _fans_score(model, inputs, scores, size, **options):
    method = FANSAttribution(model, **take(options, *MODEL_OPTIONS))
    return {"pns": method.score(inputs, tuple(s > 0.5 for s in as_tuple(scores)), **options).pns}


def _fans_feature_scores(model, inputs, scores, size, **options):
    method = FANSAttribution(model, **take(options, *MODEL_OPTIONS))
    return {"gains": method.feature_scores(inputs, **options)}


_SOLVERS = {
    "gumbel": solvers.Gumbel(steps=20),
    "swap": solvers.Swap(rounds=4),
    "beam": "beam",
    "exhaustive": "exhaustive",
}
SEARCHES = [
    Explainer(f"{cls.__name__}-{name}", cls, {"solver": solver})
    for cls in (*CLASSES, FANSAttribution)
    for name, solver in _SOLVERS.items()
]
GUMBEL_SEARCHES = [entry for entry in SEARCHES if "gumbel" in entry.name]
AUTOMATIC = [Explainer(cls.__name__, cls) for cls in (*CLASSES, FANSAttribution)]
AMORTIZED = OwnNetwork("AmortizedMask", AmortizedMask)
REFINED = OwnNetwork("AmortizedMask-refined", AmortizedMask, {"refine": 5})
DEFAULT_NETWORK = DefaultNetwork("AmortizedMask-default", AmortizedMask)
FITTED_ELSEWHERE = FittedElsewhere("AmortizedMask-explain", AmortizedMask)
METRICS = [
    _of_top_set(metrics.sufficiency_gap, lambda gap: {"sufficiency": gap}),
    _of_top_set(metrics.necessity_gap, lambda gap: {"necessity": gap}),
    _of_top_set(metrics.unified_gap, lambda gap: {"unified": gap}),
    _of_top_set(metrics.two_player_shapley, lambda result: {"shapley": result.value}),
    # Every planted feature works for the prediction, so no superset does worse than the set.
    _of_top_set(metrics.super_sufficiency, lambda result: {"sufficiency": result.worst_gap}),
    _of_top_set(metrics.super_necessity, lambda result: {"necessity": result.worst_gap}),
    _of_top_set(metrics.optimal_agreement, lambda index: {"agreement": index}),
    _of_top_set(metrics.pns, lambda pns: {"pns": pns}),
    _of_top_set(metrics.audit, _audited),
    _at_one_size(metrics.size_curves, _gaps),
    _at_one_size(metrics.insertion_curve, lambda curve: {"kept": curve.prediction[:, 0]}),
    _at_one_size(metrics.deletion_curve, lambda curve: {"removed": curve.prediction[:, 0]}),
    Metric("threshold_curves", _threshold_curves),
    Metric("smallest_size", _smallest_size),
    Metric("compare", _compare),
]
FANS_QUERIES = [
    Metric("FANS.score", _fans_score),
    Metric("FANS.feature_scores", _fans_feature_scores),
]
# Solvers never see arguments, so one entry per class is enough to test how those are read.
INTERFACES = [*AUTOMATIC, AMORTIZED, *FANS_QUERIES, *METRICS]
EXPLAINERS = [*SEARCHES, AMORTIZED, REFINED]
ENTRIES = [*EXPLAINERS, DEFAULT_NETWORK, *FANS_QUERIES, *METRICS]


def each(entries, but=()):
    """Run a test on these entries, less those whose names hold any of ``but``."""
    kept = [entry for entry in entries if not any(part in entry.name for part in but)]
    return pytest.mark.parametrize("entry", kept, ids=lambda entry: entry.name)


FANS_BASED = ("FANS", "pns")  # these take no sampled reference
NEED_GRADIENTS = ("gumbel", "Amortized")
every_entry, every_interface = each(ENTRIES), each(INTERFACES)
every_refusal = each([*INTERFACES, FITTED_ELSEWHERE])


def flat(values, like):
    pairs = zip(as_tuple(values), as_tuple(like), strict=True)
    return torch.cat([part.expand_as(x).flatten(1) for part, x in pairs], 1)


def check(readings, function, inputs, evidence=EVIDENCE, *, size=SIZE, unit=1.0, **removal):
    """Hold an entry's readings against plain passes of ``function``, of outputs near ``unit``."""
    evidence = readings.get("proposal", evidence)
    whole, kept, removed, empty = plain_predictions(function, inputs, evidence, **removal)
    sufficiency, necessity = (whole - kept).abs(), (removed - empty).abs()
    outputs = {
        "kept": kept,
        "removed": removed,
        "sufficiency": sufficiency,
        "necessity": necessity,
        "unified": (sufficiency + necessity) / 2,
        "shapley": ((whole - empty).abs() - sufficiency + (whole - removed).abs()) / 2,
    }
    for name, got in readings.items():
        if name == "mask":
            for part, want in zip(as_tuple(got), as_tuple(evidence), strict=True):
                assert torch.equal(part, want.expand_as(part))
        elif name == "proposal":
            assert not any((part & removal.get("fixed", False)).any() for part in as_tuple(got))
        elif name == "gains":
            gains, best = (flat(one, got) for one in (got, evidence))
            assert (gains.where(best, 9).amin(1) > gains.where(~best, -9).amax(1)).all()
        elif name in outputs:
            want = outputs[name].double() / unit
            torch.testing.assert_close(got.double() / unit, want, atol=1e-5, rtol=1e-5)
        elif name == "pns":  # noise may spoil a few samples of the pool
            assert got.shape == whole.shape and (got > 0.8).all()
        else:
            assert got.tolist() == [{"size": size, "agreement": 1}[name]] * len(whole)
