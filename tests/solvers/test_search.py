"""Exhaustive and beam search against brute force, and the choice among solvers."""

import math
import subprocess
import sys

import pytest
import torch
from entries import AMORTIZED, AUTOMATIC, each
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingClassifier
from toys import (
    Recorder,
    brute_force,
    chosen,
    convnet,
    mlp,
    needs_both,
    needs_either,
    plain_gaps,
    randn,
)

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, metrics, references, solvers
from captum_suffnec.core.constraints import Tolerance
from captum_suffnec.core.objective import make_objective
from captum_suffnec.core.problem import open_game
from captum_suffnec.solvers.base import Solution
from captum_suffnec.solvers.cutting import settle
from captum_suffnec.solvers.discrete.subsets import stream_subsets

BEAMS = [solvers.Beam(), solvers.Beam(width=4, guided=False)]


def scalar_model(n, seed):
    network = mlp(n, 1, seed).double()
    return lambda x: network(x)[:, 0]


@pytest.mark.parametrize(("n", "size"), [(1, 1), (6, 3), (9, 9), (70, 2), (70, 69)])
def test_subsets_stream_once_each(n, size):
    rows = torch.cat(list(stream_subsets(torch.arange(n) + 1, size, n + 2, block=7)))
    assert len(rows) == len(rows.unique(dim=0)) == math.comb(n, size)
    assert (rows.sum(1) == size).all() and not rows[:, [0, -1]].any()


@pytest.mark.parametrize("alpha", [0, 0.3, 1])
@pytest.mark.parametrize(("n", "size"), [(7, 2), (7, 5), (6, 3), (6, None), (7, None)])
def test_exhaustive_equals_brute_force(alpha, n, size):
    model, x = scalar_model(n, seed=n), randn(8, n).double()
    result = UnifiedMask(model, alpha=alpha).explain(x, size=size, solver="exhaustive")
    assert result.status == ["optimal"] * 8
    for i, row in enumerate(x):
        sets, gaps = brute_force(model, row, alpha, size)
        if size is None:
            fewest = sets[gaps <= 0.1 * gaps[0]].sum(1).min()
            gaps = gaps.where(sets.sum(1) == fewest, torch.inf)
        assert torch.equal(result.mask[i], sets[gaps.argmin()])


@pytest.mark.parametrize("solver", ["exhaustive", *BEAMS])
def test_ties_go_to_the_smaller_set(solver):
    result = SufficientMask(needs_both).explain(torch.ones(1, 8), size=5, solver=solver)
    assert chosen(result.mask) == {1, 3}


@pytest.mark.parametrize(("n", "size"), [(6, 5), (7, 5), (8, 2)])
def test_exhaustive_never_evaluates_a_set_twice(n, size):
    model = Recorder(scalar_model(n, 0))
    UnifiedMask(model).explain(randn(1, n).double(), size=size, solver="exhaustive")
    # The search follows the pass for f_empty, and the last pass is the report.
    first = max(i for i, rows in enumerate(model.passes) if not rows.any())
    searched = torch.cat(model.passes[first:-1])
    proper = searched[searched.any(1) & ~searched.all(1)]
    assert len(proper) == len(proper.unique(dim=0))


def test_exhaustive_stops_at_the_first_size_that_meets_the_tolerance():
    result = SufficientMask(needs_both).explain(torch.ones(1, 60), solver="exhaustive")
    assert result.status == ["optimal"] and result.n_evaluations < 60 + math.comb(60, 2) + 20


@each([*AUTOMATIC, AMORTIZED])
def test_exhaustive_refuses_a_huge_search_at_once(entry):
    model, x = Recorder(lambda rows: rows.sum(1)), torch.ones(1, 40)
    method, _ = entry.prepare(model, x)
    model.passes.clear()
    with pytest.raises(ValueError, match=r"1,099,511,627,776 sets.*solver='beam'"):
        method.explain(x, size=40, solver="exhaustive")
    assert sum(map(len, model.passes)) < (300 if "FANS" in entry.name else 10)  # its pool


def test_the_limit_also_holds_for_the_optimum_of_a_metric_and_under_a_tolerance():
    model, x = Recorder(lambda rows: rows.sum(1)), torch.ones(1, 40)
    with pytest.raises(ValueError, match=r"1,099,511,627,776 sets.*solver='beam'"):
        metrics.optimal_agreement(model, x, x, size=40)
    assert sum(map(len, model.passes)) < 10
    with pytest.raises(ValueError, match="limit is 100"):
        SufficientMask(model).explain(x, solver=solvers.Exhaustive(max_sets=100))


MEMORY_PROBE = """
import resource, torch
from captum_suffnec import SufficientMask, solvers
method, peaks = SufficientMask(lambda x: x.sum(1)), []
subsets = [(30, size, "exhaustive") for size in (4, 7)]
steps = [(50_000, 9, solvers.Gumbel(steps=steps)) for steps in (10, 150)]
for n, size, solver in subsets + steps:
    method.explain(torch.ones(1, n), size=size, solver=solver)
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(peaks[1] / peaks[0], peaks[3] / peaks[2])
"""


OTHER_ENTRIES_PROBE = """
import resource, torch
from captum_suffnec import AmortizedMask, FANSAttribution, metrics, solvers
def model(x):
    return x.flatten(1).sum(1)
fans, fitted, row = FANSAttribution(model), AmortizedMask(model), torch.full((1, 5000), 2.0)
images, short = torch.ones(4, 1, 64, 64), row[:, :200]
runs = [  # the lightest first, since a peak hides all lower ones
    (lambda n: fitted.fit(images, steps=n, batch_size=8, show_progress=False), 3, 40),
    (lambda n: fans.explain(row, solver=solvers.Gumbel(steps=n)), 5, 80),
    (lambda n: metrics.super_sufficiency(model, short, short, max_sets=n), 2**16, 2**19),
    (lambda n: fans.explain(row[:, :30], size=n, solver="exhaustive"), 4, 5),
]
for run, *amounts in runs:
    few, many = [(run(n), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)[1] for n in amounts]
    print(many / few)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs the resource module")
@pytest.mark.parametrize("probe", [MEMORY_PROBE, OTHER_ENTRIES_PROBE], ids=["masks", "others"])
def test_memory_grows_with_neither_subsets_nor_steps(probe):
    output = subprocess.check_output([sys.executable, "-c", probe], text=True)
    assert max(map(float, output.split())) < 1.1


def parity(x):
    return x[:, 5] * (1 - (x[:, 100] + x[:, 300]) % 2) + 2 * x[:, 100] * x[:, 300] * x[:, 5]


@pytest.mark.parametrize("solver", BEAMS)
@pytest.mark.parametrize("sized", [False, True])
@pytest.mark.parametrize(
    ("cls", "model", "answers"),
    [
        (SufficientMask, lambda x: x[:, [3, 250, 499]].prod(1), [{3, 250, 499}]),
        (NecessaryMask, lambda x: x[:, [3, 250, 499]].amax(1), [{3, 250, 499}]),
        (SufficientMask, parity, [{5, 100, 300}]),
        (SufficientMask, lambda x: 2 * x[:, 7] + x[:, 90] * x[:, 400], [{7, 90, 400}]),
        (
            SufficientMask,
            lambda x: torch.maximum(x[:, 1] * x[:, 200], x[:, 77] * x[:, 499]),
            [{1, 200}, {77, 499}],
        ),
    ],
)
def test_beam_finds_features_that_only_work_together_among_500(cls, model, answers, sized, solver):
    result = cls(model).explain(torch.ones(1, 500), size=3 if sized else None, solver=solver)
    assert chosen(result.mask) in answers
    assert result.n_evaluations < 10_000


@pytest.mark.parametrize("solver", BEAMS)
@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_no_single_feature_can_leave_a_beam_set(solver, alpha):
    model, x = scalar_model(20, 1), randn(4, 20).double()
    result = UnifiedMask(model, alpha=alpha).explain(x, solver=solver)
    assert (result.unified_gap <= result.tolerance).all()
    for row, mask, tolerance in zip(x, result.mask, result.tolerance, strict=True):
        smaller = (mask & ~torch.eye(20, dtype=torch.bool))[mask]
        sufficiency, necessity = plain_gaps(model, row.expand_as(smaller), smaller)
        assert (alpha * sufficiency + (1 - alpha) * necessity > tolerance).all()


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_beam_nearly_matches_the_optimum_in_an_eighth_of_the_passes(alpha):
    method = UnifiedMask(mlp(16, 2), alpha=alpha, activation="softmax")
    best, beam = (
        method.explain(randn(12, 16), target=0, size=4, solver=name)
        for name in ("exhaustive", "beam")
    )
    assert (beam.unified_gap <= best.unified_gap + 0.01).float().mean() >= 0.9
    assert beam.n_evaluations.sum() <= best.n_evaluations.sum() / 8


def test_superpixels_of_a_numpy_model():
    segments = (torch.arange(32)[:, None] // 4 * 8 + torch.arange(32) // 4).numpy()
    result = SufficientMask(lambda x: x.numpy()[:, :, 4:8, 8:16].min((1, 2, 3))).explain(
        torch.ones(1, 3, 32, 32), feature_mask=segments
    )
    assert set(segments[result.mask[0, 0].numpy()]) == {10, 11}


def test_a_scikit_learn_model_with_a_dataframe_reference():
    table, labels = load_breast_cancer(return_X_y=True, as_frame=True)
    trees = GradientBoostingClassifier(n_estimators=20, random_state=0).fit(table.values, labels)
    x, donors = torch.tensor(table.values[:3]), table[100:160]
    result = SufficientMask(trees.predict_proba).explain(
        x, target=0, reference=references.Marginal(donors)
    )
    assert result.status == ["found"] * 3
    for row, mask, gap in zip(x, result.mask, result.sufficiency_gap, strict=True):
        mixed = torch.where(mask, row, torch.tensor(donors.values))
        moved = trees.predict_proba(mixed)[:, 0].mean() - trees.predict_proba(row[None])[0, 0]
        assert gap == pytest.approx(abs(moved))
    assert set(result.selected_names[0]) == set(table.columns[result.mask[0].numpy()])
    assert result.selected_names[0][0] in str(result)


def test_auto_chooses_for_each_example_by_its_cost():
    fixed = torch.arange(400) >= torch.tensor([[8], [30], [400]])
    result = SufficientMask(needs_both).explain(torch.ones(3, 400), fixed=fixed)
    assert result.solver == ["exhaustive", "beam", "gumbel"]
    assert [chosen(result.mask, i) for i in range(3)] == [{1, 3}] * 3
    assert SufficientMask(convnet()).explain(randn(1, 3, 16, 16), target=0).solver == ["gumbel"]


@pytest.mark.parametrize("solver", ["gumbel", "swap", "beam", "exhaustive"])
def test_alternatives_are_disjoint_and_end(solver):
    x = torch.tensor([[1.0, 1, 1, 1, 1], [1, 1, 1, 0, 1]])
    first, second = SufficientMask(needs_either).alternatives(x, solver=solver)
    assert {*chosen(first.mask), *chosen(second.mask)} == {1, 3}
    assert chosen(first.mask, 1) == {1} and not second.mask[1].any()
    assert second.status[1] == "unmet" != second.status[0]
    assert second.sufficiency_gap.tolist() == [0, 1]
    assert len(SufficientMask(needs_either).alternatives(x, solver=solver, max_sets=1)) == 1


@pytest.mark.parametrize("size", [None, 3])
def test_a_sweep_equals_separate_searches_for_the_price_of_one(size):
    model, x = scalar_model(9, 2), randn(4, 9).double()
    sweep = UnifiedMask(model).sweep(x, size=size, solver="exhaustive")
    separate = {
        alpha: UnifiedMask(model, alpha=alpha).explain(x, size=size, solver="exhaustive")
        for alpha in (0, 0.25, 0.5, 0.75, 1)
    }
    assert all(torch.equal(sweep[alpha].mask, one.mask) for alpha, one in separate.items())
    dearest = torch.stack([one.n_evaluations for one in separate.values()]).amax(0)
    assert (sweep[0.5].n_evaluations <= dearest + 25).all()


@pytest.mark.parametrize("solver", ["beam", "gumbel", "swap"])
def test_a_sweep_moves_from_necessary_to_sufficient(solver):
    model = Recorder(needs_either)
    sweep = UnifiedMask(model).sweep(torch.ones(1, 30), alphas=[0, 0.5, 1], solver=solver)
    assert [int(result.size) for result in sweep.values()] == [2, 2, 1]
    if solver == "beam":
        rows = torch.cat(model.passes)
        assert len(rows) < len(rows.unique(dim=0)) + 30


def test_settling_a_size_does_not_gallop_past_the_only_window_that_passes():
    def model(x):
        kept = x.sum(1)
        return ((kept >= 120) & (kept <= 125) | (kept == 1000)).float()

    with open_game(model, torch.ones(1, 1000)) as game:
        objective = make_objective(game, Tolerance(), 1.0, game.features.available)
        drafts = [Solution(torch.arange(1000)[None], torch.tensor([size])) for size in (80, 100)]
        assert settle(objective, drafts).size == 120
