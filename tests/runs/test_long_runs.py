"""Stored results: resuming, refusing, sharding, and the formats' fixtures."""

import json
from pathlib import Path

import numpy as np
import pytest
import sharded_run
import torch
from captum.attr import LRP, DeepLift, GuidedBackprop, IntegratedGradients, Lime
from launching import needs_linux, torchrun
from toys import mlp, needs_both, randn

from captum_suffnec import Explanation, FANSAttribution, SufficientMask, metrics

FIXTURES = Path(__file__).parents[1] / "fixtures"


def assert_same_values(got, want):
    for metric, values in want.values.items():
        np.testing.assert_allclose(got[metric], values, atol=1e-9)


class Interrupt:
    def __init__(self, at):
        self._at, self._seen = at, []

    def __call__(self, rows):
        self._seen.append(int(rows[0, 0]) // 3)
        if self._seen[-1] == self._at:
            raise KeyboardInterrupt


def test_an_interrupted_run_resumes_to_the_same_result(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        sharded_run.run(tmp_path, Interrupt(at=5))
    with pytest.warns(UserWarning, match="5 of 8 batches"):
        assert len(metrics.Comparison.load(tmp_path).examples) == 15
    watcher = Interrupt(at=None)
    resumed, whole = sharded_run.run(tmp_path, watcher), sharded_run.run()
    assert watcher._seen == [0, 5, 6, 7]  # one stored batch is computed again, as a check
    for result in (resumed, metrics.Comparison.load(tmp_path)):
        assert_same_values(result.values, whole)
        assert result.extremes == whole.extremes


def small_run(folder, seed=0, last=0.0, steps=5, scale=1.0, **options):
    model, x = mlp(4, seed=seed), randn(6, 4)
    x[-1, 0] = last
    methods = {"ig": (IntegratedGradients(model), {"n_steps": steps})}
    return metrics.compare(
        lambda rows: scale * model(rows),
        x,
        methods,
        output_dir=folder,
        **{"batch_size": 2} | options,
    )


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"seed": 1}, "weights"),
        ({"scale": 2.0}, "weights"),
        ({"last": 1.0}, "data"),
        ({"batch_size": 3}, "data"),
        ({"baselines": 1.0}, "data"),
        ({"steps": 6}, "methods"),
        ({"size": 2}, "settings"),
        ({"activation": "softmax"}, "settings"),
    ],
)
def test_another_runs_folder_is_refused_untouched(tmp_path, change, part):
    small_run(tmp_path)
    (tmp_path / "batch-000001.json").unlink()
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=f"other {part}"):
        small_run(tmp_path, **change)
    assert before == {file.name: file.read_bytes() for file in tmp_path.iterdir()}


@pytest.mark.filterwarnings("ignore")
def test_methods_that_keep_state_from_their_last_use_still_resume(tmp_path):
    model, x = mlp(4), randn(4, 4)
    methods = [DeepLift(model), Lime(model), LRP(model), GuidedBackprop(model)]
    first, again = (metrics.compare(model, x, methods, output_dir=tmp_path) for _ in range(2))
    assert again.seconds == first.seconds


def test_damaged_and_newer_folders_get_a_cure(tmp_path):
    small_run(tmp_path)
    (tmp_path / "batch-000001.json").write_text("{")
    with pytest.raises(ValueError, match=r"batch-000001\.json is damaged"):
        small_run(tmp_path)
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        metrics.Comparison.load(tmp_path)


@needs_linux
def test_two_processes_give_the_single_process_result(tmp_path):
    assert torchrun(sharded_run, 2, "", tmp_path / "logs") == (0, [[0, 2, 4, 6], [1, 3, 5, 7]])
    for rank in (0, 1):
        assert_same_values(np.load(tmp_path / "logs" / f"rank{rank}.npz"), sharded_run.run())


@needs_linux
@pytest.mark.parametrize("workers", [2, 3])
def test_a_killed_run_resumes_with_any_number_of_workers(tmp_path, workers):
    folder = tmp_path / "run"
    assert torchrun(sharded_run, 2, folder, tmp_path / "killed", fatal=5)[0] != 0
    done = {int(file.stem[6:]) for file in folder.glob("batch-*.json")}
    assert {1, 3} <= done and 5 not in done
    code, batches = torchrun(sharded_run, workers, folder, tmp_path / "resumed")
    assert code == 0
    checked = {min(own) for rank in range(workers) if (own := done & {*range(rank, 8, workers)})}
    assert sorted(index for own in batches for index in own) == sorted({*range(8)} - done | checked)
    assert_same_values(np.load(tmp_path / "resumed" / "rank0.npz"), sharded_run.run())


@pytest.mark.parametrize("cls", [SufficientMask, FANSAttribution])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_explanations_save_and_load_whole(tmp_path, cls, dtype):
    inputs = (torch.full((2, 4), 2, dtype=dtype), torch.full((2, 1), 2, dtype=dtype))
    method = cls(lambda a, b: needs_both(a))
    result = method.explain(inputs, size=2, feature_names=list("abcdé"))
    result.save(tmp_path / "sets")
    loaded = Explanation.load(tmp_path / "sets")
    assert type(loaded) is type(result) and str(loaded) == str(result)
    for name, value in vars(result).items():
        if isinstance(value, torch.Tensor | tuple):
            torch.testing.assert_close(getattr(loaded, name), value, rtol=0, atol=0)
        else:
            assert getattr(loaded, name) == value


def test_a_pickle_is_never_loaded(tmp_path):
    np.savez(tmp_path / "sets.npz", header=np.array([{"format": 1}], dtype=object))
    with pytest.raises(ValueError, match="not written by"):
        Explanation.load(tmp_path / "sets.npz")


def test_format_1_of_an_explanation_still_opens():
    result = Explanation.load(FIXTURES / "explanation-1.npz")
    assert result.mask.tolist() == [[False, True, False, True]]
    assert (result.status, result.selected_names) == (["optimal"], [["d", "b"]])
    assert (result.prediction, result.baseline_prediction, result.unified_gap) == (6, 0, 0)
    assert Explanation.load(FIXTURES / "fans-explanation-1.npz").pns == 1
    texts = Explanation.load(FIXTURES / "text-explanation-1.npz")
    assert texts.highlights[0].to_plain() == "The film is [not] [bad]"


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_of_a_run_still_opens(tmp_path, version):
    result = metrics.Comparison.load(FIXTURES / f"run-{version}")
    assert result.methods == ["inputs", "random"]
    assert result.values["sufficiency_gap"][0].tolist() == [3, 12, 21]
    result.to_html(tmp_path / "report.html")
    assert "best: example 0" in (tmp_path / "report.html").read_text()
