"""The shared keywords: what is shown is what is accepted, with the defaults that apply."""

import inspect
import warnings

import pytest
import torch
from captum.attr import NoiseTunnel

from captum_suffnec import AmortizedMask, FANSAttribution, SufficientMask, UnifiedMask, metrics
from captum_suffnec.attr.base import SetAttribution
from captum_suffnec.core.problem import open_game
from captum_suffnec.core.selection import open_sets
from captum_suffnec.fans.dual_stage import DualStageTest
from captum_suffnec.interface.docstrings import read_entries, read_sections

X = torch.tensor([[3.0, 1.0, 0.5]])
METRICS = [
    value
    for value in (getattr(metrics, name) for name in metrics.__all__)
    if inspect.isfunction(value) and "attributions" in inspect.signature(value).parameters
]


def model(x):
    return x.sum(1)


def defaults(*functions):
    found = (one for f in functions for one in inspect.signature(f).parameters.values())
    return {one.name: one.default for one in found if one.default is not one.empty}


@pytest.mark.parametrize(
    ("shown", "receivers"),
    [
        ((UnifiedMask, UnifiedMask.explain), (SetAttribution._call, open_game)),
        ((metrics.two_player_shapley,), (open_sets, open_game)),
        ((FANSAttribution, FANSAttribution.score), (DualStageTest, open_game)),
    ],
)
def test_the_shown_defaults_are_those_that_apply(shown, receivers):
    stated, real = defaults(*shown), defaults(*receivers)
    stated.pop("alpha", None)
    assert stated.pop("show_progress") is None
    assert stated == {name: real[name] for name in stated}


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.__name__)
def test_a_metric_takes_every_keyword_that_it_shows(metric):
    assert repr(metric(model, X, X, **defaults(metric))) == repr(metric(model, X, X))


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *((SufficientMask, name) for name in ("attribute", "explain", "sweep", "alternatives")),
        *((FANSAttribution, name) for name in ("attribute", "explain", "feature_scores")),
    ],
)
def test_a_method_takes_every_keyword_that_it_shows(kind, name):
    method = getattr(kind(model), name)
    assert repr(method(X, **defaults(method))) == repr(method(X))


def test_an_amortized_mask_takes_every_keyword_that_it_shows(tmp_path):
    rows = torch.rand(16, 3, generator=torch.Generator().manual_seed(0))
    given = defaults(AmortizedMask.fit) | {"steps": 1, "show_progress": False}
    fitted = AmortizedMask(model).fit(rows, **given)
    fitted.save(tmp_path / "mask.npz")
    loaded = AmortizedMask.load(tmp_path / "mask.npz", model, **defaults(AmortizedMask.load))
    assert torch.equal(loaded.attribute(X, **defaults(loaded.attribute)), fitted.attribute(X))


@pytest.mark.parametrize("kind", [UnifiedMask, FANSAttribution, AmortizedMask])
def test_attribute_takes_what_explain_takes(kind):
    attribute, explain = inspect.signature(kind.attribute), inspect.signature(kind.explain)
    assert attribute.parameters == explain.parameters


def test_a_misspelt_keyword_is_named_with_its_cure_before_the_model_runs():
    with pytest.raises(TypeError, match=r"attribute\(\) .* 'basline'. Did you mean 'baselines'"):
        UnifiedMask(pytest.fail).attribute(X, basline=0)
    with pytest.raises(TypeError, match=r"sufficiency_gap\(\) .* 'alpha'. It takes .*, target,"):
        metrics.sufficiency_gap(pytest.fail, X, X, alpha=1)
    with pytest.raises(TypeError, match="Did you mean 'size'"):
        NoiseTunnel(UnifiedMask(pytest.fail)).attribute(X, sise=1)


def test_a_refused_keyword_may_still_be_none():
    assert SufficientMask(model).alternatives(X, size=None)[0].size.tolist() == [3]
    with pytest.raises(ValueError, match="pass atol or rtol, not size"):
        SufficientMask(model).alternatives(X, size=1)


def test_a_docstrings_own_entry_replaces_the_shared_one():
    explain, fit = (
        read_entries(read_sections(method.__doc__)["Args"])
        for method in (AmortizedMask.explain, AmortizedMask.fit)
    )
    assert fit["baselines"] == explain["baselines"]
    assert "trains" in fit["target"] and "trains" not in explain["target"]


def test_warnings_point_at_the_callers_line():
    far = 100 * torch.arange(12.0).view(4, 3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        SufficientMask(model).attribute(0 * X)
        FANSAttribution(model).score(X, X > 2, samples=far)
        FANSAttribution(model).feature_scores(X, samples=far)
    assert [one.filename for one in caught] == [__file__] * 3
