"""``compare`` scores smooth inputs under the checks, and leads with that."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import Recorder, convnet, randn

from captum_suffnec import FANSAttribution, SufficientMask, UnifiedMask, metrics

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROBUST_GAPS = ["robust_sufficiency_gap", "robust_necessity_gap", "robust_unified_gap"]


def edges(x):
    """Sharp edges are the evidence, so a hole in a bright image makes some."""
    steps = sum((x.diff(dim=dim).abs() - 0.6).relu().sum((1, 2, 3)) for dim in (2, 3))
    return (steps / 20).clamp_max(1)


def carving_problem():
    """A textured patch on grey. One set is most of it; the other is dots on the grey."""
    x = torch.ones(4, 1, 24, 24)
    x[..., 4:10, 4:10] += (torch.arange(6) + torch.arange(6).unsqueeze(1)) % 2 * 0.95
    patch, dots = torch.zeros(2, *x.shape, dtype=torch.bool)
    patch[..., 4:9, 4:10] = True
    dots[..., 14:24:2, 2:14:2] = True
    return x, {"carves": dots, "evidence": patch}


def test_a_mask_that_carves_wins_the_plain_gap_and_loses_the_lead(tmp_path):
    x, sets = carving_problem()

    def model(rows):  # dots of black are a blemish, which counts against the class
        is_black = (1 - rows / 0.2).relu()
        blemish = (is_black[..., 1:] * (rows[..., :-1] > 0.8)).sum((1, 2, 3)) / 30
        return edges(rows) * (1 - blemish * (rows.mean((1, 2, 3)) > 0.5)).relu()

    plain = metrics.compare(model, x, sets, size=30, robust=False)
    checked = metrics.compare(model, x, sets, size=30)
    assert plain.difference("carves", "evidence").high < 0
    assert checked.difference("carves", "evidence").low > 0
    assert [str(one).splitlines()[2].split()[0] for one in (plain, checked)] == list(sets)
    assert checked.values["robust"][:2].tolist() == [[0] * 4, [1] * 4]
    assert checked.values.keys() - plain.values.keys() == {*ROBUST_GAPS, "robust"}
    for name, values in plain.values.items():
        np.testing.assert_array_equal(checked.values[name], values)
    checked.to_csv(tmp_path / "values.csv")
    checked.to_html(tmp_path / "report.html")
    assert "robust_unified_gap,robust," in (tmp_path / "values.csv").read_text()
    assert "by robust unified gap" in (tmp_path / "report.html").read_text()


def test_robust_values_follow_from_the_audit_of_each_set():
    x, sets = carving_problem()
    x = x + randn(*x.shape) / 20
    result = metrics.compare(edges, x, sets, size=30, batch_size=3)
    for row, mask in enumerate(sets.values()):
        for name, alpha in zip(ROBUST_GAPS, (1.0, 0.0, 0.5), strict=True):
            audit = metrics.audit(edges, x, mask, alpha=alpha)
            gaps = [share * edges(x) for share in audit.checks.values()]
            gaps.append(metrics.unified_gap(edges, x, mask, alpha=alpha))
            want = torch.stack(gaps).nanmean(0)
            np.testing.assert_allclose(result.values[name][row], want, atol=1e-5)
        assert result.values["robust"][row].tolist() == audit.robust.tolist()


def test_the_checks_are_made_once_for_all_methods():
    x, sets = carving_problem()

    def added_rows(methods):
        plain, checked = Recorder(edges), Recorder(edges)
        metrics.compare(plain, x, methods, robust=False)
        metrics.compare(checked, x, methods)
        return sum(map(len, checked.passes)) - sum(map(len, plain.passes))

    one = added_rows({"a": sets["carves"]})
    n_checks = len(metrics.audit(edges, x, x).checks)
    assert 0 < added_rows(sets) - one <= 2 * n_checks * len(x)


@pytest.mark.parametrize("robust", [None, False, True])
def test_robust_reaches_the_classes_that_take_it(robust):
    seen = []

    class Noting(SufficientMask):
        def explain(self, *args, **options):
            seen.append(options.get("robust"))
            return super().explain(*args, **options)

    model, x = convnet(), 30 * randn(1, 3, 8, 8)
    coarse = {"feature_mask": torch.arange(8).view(1, 1, 8, 1) // 2}
    methods = [Noting(model), FANSAttribution(model)]
    result = metrics.compare(model, x, methods, size=1, robust=robust, **coarse)
    assert seen == [robust] and not any(result.errors.values())


def test_a_table_has_no_checks():
    model, x = lambda rows: rows.sum(1), randn(3, 4)
    assert "robust" not in metrics.compare(model, x, [UnifiedMask(model)], size=1).values
    with pytest.raises(ValueError, match="robust=True needs"):
        metrics.compare(model, x, {"inputs": x}, robust=True)


def stored_run(folder, **options):
    x = 1 + torch.arange(48.0).view(3, 1, 4, 4) ** 2 / 100
    methods = {"inputs": x}
    return metrics.compare(
        lambda z: z.sum((1, 2, 3)), x, methods, size=4, batch_size=2, output_dir=folder, **options
    )


def test_a_folder_of_images_in_format_1_loads_and_resumes_without_the_checks(tmp_path):
    folder = shutil.copytree(FIXTURES / "run-1-images", tmp_path / "run")
    loaded = metrics.Comparison.load(folder)
    assert "robust" not in str(loaded)
    (folder / "batch-000001.json").unlink()
    with pytest.raises(ValueError, match="Pass robust=False"):
        stored_run(folder)
    resumed = stored_run(folder, robust=False)
    for name, values in loaded.values.items():
        np.testing.assert_allclose(resumed.values[name], values, rtol=1e-5)


def test_a_folder_holds_one_way_of_scoring(tmp_path):
    first = stored_run(tmp_path)
    with pytest.raises(ValueError, match="other settings"):
        stored_run(tmp_path, robust=False)
    (tmp_path / "batch-000001.json").unlink()
    for again in (stored_run(tmp_path, robust=True), metrics.Comparison.load(tmp_path)):
        np.testing.assert_equal(again.values, first.values)
