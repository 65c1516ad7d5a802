"""A necessary set under defaults, where the evidence looks like the baseline."""

import pytest
import torch
from torch.nn.functional import avg_pool2d
from toys import randn

from captum_suffnec import NecessaryMask, SufficientMask

MARK = torch.zeros(1, 1, 24, 24, dtype=torch.bool)
MARK[..., 4:11, 12:19] = True
NEAR = avg_pool2d(MARK.float(), 5, 1, 2) > 0
PICTURE = 1.5 + 0.3 * randn(1, 3, 24, 24)
PICTURE[..., 0, 0] = -2


def grey_square(x):
    """Says class 1 for any grey 5x5 square, so also for an input that is all grey."""
    found = 8 - 9 * avg_pool2d(x.abs().mean(1), 5, 1).amin((1, 2))
    return torch.stack([0 * found, found], 1)


@pytest.mark.parametrize("level", [0.0, 0.2])
@pytest.mark.parametrize("activation", ["softmax", None])
def test_a_grey_mark_is_needed(level, activation):
    x = PICTURE.where(~MARK, level)
    result = NecessaryMask(grey_square, activation=activation).explain(x, target=1)
    assert result.status == ["found"] and result.size > 0 and not (result.mask & ~NEAR).any()
    removed = grey_square(x.where(~result.mask, result.baselines))
    removed = removed.softmax(1) if activation else removed
    assert removed[0, 1].item() == pytest.approx(result.removed_prediction.item(), abs=1e-5)
    assert removed.argmax() == 0


def baselines_of(model, x, kind=NecessaryMask, **keywords):
    halves = torch.arange(24) // 12
    return kind(model, activation="softmax").explain(x, feature_mask=halves, **keywords).baselines


def test_the_baseline_changes_for_no_other_question_or_picture():
    x = torch.cat([PICTURE.where(~MARK, 0), PICTURE])
    assert baselines_of(grey_square, x).any((1, 2, 3)).tolist() == [True, False]
    for keywords in ({"baselines": 0}, {"robust": False}, {"kind": SufficientMask}):
        assert not baselines_of(grey_square, x, **keywords).any()
    assert not baselines_of(lambda rows: 9 * rows[:, :2, -1, 0], x).any()  # reads another place
    assert not baselines_of(grey_square, PICTURE * MARK).any()  # a background
