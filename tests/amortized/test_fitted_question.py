"""A fitted explainer answers the question of its fit, and trains on the checks."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from toys import Recorder, randn

from captum_suffnec import AmortizedMask, metrics, references

FIXTURES = Path(__file__).parents[1] / "fixtures"
DATA = 5 + randn(10, 6).sigmoid()
FIRST, PAIRS = torch.arange(6) == 0, torch.arange(6) // 2


def total(*inputs):
    return sum(x.flatten(1).sum(1) for x in inputs)


class Values(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x, condition):
        return tuple(self.gain * one for one in x) if isinstance(x, tuple) else self.gain * x


def fit(data=DATA, **options):
    explainer = AmortizedMask(total, network=Values())
    return explainer.fit(data, steps=1, batch_size=4, show_progress=False, **options)


def reloaded(explainer, folder):
    explainer.save(folder / "network")
    return AmortizedMask.load(folder / "network", total, network=Values())


def assert_gap(result, x, baseline):
    """The model is a sum, so the gap is what the removed inputs stood above the baseline."""
    torch.testing.assert_close(result.sufficiency_gap, ((x - baseline) * ~result.mask).sum(1))


@pytest.mark.parametrize(
    "baselines", [2, 2.0, np.full(6, 2.0), torch.full((1, 6), 2.0), torch.full_like(DATA, 2)]
)
def test_baselines_that_suit_any_example_are_kept_and_stored(tmp_path, baselines):
    explainer, x = fit(baselines=baselines), DATA[:3]
    for one in (explainer, reloaded(explainer, tmp_path)):
        assert_gap(one.explain(x, size=2), x, 2)
        assert_gap(one.explain(x, 0, size=2), x, 0)
        assert_gap(one.explain(x, reference=references.Marginal(torch.ones(1, 6)), size=2), x, 1)


def test_format_2_of_a_network_keeps_its_baselines_groups_and_fixed_features():
    fresh = fit(baselines=2.0, fixed=PAIRS == 0, feature_mask=PAIRS)
    stored = AmortizedMask.load(FIXTURES / "amortized-2.npz", total, network=Values())
    for explainer in (fresh, stored):
        result = explainer.explain(torch.tensor([[9.0, 9, 3, 4, 5, 6]]), size=1)
        assert result.mask.tolist() == [[False] * 4 + [True] * 2]
        assert result.sufficiency_gap.tolist() == [3]


def test_each_input_of_a_tuple_keeps_its_own_removal(tmp_path):
    reference = (None, references.Marginal(torch.ones(1, 6)))
    explainer, x = fit((DATA, DATA), baselines=(2, None), reference=reference), (DATA, DATA + 1)
    loaded = reloaded(explainer, tmp_path)
    for result in (explainer.explain(x, size=6), loaded.explain(x, size=6, reference=reference)):
        torch.testing.assert_close(result.sufficiency_gap, (DATA - 2).sum(1))
    with pytest.raises(ValueError, match="this call needs reference too"):
        loaded.explain(x, size=6)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("baselines", {"baselines": DATA / 2}),
        ("fixed", {"fixed": torch.eye(10, 6, dtype=torch.bool)}),
        ("fixed", {"data": torch.utils.data.StackDataset(inputs=DATA, fixed=FIRST.repeat(10, 1))}),
    ],
)
def test_what_differed_by_example_is_asked_for(name, options):
    explainer = fit(**options)
    with pytest.raises(ValueError, match=f"this call needs {name} too"):
        explainer.explain(DATA, size=2)
    assert explainer.explain(DATA, size=2, **{name: FIRST}).size.tolist() == [2] * 10


def peaks(x):
    """High values are the evidence, but a comb that is cut into the level counts for more."""
    comb = x[:, ::2].sum((1, 2)) - x[:, 1::2].sum((1, 2))
    return (4 * (x - 3.6)).sigmoid().sum((1, 2)) + comb / 2


def bursts(n, seed):
    """Four high values on a level of 2."""
    starts = torch.randint(2, 26, (n, 1), generator=torch.Generator().manual_seed(seed))
    places = torch.arange(32)
    return (2.0 + 2 * ((places >= starts) & (places < starts + 4))).unsqueeze(2)


def test_training_on_the_checks_makes_the_sets_robust():
    def robust_share(robust):
        options = {"sizes": (0.125, 0.125), "leak_penalty": 0, "batch_size": 16, "robust": robust}
        explainer = AmortizedMask(peaks, alpha=1.0)
        explainer.fit(bursts(100, 0), steps=60, smooth_dims=1, show_progress=False, **options)
        return explainer.explain(bursts(40, 1), size=4).robust.float().mean()

    assert robust_share(False) < 0.6 < 0.9 < robust_share(None)


@pytest.mark.parametrize(("robust", "gap"), [(None, "robust_unified_gap"), (False, "unified_gap")])
def test_validation_counts_the_checks_that_training_does(robust, gap):
    explainer, x = AmortizedMask(peaks, network=Values()), bursts(6, 1) + randn(6, 32, 1) / 10
    options = {"sizes": (0.05, 0.05), "validation": x, "smooth_dims": 1, "robust": robust}
    explainer.fit(bursts(8, 0), steps=1, show_progress=False, **options)
    compared = metrics.compare(peaks, x, {"fitted": explainer}, size=0.05, smooth_dims=1)
    means = {name: compared.estimate("fitted", name).mean for name in compared.values}
    assert abs(means["robust_unified_gap"] - means["unified_gap"]) > 0.01
    assert explainer.history[0]["validation_gap"] == pytest.approx(means[gap], rel=1e-4)


def test_a_step_pays_for_one_check_only():
    def rows(robust, steps):
        model, held_out = Recorder(peaks), bursts(1, 1)
        options = {"batch_size": 8, "validation": held_out, "smooth_dims": 1, "robust": robust}
        explainer = AmortizedMask(model, network=Values())
        explainer.fit(bursts(8, 0), steps=steps, show_progress=False, **options)
        return sum(map(len, model.passes))

    # Both lengths validate ten times. A fill costs a row per example, and a view two more.
    plain, checked = (rows(robust, 20) - rows(robust, 10) for robust in (False, None))
    assert plain < checked <= plain + 10 * 8 * 1.5
