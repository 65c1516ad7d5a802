"""Indexing, joining and listing the examples of every kind of result."""

import csv
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from captum_suffnec import Explanation, SufficientMask

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("*explanation-*.npz"))
X = torch.tensor([[9.0, 0.1, 0.1], [0.1, 9, 0.1], [0.1, 4, 5], [0.1, 0.1, 9]])


def total(x):
    return x.sum(1)


@pytest.fixture(scope="module")
def result():
    return SufficientMask(total).explain(X, feature_names=["a", "=1+1", "c"])


def assert_same(one, other):
    assert type(one) is type(other)
    for field in fields(one):
        left, right = getattr(one, field.name), getattr(other, field.name)
        try:
            torch.testing.assert_close(left, right, rtol=0, atol=0, equal_nan=True)
        except (TypeError, ValueError):  # text or dates
            assert left == right, field.name


@pytest.mark.parametrize(
    ("key", "rows"),
    [
        (2, [2]),
        (np.int64(-1), [3]),
        (slice(1, 3), [1, 2]),
        (slice(None, None, -2), [3, 1]),
        ([2, 0, 2], [2, 0, 2]),
        (torch.tensor([True, False, False, True]), [0, 3]),
        (pd.Series([False, True, True, False], index=list("wxyz")), [1, 2]),
    ],
)
def test_an_index_gives_the_explanation_of_those_examples(result, key, rows):
    alone = SufficientMask(total).explain(X[rows], feature_names=result.feature_names)
    assert_same(result[key], replace(alone, n_evaluations=result.n_evaluations[rows]))


def test_bad_and_empty_indices(result):
    for key in (4, [0, -5], [True, False]):
        with pytest.raises(IndexError, match="4 examples"):
            result[key]
    for key in ("size", 1.0, (0, 1), True, None):
        with pytest.raises(TypeError, match="by position"):
            result[key]
    for empty in (result[2:2], result[[]]):
        assert (len(empty), str(empty), len(empty.to_pandas())) == (0, "no examples", 0)


def test_a_tuple_of_inputs_is_indexed_in_each():
    both = SufficientMask(lambda a, b: total(a) + total(b)).explain((X[:, :1], X[:, 1:]))
    assert [part.tolist() for part in both[2].mask] == [[[False]], [[True, True]]]
    assert_same(Explanation.concat(both), both)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_every_kind_is_split_joined_and_listed(path, tmp_path):
    stored = Explanation.load(path)
    twice = Explanation.concat([stored, *stored])
    assert_same(twice[len(stored) :], stored)
    frame = twice.to_pandas()
    assert frame["size"].tolist() == 2 * stored.size.tolist()
    twice.to_csv(tmp_path / "sets.csv")
    assert list(pd.read_csv(tmp_path / "sets.csv"))[frame.index.nlevels :] == list(frame)


def test_joining_fills_in_checks_and_class_names(result):
    one = replace(result[0], checks={"blur": torch.tensor([0.25])}, class_names={1: "x"})
    joined = Explanation.concat([replace(result[1], class_names={7: "y"}), one])
    torch.testing.assert_close(joined.checks["blur"], torch.tensor([np.nan, 0.25]), equal_nan=True)
    assert joined.class_names == {1: "x", 7: "y"}


@pytest.mark.parametrize(
    "change",
    [{"alpha": 0.5}, {"feature_names": list("xyz")}, {"tolerance": None}, {"mask": X[:, :2] > 1}],
    ids=lambda change: next(iter(change)),
)
def test_results_of_other_questions_are_not_joined(result, change):
    with pytest.raises(ValueError, match=f"differ in {next(iter(change))}"):
        Explanation.concat([result, replace(result, **change)])


def test_the_frame_names_sets_and_classes(result):
    assert result.to_pandas()["features"].map(sorted).tolist() == [
        ["a"],
        ["=1+1"],
        ["=1+1", "c"],
        ["c"],
    ]
    method = SufficientMask(lambda x: x, activation="softmax")
    frame = method.explain(X, class_names=["p", "q", "r"]).to_pandas()
    assert frame["decision"].tolist() == ["p", "q", "r", "r"]
    assert frame["features"][[0, 1, 3]].tolist() == [[0], [1], [2]]


def test_text_stays_text_in_the_file_and_numbers_stay_numbers(result, tmp_path):
    replace(result, prediction=-result.prediction).to_csv(tmp_path / "sets.csv")
    with open(tmp_path / "sets.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[1]["features"], rows[1]["example"]) == ("'=1+1", "1")
    assert float(rows[1]["prediction"]) == pytest.approx(-9.2)
