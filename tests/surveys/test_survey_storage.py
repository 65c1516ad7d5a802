"""A survey on disk: exact, small, resumable and shared among processes."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest
import survey_run
import torch
from launching import needs_linux, torchrun
from survey_run import assert_same
from toys import mlp, randn

from captum_suffnec import Explanation, NecessaryMask, SufficientMask, Survey, metrics, survey
from captum_suffnec.core.ranking import to_attributions
from captum_suffnec.surveys.packing import pack, unpack

FIXTURES = Path(__file__).parents[1] / "fixtures"
DTYPES = [torch.bool, torch.uint8, torch.long, torch.bfloat16, torch.float32, torch.float64]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(3,), (2, 0), (700, 5), (2, 3, 37, 31)], ids=str)
def test_packing_is_exact(dtype, shape):
    values = 50 * randn(*shape)
    if dtype.is_floating_point:
        values.view(-1)[:3] = torch.tensor([torch.nan, -0.0, torch.inf])[: values.numel()]
    values = values > 0 if dtype == torch.bool else values.to(dtype)
    for tensor in (values, values[:1].expand(shape), values.flip(0).transpose(0, -1)):
        (back,) = unpack(json.loads(json.dumps(pack({7: (tensor,)}))))[7]
        assert back.dtype == dtype and back.shape == tensor.shape
        assert str(back.tolist()) == str(tensor.tolist())


def test_a_photo_takes_little_space_and_keeps_its_set_and_the_order_of_its_ranking(tmp_path):
    side, x = torch.arange(128.0), torch.ones(1, 3, 128, 128)
    ranks = ((side - 40.3).square() + (side[:, None] - 70.1).square()).flatten().argsort().argsort()
    values = to_attributions(ranks[None], torch.tensor([900])).view(1, 1, 128, 128).expand_as(x)
    frame = SufficientMask(lambda rows: rows[:, 0, 0, 0]).explain(x, feature_mask=0, robust=False)
    given = replace(frame, attributions=values, mask=values > 0.5)
    stored = survey(lambda _: given, x, tmp_path)[0]
    assert (tmp_path / "batch-000000.json").stat().st_size < x.nbytes / 10
    assert stored.mask.equal(given.mask) and stored.mask.equal(stored.attributions > 0.5)
    assert (stored.attributions[0, 0].flatten()[ranks.argsort()].diff() <= 0).all()
    torch.testing.assert_close(stored.attributions, values, rtol=0.16, atol=0)


def test_memory_holds_no_batch_but_the_one_in_hand():
    def held(n):
        method, x = SufficientMask(lambda x: x[:, 0]), randn(n, 2000)
        tracemalloc.start()
        result = survey(method, x, batch_size=4, feature_mask=torch.arange(2000) // 1000)
        result.frequency()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    held(4)
    assert held(80) - held(8) < 72 * 2000  # a quarter of the further inputs


def test_an_interrupted_survey_resumes_to_the_same_result(tmp_path):
    def interrupt(rows):
        if rows[0, 0] == 9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        survey_run.run(tmp_path, interrupt)
    (tmp_path / "batch-000001.json").unlink()
    with pytest.warns(UserWarning, match="2 of 5 batches"):
        partial, whole = Survey.load(tmp_path), survey_run.run()
    assert partial.to_pandas().index.tolist() == [0, 1, 2, 6, 7, 8]
    assert_same(partial[7], whole[7])
    with pytest.raises(IndexError, match="not finished"):
        partial[4]
    seen = []
    resumed = survey_run.run(tmp_path, lambda rows: seen.append(int(rows[0, 0]) // 3))
    assert seen == [0, 1, 3, 4]  # one stored batch is computed again, as a check
    for result in (resumed, Survey.load(tmp_path)):
        assert result.to_pandas().equals(whole.to_pandas())
        assert_same(result[:], whole[:])


@needs_linux
def test_two_processes_give_the_same_result_also_after_a_kill(tmp_path):
    whole, folder = survey_run.run()[:], tmp_path / "run"
    assert torchrun(survey_run, 2, "", tmp_path / "logs") == (0, [[0, 2, 4], [1, 3]])
    for rank in (0, 1):
        assert_same(Explanation.load(tmp_path / "logs" / f"rank{rank}.npz"), whole)
    script = [sys.executable, survey_run.__file__, folder, tmp_path, "2"]
    assert subprocess.run(script, env=os.environ | {"RANK": "0"}).returncode == -signal.SIGKILL
    assert len(list(folder.glob("batch-*"))) == 2
    assert_same(survey_run.run(folder)[:], whole)


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"kind": NecessaryMask}, "method"),
        ({"seed": 1}, "weights"),
        ({"size": 3}, "settings"),
        ({"batch_size": 3}, "data"),
        ({"target": 1}, "data"),
    ],
)
def test_another_surveys_folder_is_refused(tmp_path, change, part):
    def run(kind=SufficientMask, seed=0, **keywords):
        keywords = {"batch_size": 2, "size": 2} | keywords
        survey(kind(mlp(4, seed=seed), activation="softmax"), randn(4, 4), tmp_path, **keywords)

    run()
    with pytest.raises(ValueError, match=f"other {part}"):
        run(**change)


def test_foreign_and_vanished_folders_get_a_cure(tmp_path):
    with pytest.raises(ValueError, match="not written by survey"):
        Survey.load(FIXTURES / "run-2")
    with pytest.raises(ValueError, match="not written by compare"):
        metrics.Comparison.load(FIXTURES / "survey-2")
    result = survey_run.run(tmp_path / "run")
    (tmp_path / "run").rename(tmp_path / "moved")
    with pytest.raises(FileNotFoundError, match=r"Survey\.load on its new place"):
        result.to_pandas()


def test_format_2_still_opens(tmp_path):
    """Three 48x48 pictures, whose first class needs the top left quarter."""
    result = Survey.load(FIXTURES / "survey-2")
    quarter = (torch.arange(48) < 24) & (torch.arange(48) < 24).unsqueeze(1)
    assert result.frequency(0).equal(quarter[None].float())
    assert (result[2].attributions > 0.5).equal(quarter[None, None])
    assert result.to_pandas().prediction.tolist() == [1, 2, 3]
    result.to_html(tmp_path / "page.html")
    assert "example 2" in (tmp_path / "page.html").read_text()
