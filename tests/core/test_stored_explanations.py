"""Every format of a saved explanation opens whole."""

import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch

from captum_suffnec import Explanation

FIXTURES = Path(__file__).parents[1] / "fixtures"
KINDS = {"": "Explanation", "fans-": "FANSExplanation", "text-": "TextExplanation"}


def image():
    x = torch.full((1, 1, 8, 8), 0.05)
    x[..., 2:4, 4:6] = 1
    return x


def square(x):
    """The model that ``explanation-2.npz`` explains: is there a bright square anywhere?"""
    brightest = torch.nn.functional.avg_pool2d(x, 2, 1).flatten(1).amax(1)
    return torch.stack([16 * brightest - 10, 0 * brightest], 1)


def parts_of(value):
    values = tuple(value.values()) if isinstance(value, dict) else value
    return values if isinstance(values, tuple) else (values,)


def check_holds(result, path):
    """Hold a result against the archive, read with numpy alone."""
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("header").tobytes())
    assert type(result).__name__ == header["kind"]
    for name, value in header["plain"].items():
        assert json.loads(json.dumps(getattr(result, name))) == value
    for key, array in arrays.items():
        name, index = key.split(".")
        np.testing.assert_array_equal(parts_of(getattr(result, name))[int(index)], array)
    return header


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_every_stored_field_is_read_and_survives_another_save(kind, version, tmp_path):
    path = FIXTURES / f"{kind}explanation-{version}.npz"
    result = Explanation.load(path)
    header = check_holds(result, path)
    assert (header["kind"], header["format"]) == (KINDS[kind], version)
    assert result.status[0] in str(result)
    result.save(tmp_path / "again.npz")
    check_holds(Explanation.load(tmp_path / "again.npz"), path)
    if version == 2:  # a new field needs a new format, and new fixtures
        assert {*header["plain"], *header["tensors"]} == {one.name for one in fields(result)}
    else:
        assert result.checks == {} and not result.robust.any()
        assert result.decision is result.class_names is None


def test_format_2_of_a_table_has_every_field():
    with np.load(path := FIXTURES / "table-explanation-2.npz") as archive:
        header = json.loads(archive["header"].tobytes())
    result = Explanation.load(path)
    assert {*header["plain"], *header["tensors"]} == {one.name for one in fields(result)}


def test_format_2_holds_checks_and_decisions():
    result = Explanation.load(FIXTURES / "explanation-2.npz")
    assert torch.equal(result.mask, image() == 1)
    torch.testing.assert_close(result.kept_prediction, square(image()).softmax(1)[:, 0])
    assert set(result.checks) == {"shift", "mirror", "interpolate", "extend", "blur"}
    assert result.checks["mirror"] < 0.5 and result.robust.tolist() == [True]
    assert (result.decision, result.kept_decision, result.removed_decision) == (0, 0, 1)
    assert result.class_names == {0: "square", 1: "none"}


def test_format_2_of_fans_and_of_texts():
    fans = Explanation.load(FIXTURES / "fans-explanation-2.npz")
    assert sorted(fans.selected_names[0]) == ["b", "d"] and fans.pns > 0.9
    assert fans.class_names[int(fans.removed_decision)] == "no"
    texts = Explanation.load(FIXTURES / "text-explanation-2.npz")
    marked = [one.to_plain() for one in texts.highlights]
    assert marked == ["The film is [not] [bad]", "[Unwatchable], the film"]
    assert [texts.class_names[one] for one in texts.decision.tolist()] == texts.labels
