"""The amortized explainer: what it learns, and how it is stored, resumed and shared out."""

import shutil
from pathlib import Path

import amortized_run
import numpy as np
import pytest
import torch
from launching import needs_linux, torchrun
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset
from toys import Recorder, convnet, mlp, plain_gaps, randn, seeded

from captum_suffnec import AmortizedMask, Explanation, UnifiedMask, metrics, references, solvers

FIXTURES = Path(__file__).parents[1] / "fixtures"


def fit(model, data, steps=2, method=None, **options):
    explainer = AmortizedMask(model, **method or {})
    return explainer.fit(data, steps=steps, show_progress=False, **options)


def weights(explainer):
    return dict(explainer.network.state_dict())


def gated(x):
    """Output 0 reads features 1 and 2, or 3 and 4, by the sign of feature 0; output 1 reads 5-7."""
    first = torch.where(x[:, 0] > 0, x[:, 1] + x[:, 2], x[:, 3] + x[:, 4])
    return torch.stack([first, 3 * x[:, 5] + x[:, 6] + x[:, 7] / 3], 1)


def gated_rows(n, seed):
    x = 1 + randn(n, 12, seed=seed).sigmoid() / 2
    x[:, 0] = randn(n, seed=seed + 1).sign()
    return x


GATE = torch.arange(12) == 0


@pytest.fixture(scope="module")
def table_explainer():
    return fit(gated, gated_rows(500, 0), 250, fixed=GATE, sizes=(0.05, 0.3))


def test_one_fit_serves_each_input_target_and_size(table_explainer):
    x = gated_rows(50, 10)
    found = table_explainer.explain(x, target=0, size=2, fixed=GATE)
    assert found.mask[:, 1:5].tolist() == [[g, g, not g, not g] for g in (x[:, 0] > 0).tolist()]
    assert set(found.solver) == {"amortized"} and set(found.status) == {"found"}
    for size in (1, 2, 3):
        mask = table_explainer.explain(x, target=1, size=size, fixed=GATE).mask
        assert mask[:, 5 : 5 + size].all() and (mask.sum(1) == size).all()


def test_a_tolerance_cuts_the_proposal_where_it_passes(table_explainer):
    result = table_explainer.explain(gated_rows(20, 10), target=1, rtol=0.15, fixed=GATE)
    assert result.size.tolist() == [2] * 20 and (result.unified_gap <= result.tolerance).all()


def test_one_pass_takes_no_gradient_and_only_the_rows_that_verify(table_explainer):
    result = table_explainer.explain(gated_rows(20, 10), target=1, size=2, fixed=GATE)
    # f(x), f_empty, kept and removed. Three examples also check how the model may be called.
    assert sorted(result.n_evaluations[1:].tolist()) == [4] * 16 + [5] * 3


def spots(n, seed):
    """A bright 3x3 spot on noise, in the red or the green channel."""
    x, truth = randn(n, 3, 12, 12, seed=seed) / 10, torch.zeros(n, 1, 12, 12, dtype=torch.bool)
    places = torch.randint(9, (n, 3), generator=torch.Generator().manual_seed(seed))
    for image, spot, (row, column, colour) in zip(x, truth, places.tolist(), strict=True):
        spot[:, row : row + 3, column : column + 3] = True
        image[colour % 2] += spot[0]
    return x, truth


def spot_logits(x):
    brightness = (x[:, :2] - 0.3).relu().sum((2, 3))
    return torch.cat([brightness, torch.full_like(brightness[:, :1], 3.0)], 1)


def test_the_image_network_finds_a_planted_spot_in_unseen_images():
    explainer = fit(spot_logits, spots(400, 0)[0], 120, {"activation": "softmax"})
    x, truth = spots(40, 1)
    mask = explainer.explain(x, target=spot_logits(x).argmax(1), size=9).mask
    assert (mask & truth).sum() / mask.sum() > 0.95


def test_the_leak_penalty_stops_a_mask_from_drawing_the_class():
    """Either class follows from keeping one half of any image; its evidence is the top rows."""

    def logits(x):
        drawn = x[:, 0, 2:, :4].sum((1, 2)) - x[:, 0, 2:, 4:].sum((1, 2))
        return 0.6 * (x[:, 0, :2].sum((1, 2)) / 2 + drawn)

    x = torch.ones(200, 1, 8, 8)
    x[:, :, :2] = (torch.arange(200) % 2 * 2 - 1).view(-1, 1, 1, 1)

    def on_the_other_class(leak_penalty):
        method = {"activation": "sigmoid", "alpha": 1.0}
        explainer = fit(logits, x, 80, method, leak_penalty=leak_penalty, sizes=(0.25, 0.25))
        mask = explainer.explain(x[:2], size=16).mask
        return (logits(x[:2].flip(0) * mask) * logits(x[:2]).sign()).sigmoid().mean()

    assert on_the_other_class(1.0) < 0.1 < 0.3 < on_the_other_class(0.0)


@pytest.mark.parametrize(
    "options",
    [
        {"penalties": solvers.Penalties(l1=1.0, tv=0.0, draws=4)},
        {"reference": references.Marginal(randn(20, 6) / 10)},
    ],
    ids=["the paper's form", "marginal"],
)
def test_other_objectives_learn_the_evidence(options):
    data = 1 + randn(100, 6).sigmoid()
    explainer = fit(lambda x: x[:, 1] + x[:, 4], data, 60, **options)
    assert explainer.explain(data[:9], 0, size=2).mask[:, [1, 4]].all()


@pytest.mark.parametrize("how", [{"refine": 10}, {"solver": "beam"}])
def test_refining_improves_a_poor_proposal_and_never_worsens_it(how):
    model, x = mlp(30), randn(16, 30)
    explainer = fit(model, x)
    before, after = (explainer.explain(x, target=0, size=4, **one) for one in ({}, how))
    assert (after.unified_gap <= before.unified_gap + 1e-5).all()
    assert after.unified_gap.mean() < 0.5 * before.unified_gap.mean()
    sufficiency, _ = plain_gaps(lambda rows: model(rows)[:, 0], x, after.mask)
    torch.testing.assert_close(after.sufficiency_gap, sufficiency)


def test_all_forms_of_data_train_the_same_network():
    model, x = mlp(5), randn(30, 5)
    dataset = TensorDataset(x, torch.rand(30))
    expected = weights(fit(model, x))
    forms = [(x,), dataset, DataLoader(dataset, 7, shuffle=True), list(DataLoader(dataset, 7))]
    for data in forms:
        torch.testing.assert_close(weights(fit(model, data)), expected)


def test_examples_that_a_sampler_leaves_out_are_never_read():
    x = randn(30, 5)
    x[20:] = torch.nan
    explainer = fit(mlp(5), DataLoader(x, 4, sampler=SubsetRandomSampler(range(20))))
    assert np.isfinite(explainer.history[-1]["validation_gap"])


def test_the_weights_that_validated_best_are_kept():
    model, x, held_out = mlp(20, 1), randn(60, 20), randn(30, 20, seed=1)
    explainer = fit(model, x, 20, validation=held_out, learning_rate=1.0, sizes=(0.2, 0.2))
    gaps = [entry["validation_gap"] for entry in explainer.history]
    assert [entry["step"] for entry in explainer.history] == list(range(2, 21, 2))
    found = explainer.explain(held_out, size=0.2).unified_gap.mean()
    assert found.item() == pytest.approx(min(gaps), rel=1e-4)


def test_epochs_count_passes_over_the_data(capsys):
    explainer = AmortizedMask(mlp(5)).fit(randn(50, 5), epochs=2, batch_size=9, show_progress=True)
    assert explainer.history[-1]["step"] == 10  # 45 examples, after 5 are held out
    assert "100%" in capsys.readouterr().err


class Conditioned(nn.Module):
    def __init__(self, width=6):
        super().__init__()
        self.rows = nn.Embedding(3, width)

    def forward(self, x, condition):
        return self.rows(condition.target) * x * condition.change.sign().unsqueeze(1)


def test_saving_and_loading_keep_the_answers(tmp_path):
    model, x = convnet(), 30 * randn(9, 3, 8, 8)
    explainer = fit(model, x, method={"alpha": 0.25, "activation": "softmax"})
    explainer.save(tmp_path / "explainer")
    loaded = AmortizedMask.load(tmp_path / "explainer", model)
    first, second = (one.explain(x, target=1, size=5) for one in (explainer, loaded))
    assert torch.equal(first.attributions, second.attributions) and str(first) == str(second)
    assert (second.alpha, loaded.history) == (0.25, explainer.history)
    with pytest.raises(ValueError, match="holds a 'AmortizedMask'"):
        Explanation.load(tmp_path / "explainer")


def test_a_users_network_is_trained_in_place_and_asked_for_again(tmp_path):
    model, x, network = mlp(6), randn(20, 6), seeded(Conditioned)
    before = network.rows.weight.clone()
    fit(model, x, method={"network": network}).save(tmp_path / "own")
    assert not torch.equal(before, network.rows.weight)
    with pytest.raises(ValueError, match=r"own network.*pass the same"):
        AmortizedMask.load(tmp_path / "own", model)
    with pytest.raises(ValueError, match="does not match"):
        AmortizedMask.load(tmp_path / "own", model, network=Conditioned(7))
    loaded = AmortizedMask.load(tmp_path / "own", model, network=Conditioned())
    assert torch.equal(loaded.network.rows.weight, network.rows.weight)


def test_a_pickle_is_never_loaded(tmp_path):
    torch.save(Conditioned(), tmp_path / "pickled")
    with pytest.raises(ValueError, match=r"not written by AmortizedMask\.save"):
        AmortizedMask.load(tmp_path / "pickled", mlp(6))


def stored_model(x):
    return x[:, 1:3].sum((1, 2))


def stored_fit(checkpoint, **options):
    x = 1 + torch.arange(80.0).view(10, 8, 1) % 7
    return fit(stored_model, x, 40, smooth_dims=1, checkpoint=checkpoint, batch_size=8, **options)


def test_format_1_of_a_network_still_opens():
    explainer = AmortizedMask.load(FIXTURES / "amortized-1.npz", stored_model)
    mask = explainer.explain(torch.full((1, 8, 1), 3.0), size=2).mask
    assert mask.flatten().nonzero().flatten().tolist() == [1, 2]


def test_format_1_of_a_checkpoint_still_resumes(tmp_path):
    path = shutil.copy(FIXTURES / "checkpoint-1.npz", tmp_path)
    stored = AmortizedMask.load(FIXTURES / "amortized-1.npz", stored_model)
    with pytest.raises(ValueError, match="Pass robust=False"):
        stored_fit(path)
    resumed = stored_fit(path, robust=False)
    torch.testing.assert_close(weights(resumed), weights(stored), rtol=0, atol=0)


def small_stored_fit(checkpoint):
    x = 1 + torch.arange(60.0).view(10, 6) % 7
    method = {"network": seeded(Conditioned)}
    return fit(lambda rows: rows[:, 1:3].sum(1), x, 10, method, checkpoint=checkpoint, batch_size=8)


def test_format_2_of_a_checkpoint_still_resumes(tmp_path):
    path = Path(shutil.copy(FIXTURES / "checkpoint-2.npz", tmp_path))
    resumed = small_stored_fit(path)
    assert path.read_bytes() == (FIXTURES / "checkpoint-2.npz").read_bytes()
    assert resumed.history[-1]["step"] == 10
    assert not torch.equal(resumed.network.rows.weight, seeded(Conditioned).rows.weight)


class Interrupted(Recorder):
    def forward(self, x):
        if len(self.passes) == 150:
            raise KeyboardInterrupt
        return super().forward(x)


def test_an_interrupted_fit_resumes_to_the_same_weights(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        amortized_run.run(tmp_path / "fit.npz", Interrupted(convnet()))
    whole, rest = Recorder(convnet()), Recorder(convnet())
    expected, resumed = (
        amortized_run.run(None, whole),
        amortized_run.run(tmp_path / "fit.npz", rest),
    )
    torch.testing.assert_close(weights(resumed), weights(expected), rtol=0, atol=0)
    assert resumed.history == expected.history and len(rest.passes) < len(whole.passes) - 40


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("data", {"data": randn(20, 5, seed=1)}),
        ("model weights", {"model": mlp(5, seed=1)}),
        ("settings", {"steps": 3}),
        ("settings", {"baselines": 1.0}),
    ],
)
def test_another_runs_checkpoint_is_refused_and_kept(tmp_path, part, change):
    call = {"model": mlp(5), "data": randn(20, 5), "checkpoint": tmp_path / "fit.npz"}
    fit(**call)
    stored = call["checkpoint"].read_bytes()
    with pytest.raises(ValueError, match=f"other .*{part}"):
        fit(**call | change)
    assert call["checkpoint"].read_bytes() == stored


@needs_linux
def test_a_killed_fit_resumes_on_other_workers_with_the_single_process_result(tmp_path):
    checkpoint = tmp_path / "fit.npz"
    assert torchrun(amortized_run, 2, checkpoint, tmp_path / "killed", fatal=150)[0] != 0
    code, passes = torchrun(amortized_run, 3, checkpoint, tmp_path / "resumed")
    whole = Recorder(convnet())
    expected = weights(amortized_run.run(None, whole))
    assert code == 0 and passes[0][0] < len(whole.passes) - 40
    for rank in range(3):
        found = weights(AmortizedMask.load(tmp_path / "resumed" / f"rank{rank}.npz", convnet()))
        # Adam turns the rounding of a gradient near zero into a step of its own.
        errors = torch.cat([(found[name] - expected[name]).flatten() for name in expected]).abs()
        assert errors.quantile(0.99) < 1e-5


def test_a_start_for_the_per_example_solver_and_a_method_for_compare(table_explainer):
    x, problem = gated_rows(6, 10), {"target": 0, "fixed": GATE, "size": 2}
    start = table_explainer.attribute(x, **problem)
    result = UnifiedMask(gated).explain(x, start=start, solver=solvers.Gumbel(steps=1), **problem)
    assert result.unified_gap.max() < 1e-6
    compared = metrics.compare(gated, x, [table_explainer], **problem)
    assert compared.values["unified_gap"][0].max() < 1e-6


class Sharing(Conditioned):
    def __init__(self, part):
        super().__init__()
        self.part = part


MODEL, ROWS = mlp(6), randn(8, 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: AmortizedMask(MODEL).attribute(ROWS), r"not fitted: call fit\(data\)"),
        (lambda: AmortizedMask(MODEL).save("unused"), "not fitted"),
        (lambda: fit(MODEL, ROWS).explain(randn(2, 7)), r"shape \[\(7,\)\].*for \[\(6,\)\]"),
        (lambda: fit(MODEL, ROWS, target=1).explain(ROWS, target=2), "target differs"),
        (lambda: fit(MODEL, ROWS).explain(ROWS, refine=2, solver="beam"), "refine or solver"),
        (lambda: fit(MODEL, ROWS).explain(ROWS, refine=-1), "refine must be"),
        (lambda: fit(MODEL, ROWS.numpy()), r"torch\.as_tensor"),
        (lambda: fit(MODEL, ROWS[:1]), "many examples"),
        (lambda: fit(MODEL, ROWS, size=0.1), r"sizes=\(low, high\)"),
        (lambda: fit(MODEL, ROWS, sizes=(3, 5)), "sizes must be two fractions"),
        (lambda: fit(MODEL, ROWS, epochs=2), "steps or epochs"),
        (lambda: fit(MODEL, ROWS, 0), "steps must be"),
        (lambda: fit(MODEL, ROWS, validation=randn(4, 7)), r"validation has examples of shape"),
        (lambda: fit(lambda x: 0 * x[:, 0], ROWS), "nothing to learn"),
        (lambda: fit(lambda x: x.repeat(1, 999), ROWS), "up to 4,096 targets"),
        (lambda: AmortizedMask(MODEL, network=nn.Linear(6, 6)), r"forward\(self, inputs, cond"),
        (lambda: fit(MODEL, ROWS, method={"network": Sharing(MODEL[0])}), "shares a part"),
    ],
)
def test_misuse_names_the_cause_and_the_cure(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
