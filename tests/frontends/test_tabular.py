"""``tabular.explain``, held against plain passes over the user's own tables."""

import datetime
import itertools
from decimal import Decimal
from pathlib import Path

import lightgbm
import matplotlib.pyplot as plt
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from captum_suffnec import Explanation, tabular, visualization
from captum_suffnec.frontends.tabular import memo
from captum_suffnec.frontends.tabular.donors import stratified


def people(n=90, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "net income": random.normal(size=n),
            "debt": random.normal(size=n),
            "job": pd.Categorical(random.choice(["none", "=1+1", "clerk"], n)),
            "age": random.integers(18, 80, n),
        },
        index=pd.Index([f"id{i}" for i in range(n)], name="person"),
    )
    return table, table["net income"] - table["debt"] + 2 * (table["job"] == "clerk")


TABLE, SCORE = people()
NUMBERS = TABLE.drop(columns="job")
LABELS = np.where(SCORE > 0.6, "yes", "no")
GRADES = np.digitize(SCORE, [0, 1.5])


def mixed(row, background, kept):
    """The background with some of a row's values."""
    return background.assign(**{name: row[name].repeat(len(background)).array for name in kept})


def smallest(decide, row, background, alpha):
    def stays(kept):
        return np.mean(decide(mixed(row, background, kept)) == np.asarray(decide(row))[0])

    for size in range(row.shape[1] + 1):
        for one in itertools.combinations(row, size):
            keeps = alpha == 0 or stays(one) >= 0.95
            if keeps and (alpha == 1 or stays(set(row) - set(one)) < 0.5):
                return size
    return None


def check_by_brute_force(result, decide, rows, background):
    for i in range(len(rows)):
        size = smallest(decide, rows[i : i + 1], background, result.alpha)
        assert (None if result.status[i] == "unmet" else result.size[i]) == size
        kept = decide(mixed(rows[i : i + 1], background, result.selected_names[i]))
        stays = np.mean(kept == np.asarray(decide(rows))[i])
        assert result.kept_share[i] == pytest.approx(stays)


def pipeline(last):
    encoder = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    return make_pipeline(encoder, last)


def light(kind):
    return kind(n_estimators=8, min_child_samples=4, learning_rate=0.5, n_jobs=1, verbose=-1)


def extreme(kind):
    return kind(n_estimators=6, enable_categorical=True, n_jobs=1)


CLASSIFIERS = {
    "pipeline": (pipeline(LogisticRegression()), LABELS, 0.5),
    "margins": (pipeline(RidgeClassifier()), LABELS, 1),
    "threshold": (
        FixedThresholdClassifier(light(lightgbm.LGBMClassifier), threshold=0.9),
        LABELS,
        1,
    ),
    "lightgbm": (light(lightgbm.LGBMClassifier), GRADES + 1, 0),
    "xgboost": (extreme(xgboost.XGBClassifier), GRADES, 1),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_an_estimators_sets_are_the_smallest_for_its_own_decision(name):
    model, labels, alpha = CLASSIFIERS[name]
    model.fit(TABLE, labels)
    result = tabular.explain(model, TABLE[:2], TABLE, alpha=alpha)
    check_by_brute_force(result, model.predict, TABLE[:2], TABLE)
    assert result.to_pandas()["decision"].tolist() == model.predict(TABLE[:2]).tolist()


def test_boosters_and_functions_give_the_estimators_sets():
    for model, booster in (
        (one := light(lightgbm.LGBMClassifier).fit(TABLE, SCORE > 0.6), one.booster_),
        (two := extreme(xgboost.XGBClassifier).fit(TABLE, GRADES), two.get_booster()),
    ):
        wanted = tabular.explain(model, TABLE[:3], TABLE, alpha=1)
        for other in (booster, lambda table, model=model: model.predict_proba(table)):
            assert torch.equal(tabular.explain(other, TABLE[:3], TABLE, alpha=1).mask, wanted.mask)


def rule(table):
    return np.where((table["debt"] > 0) & (table["age"] < 50), "decline", "approve")


DECLINED = TABLE[rule(TABLE) == "decline"][:3]


@pytest.mark.parametrize("form", [str, bool, int])
def test_a_function_may_return_labels(form):
    def decide(table):
        return rule(table) if form is str else pd.Series(rule(table) == "decline").astype(form)

    result = tabular.explain(decide, DECLINED, TABLE, alpha=1)
    assert [sorted(names) for names in result.selected_names] == [["age", "debt"]] * 3
    assert result.to_pandas()["decision"].tolist() == list(decide(DECLINED))


def test_regression_reaches_the_prediction_or_keeps_its_side_of_a_boundary():
    model = LinearRegression().fit(NUMBERS, 3 * NUMBERS["debt"] + NUMBERS["net income"])
    row = NUMBERS[:1].assign(debt=3.0, **{"net income": -1.0})
    result = tabular.explain(model, row, NUMBERS, alpha=1)
    assert (result.goal, result.selected_names, result.decision) == ("reach", [["debt"]], None)
    assert result.kept_prediction.item() == pytest.approx(9 + NUMBERS["net income"].mean())
    above = tabular.explain(model, NUMBERS[:3], NUMBERS, boundary=1.0)
    check_by_brute_force(above, lambda table: model.predict(table) > 1, NUMBERS[:3], NUMBERS)
    both = LinearRegression().fit(NUMBERS, NUMBERS[["age", "debt"]])
    second = tabular.explain(both, row, NUMBERS, target=1)
    assert (second.selected_names, second.decision) == ([["debt"]], None)


def test_a_boundary_moves_a_classifiers_decision():
    model = pipeline(LogisticRegression()).fit(TABLE, LABELS)
    result = tabular.explain(model, TABLE[:6], TABLE, alpha=1, boundary=0.9)
    wanted = np.where(model.predict_proba(TABLE[:6])[:, 1] > 0.9, "yes", "no")
    assert result.to_pandas()["decision"].tolist() == wanted.tolist()
    assert (wanted != model.predict(TABLE[:6])).any()


def test_a_rival_goes_by_label_also_where_a_whole_batch_has_it(monkeypatch):
    monkeypatch.setattr("captum_suffnec.frontends.tabular.search._DRAWS_TOGETHER", 1)
    model = LogisticRegression().fit(NUMBERS[["debt"]], np.digitize(NUMBERS["debt"], [-1, 1]) + 1)
    rows = pd.DataFrame({"debt": [3.0, 0.0, -3.0]})
    frame = tabular.explain(model, rows, NUMBERS, alpha=0, rival=2).to_pandas()
    assert frame["status"].tolist() == ["optimal", "unmet", "optimal"]
    assert frame["removed_decision"].tolist() == [2, 2, 2]


def test_one_of_several_logits_under_a_sigmoid_is_a_decision_of_its_own():
    options = {"activation": "sigmoid", "target": "debt", "class_names": list(NUMBERS)}
    result = tabular.explain(lambda table: table.to_numpy(), NUMBERS[:5], NUMBERS, **options)
    wanted = np.where(NUMBERS["debt"][:5] > 0, "debt", "not debt")
    assert result.to_pandas()["decision"].tolist() == wanted.tolist()
    assert "unmet" in result.status and "Pass alpha=1" in str(result)


@pytest.mark.parametrize(
    "convert", [lambda t: t, np.asarray, lambda t: torch.tensor(t.values).float()]
)
def test_a_module_gets_tensors_in_eval_mode(convert):
    model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(3, 2))
    model[1].weight.data, model[1].bias.data = (
        torch.tensor([[0, 0, 0], [1, 2, 0.0]]),
        torch.zeros(2),
    )
    result = tabular.explain(model, convert(NUMBERS[:3]), NUMBERS, class_names=["low", "high"])
    assert model.training and result.columns == list(NUMBERS)
    check_by_brute_force(
        result, lambda t: t["net income"] + 2 * t["debt"] > 0, NUMBERS[:3], NUMBERS
    )


ODD = pd.DataFrame(
    {
        "text": pd.array(["a", None, "=cmd()", "b"], "string"),
        "object": pd.array(["1", "x", None, "y"], object),
        "level": pd.Categorical(["lo", "hi", None, "lo"], ["lo", "mid", "hi"], ordered=True),
        "when": pd.to_datetime(["2020-01-01", None, "2021-07-01", "2022-01-01"], utc=True),
        "day": [datetime.date(2020, 1, day) for day in (1, 2, 3, 4)],
        "flag": [True, False, True, False],
        "id": [2**60 + 1, 2**60, 3, 4],
        "count": pd.array([1, None, 3, 4], "Int8"),
        "single": np.float32([0.1, np.nan, -0.0, 0.0]),
    }
).astype({"object": object})


@pytest.mark.parametrize("convert", [lambda table: table, pl.from_pandas, pa.Table.from_pandas])
def test_every_value_reaches_the_model_as_it_was(convert):
    given = convert(ODD)

    def texts(table, name):
        return set(map(repr, nw.from_native(table)[name].to_list()))

    def model(table):
        assert type(table) is type(given)
        assert str(getattr(table, "dtypes", None)) == str(getattr(given, "dtypes", None))
        assert all(texts(table, name) <= texts(given, name) for name in ODD)
        return np.asarray(table["id"]) == 2**60 + 1

    result = tabular.explain(model, given[:1], given, alpha=1)
    assert result.to_pandas()["values"].tolist() == [{"id": 2**60 + 1}]


def test_rows_that_were_read_apart_get_the_backgrounds_dtypes():
    def model(table):
        assert table["job"].dtype == TABLE["job"].dtype
        return rule(table)

    wanted = tabular.explain(model, DECLINED[:1], TABLE).to_pandas()
    apart = DECLINED[:1].astype({"job": str})
    for rows in (DECLINED.iloc[0], apart, apart.astype({"job": "category"})):
        assert tabular.explain(model, rows, TABLE).to_pandas()["values"].equals(wanted["values"])
    result = tabular.explain(lambda t: t["age"].isna(), apart.assign(age=None), TABLE)
    assert result.to_pandas()["values"].tolist() == [{"age": None}]


def test_neither_ties_nor_a_model_that_checks_no_names_depend_on_the_order_of_columns():
    twins = pd.DataFrame(np.eye(4).repeat(3, 0) * [1, 1, 0, 0], columns=list("abcd"))
    row, model = twins[:1].assign(b=1.0), light(lightgbm.LGBMClassifier).fit(TABLE, LABELS)
    found = set()
    for order in ([0, 1, 2, 3], [3, 1, 0, 2], [1, 2, 3, 0]):
        tie = tabular.explain(lambda t: t["a"] + t["b"] > 0, row.iloc[:, order], twins, alpha=1)
        rows = TABLE.iloc[:3, order].assign(label=0)
        trees = tabular.explain(model, rows, TABLE.iloc[:, ::-1].assign(other="x"), alpha=1)
        assert trees.columns == list(rows)[:4]
        assert sorted(rows.columns[:4][trees.mask[0].numpy()]) == sorted(trees.selected_names[0])
        found.add(
            (str(tie.selected_names), str(trees.selected_names), trees.prediction.sum().item())
        )
    assert len(found) == 1


def test_fixed_columns_and_groups_go_by_name():
    fixed = tabular.explain(rule, DECLINED, TABLE, alpha=1, fixed="age")
    assert fixed.selected_names == [["debt"]] * 3 and fixed.fraction[0] == pytest.approx(1 / 3)
    groups = {"risk": ["age", "debt"]}
    grouped = tabular.explain(rule, DECLINED, TABLE, alpha=1, groups=groups)
    assert grouped.selected_names == [["risk"]] * 3
    assert grouped.feature_names == ["net income", "risk", "job"]
    assert grouped.to_pandas()["values"].tolist() == DECLINED[["debt", "age"]].to_dict("records")
    labels = visualization.plot_table(grouped, index=1).axes[0].get_yticklabels()
    assert labels[0].get_text() == "risk = {debt:.4g}, {age}".format(**DECLINED.iloc[1])
    assert len(labels) == 3
    plt.close("all")
    held = tabular.explain(rule, DECLINED, TABLE, alpha=1, groups=groups, fixed=["risk"])
    assert held.status == ["trivial"] * 3


def test_an_array_of_objects_takes_names():
    def model(array):
        return rule(pd.DataFrame(array, columns=TABLE.columns))

    rows, names = DECLINED.to_numpy(), list("wxyz")
    result = tabular.explain(model, rows, TABLE.to_numpy(), alpha=1, feature_names=names, fixed=[3])
    assert result.selected_names == [["x"]] * 3


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"rows": TABLE.drop(columns="debt")}, ValueError, "rows lacks the column 'debt'"),
        ({"background": TABLE.rename(columns={"age": "Age"})}, ValueError, "'age'. It has 'Age'"),
        ({"rows": TABLE.astype({"age": str})}, TypeError, "column 'age' holds"),
        ({"rows": TABLE[:0]}, ValueError, "rows is empty"),
        ({"rows": TABLE[["age", "age"]]}, ValueError, "two columns named 'age'"),
        ({"rows": [[1, 2]]}, TypeError, "rows must be"),
        ({"background": pl.from_pandas(TABLE)}, TypeError, "background from polars"),
        ({"fixed": ["agee"]}, ValueError, "no 'agee'. It has 'age'"),
        ({"fixed": list(TABLE)}, ValueError, "every column"),
        ({"groups": {"a": ["age"], "b": ["age"]}}, ValueError, "in both"),
        ({"groups": {"age": ["debt"]}}, ValueError, "named like a column"),
        ({"rival": "maybe"}, ValueError, "names no class"),
        ({"baselines": 0}, TypeError, "use background"),
        ({"model": "trees"}, TypeError, "model must be"),
        ({"model": lambda table: 1.0}, TypeError, "one output per row"),
        ({"model": lambda table: np.random.default_rng().random(len(table))}, ValueError, "determ"),
        ({"model": torch.nn.Linear(4, 2)}, TypeError, "column 'job' holds"),
    ],
)
def test_a_mistake_is_named(change, error, message):
    model = light(lightgbm.LGBMClassifier).fit(TABLE, LABELS)
    with pytest.raises(error, match=message):
        tabular.explain(**{"model": model, "rows": TABLE[:2], "background": TABLE} | change)


def test_a_large_background_is_sampled_and_the_error_is_reported():
    table, _ = people(3000, seed=1)
    options = {"n_samples": 100, "size": 1, "goal": "match"}
    result = tabular.explain(lambda t: t["debt"] + t["age"], table[:1], table, **options)
    assert (result.n_donors, result.selected_names, result.status) == (100, [["age"]], ["found"])
    assert result.sufficiency_stderr.item() == pytest.approx(table["debt"].std() / 10, rel=0.2)


def test_every_prefix_of_the_donors_holds_each_class_in_its_share():
    random = np.random.default_rng(0)
    rare = random.random(5000) < 0.2
    donors = stratified(np.stack([~rare, rare], 1).astype(float), 1000, random)
    assert len(set(donors)) == 1000
    assert all(abs(rare[donors[:n]].sum() - n * rare.mean()) < 3 for n in (32, 128, 512, 1000))


def test_the_memo_answers_rightly_when_it_overflows_and_spares_repeated_rows():
    seen, random = [], np.random.default_rng(0)

    def function(rows):
        seen.append(len(rows))
        return rows * 1.0

    for capacity in (4, 2**16):
        remembered = memo.Memo(function, np.zeros((1, 3)), capacity)
        seen.clear()
        for rows in random.integers(4, size=(5, 200, 3)):
            np.testing.assert_array_equal(remembered(rows), rows)
    assert sum(seen) <= 4**3 + 4


def odd_result():
    table = ODD.assign(
        price=[Decimal(f"{one}.10") for one in "1234"], wait=pd.to_timedelta([1, 2, 3, 4], "h")
    )
    table.index = pd.MultiIndex.from_arrays([list("@xyz"), ODD["day"]], names=["who", None])
    groups = {"rest": ["object", "level", "day", "flag", "id", "count", "price", "wait"]}
    return table, tabular.explain(
        lambda t: (t["single"] > 0) & t["when"].notna() & (t["text"] == "a").fillna(False),
        table[:3],
        table[1:],
        groups=groups,
    )


def test_rows_keep_their_index_and_values_in_frames_and_files(tmp_path):
    table, result = odd_result()
    assert result.to_pandas().index.equals(table.index[:3])
    assert result[[2, 0]].to_pandas().index.equals(table.index[[2, 0]])
    result.to_csv(tmp_path / "sets.csv")
    first = pd.read_csv(tmp_path / "sets.csv").iloc[0]
    assert first["who"] == "'@" and {"single=0.1", "text=a"} <= set(first["values"].split("; "))
    result.save(tmp_path / "sets.npz")
    stored = Path(__file__).parents[1] / "fixtures" / "table-explanation-2.npz"
    for loaded in map(Explanation.load, (tmp_path / "sets.npz", stored)):
        assert (loaded.values, loaded.index) == (result.values, result.index)
        assert loaded.to_pandas()["decision"].tolist() == [True, False, False]
    assert "text=a" in str(result) and "text=a" in result._repr_html_()
