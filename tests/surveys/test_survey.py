"""``survey``: it equals ``explain``, and its summary equals what was planted."""

import re
from collections import Counter
from functools import partial
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import Saliency
from PIL import Image
from survey_run import assert_same
from torch.utils.data import DataLoader, TensorDataset
from toys import mlp, randn

from captum_suffnec import FANSAttribution, NecessaryMask, SufficientMask, survey, tabular, text

NAMES = ["<script>a", "b $x$", "c", "d"]


def planted(x):
    """Class 1 needs columns 0 and 1 together, and class 2 needs column 3."""
    return 9 * torch.stack([0.5 + 0 * x[:, 0], x[:, 0] * x[:, 1], x[:, 3]], 1)


ROWS = torch.tensor([[1.0, 1, 1, 0]] * 3 + [[1, 0, 1, 1]] * 2 + [[0, 1, 1, 0]])


def of_rows(**keywords):
    named = {"feature_names": NAMES, "class_names": ["none", "<b>pair", "last"]}
    method = SufficientMask(planted, activation="softmax")
    return survey(method, ROWS, batch_size=4, **named | keywords)


def bright(x):
    """Class 1 needs a bright spot anywhere, and class 2 a dark half."""
    spot = torch.nn.functional.avg_pool2d(x, 2, 1).amax((1, 2, 3))
    return 12 * torch.stack([0.5 + 0 * spot, spot, -2 * x.mean((1, 2, 3))], 1)


def of_pictures(n=12):
    x, spots = torch.zeros(n, 3, 8, 8), torch.zeros(n, 8, 8, dtype=torch.bool)
    for i in range(0, n, 2):
        spots[i, i % 7 : i % 7 + 2, 2:4] = True
        x[i + 1, :, :, 4:] = -1
    cells = torch.arange(64).view(8, 8)
    method = SufficientMask(bright, activation="softmax")
    x += spots.unsqueeze(1)
    return survey(method, x, batch_size=5, feature_mask=cells, robust=False, rtol=0.01), spots


class Page(HTMLParser):
    def __init__(self, result, path, **keywords):
        super().__init__()
        self.tags, self.links, self.text = Counter(), [], ""
        result.to_html(path, **keywords)
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("kind", [SufficientMask, FANSAttribution])
@pytest.mark.parametrize("form", ["tensor", "loader", "dataset", "list"])
def test_each_example_is_what_explain_gives(kind, form):
    method, x, labels = kind(mlp(5), activation="softmax"), randn(5, 5), torch.arange(5) % 3
    data, keywords = {
        "tensor": (x, {"target": labels}),
        "loader": (DataLoader(TensorDataset(x, labels), 3), {}),
        "dataset": (TensorDataset(x, labels), {}),
        "list": ([(x[:3], labels[:3]), {"inputs": x[3:], "target": labels[3:]}], {}),
    }[form]
    before = torch.get_rng_state()
    result = survey(method, data, batch_size=3, size=2, **keywords)
    assert before.equal(torch.get_rng_state())
    assert len(result) == len(list(result)) == 5
    assert_same(result[:3], method.explain(x[:3], target=labels[:3], size=2))
    assert_same(result[-1], method.explain(x[3:], target=labels[3:], size=2)[1])
    assert result.to_pandas().target.tolist() == labels.tolist()


@pytest.mark.parametrize("activation", [None, "softmax", "sigmoid"])
def test_without_labels_the_predicted_class_is_explained(activation):
    model, x = mlp(5), 3 * randn(6, 5)
    method, classes = SufficientMask(model, activation=activation), model(x).argmax(1)
    ignored = survey(method, TensorDataset(x, (classes + 1) % 3), target="predicted")
    for result in (survey(method, x), ignored):
        assert result.to_pandas().target.tolist() == classes.tolist()
        assert result[:].mask.equal(method.explain(x, target=classes).mask)


def test_labels_are_no_index_into_one_output_nor_the_subject_of_a_decision():
    data = TensorDataset(torch.tensor([[3.0, 0.1], [0.1, -3]]), torch.tensor([1, 1]))
    single = survey(SufficientMask(lambda x: x.sum(1), activation="sigmoid"), data)
    assert single.frequency(1).tolist() == [1, 0] and single.frequency(0).tolist() == [0, 1]
    decided = survey(NecessaryMask(lambda x: x), data, goal="decision")
    assert decided.to_pandas().target.tolist() == [0, 0]


def test_rivals_and_starts_follow_their_examples():
    x = torch.tensor([[3.0, 2, 1]]).repeat(3, 1)
    method = NecessaryMask(lambda rows: rows, activation="softmax")
    result = survey(method, x, batch_size=2, goal="decision", rival=[1, 2, 2], start=x)
    assert result.to_pandas().features.map(sorted).tolist() == [[0], [0, 1], [0, 1]]


def test_the_summary_of_a_table():
    result = of_rows()
    assert result.frequency().tolist() == pytest.approx([3 / 6, 3 / 6, 0, 2 / 6])
    assert result.frequency("last").tolist() == result.frequency(2).tolist() == [0, 0, 0, 1]
    assert result.sets().most_common() == [(tuple(NAMES[:2]), 3), (("d",), 2)]
    assert result.features(target=1) == {NAMES[0]: 3, NAMES[1]: 3}
    assert result.standouts(3) == [3, 4, 0]
    assert result.to_pandas()["rank"].tolist() == [2, 3, 4, 0, 1, 5]
    leverage = [0.98 * 2] * 3 + [0.98 * 3] * 2 + [0]
    assert result.to_pandas().leverage.tolist() == pytest.approx(leverage, abs=0.02)
    for region in (torch.tensor([True, False, False, True]), [NAMES[0], "d"], [1, 0, 0, 1]):
        np.testing.assert_equal(result.share_in(region).numpy(), [0.5] * 3 + [1, 1, np.nan])
    assert re.search(r"last +2 +25.0% +0 +0 +d", str(result))
    assert "examples of none are trivial" in str(result)
    assert of_rows(feature_names=None).features(2) == {"column 3": 2}


def test_a_set_that_speaks_against_its_label_has_no_leverage():
    frame = of_rows(target=0).to_pandas()
    assert (frame.fraction[:5] > 0).all() and not frame.leverage.any()


def test_the_summary_of_pictures(tmp_path):
    result, spots = of_pictures()
    assert result.frequency(1).equal(spots[::2].float().mean(0).expand(3, 8, 8))
    assert sorted(result.standouts(6)) == [0, 2, 4, 6, 8, 10]
    pictures = [Image.fromarray(255 * one.byte().numpy()) for one in spots]
    for region in (spots, spots.unsqueeze(1).float(), spots.numpy(), list(spots), pictures):
        assert result.share_in(region).tolist() == [1, 0] * 6
    for region in (torch.arange(8) < 3, (torch.arange(8) < 3).expand(1, 3, 8, 8)):
        assert result.share_in(region).tolist() == [0.5, 0] * 6
    assert re.search(r"sets of class 1 are \d.\d times smaller", str(result))
    page = Page(result, tmp_path / "page.html", region=spots)
    assert page.tags["img"] == 1 + 12 + 12 and "100% in the region" in page.text
    assert all(link.startswith("data:image/") for link in page.links)


def test_sets_that_fail_a_check_are_listed_and_never_stand_out(tmp_path):
    x = 1.5 + 0.01 * randn(2, 1, 8, 8)
    x[..., 2:6, 2:6] += torch.tensor([0.9, -0.9]).repeat(2)

    def stripes(x):
        return (x[..., 1:] - x[..., :-1]).square().sum((1, 2, 3)) / 4 - 6

    cells = (torch.arange(8) // 2).expand(8, 8) + 4 * (torch.arange(8) // 4).unsqueeze(1)
    result = survey(SufficientMask(stripes, activation="sigmoid"), x, size=1, feature_mask=cells)
    assert not result.to_pandas().robust.any() and result.standouts() == []
    assert "fails" in Page(result, tmp_path / "page.html").text.split("not robust")[1]


@pytest.mark.parametrize("shape", [(9,), (2, 9), (9, 2), (6, 6, 3), (1, 2, 5, 5)])
def test_any_shape_has_a_plot_and_a_page(tmp_path, shape):
    x = randn(2, *shape).half()
    method = SufficientMask(lambda rows: rows.flatten(1)[:, 0].float())
    groups = torch.arange(x[0].numel()).clamp_max(2).view(shape)
    result = survey(method, x, feature_mask=groups, robust=False)
    assert result.frequency().equal((groups == 0).float())
    assert Page(result, tmp_path / "page.html").tags["figure"] == 4


def test_a_tuple_of_inputs_gives_and_takes_tuples(tmp_path):
    result = survey(SufficientMask(lambda a, b: a[:, 0] * b[:, 1]), (ROWS[:3], ROWS[:3, :2]))
    assert [one.tolist() for one in result.frequency()] == [[1, 0, 0, 0], [0, 1]]
    assert result.share_in((True, False)).tolist() == [0.5] * 3
    assert "column 0 = 1" in Page(result, tmp_path / "page.html").text


def test_the_users_names_stay_text(tmp_path):
    result = of_rows()
    page = Page(result, tmp_path / "page.html")
    assert not {"script", "b"} & page.tags.keys() and "<script" not in result._repr_html_()
    assert "<script>a = 1" in page.text and "<b>pair" in page.text
    figure = result.plot()
    assert "b $x$" in [one.get_text() for axis in figure.axes for one in axis.get_yticklabels()]
    plt.close(figure)


class Words(torch.nn.Module):
    """Word 1 makes class 1, and word 2 makes class 0."""

    def __init__(self):
        super().__init__()
        weight = torch.tensor([[0.0, 0], [0, 9], [9, 0], [0, 0], [0, 0]])
        self.embedding = torch.nn.Embedding.from_pretrained(weight)

    def forward(self, ids):
        return self.embedding(ids).sum(1)


class Vocabulary:
    pad_token_id = 0

    def decode(self, ids):
        return ["[PAD]", " Good", "<bad>", "film", "a"][ids[0]]


def test_tokens_are_counted_as_words_in_batches_of_any_length(tmp_path):
    model, batches = Words(), [torch.tensor([[1, 3], [2, 0]]), torch.tensor([[4, 3, 1]])]
    method = NecessaryMask(model, activation="softmax", layer=model.embedding)
    result = survey(method, batches, tokenizer=Vocabulary())
    assert result.features() == {"good": 2, "<bad>": 1}
    assert result.frequency().tolist() == pytest.approx([2 / 3, 0, 1])
    assert result.share_in("Good").tolist() == [1, 0, 1]
    assert result.to_pandas().features.tolist() == [["Good"], ["<bad>"], ["Good"]]
    assert "a film Good" in Page(result, tmp_path / "page.html").text
    assert survey(method, batches).features(1) == {"#1": 2}


def test_a_front_end_gets_its_examples_as_they_are(tmp_path):
    def explain(frame, target):
        assert isinstance(frame, pd.DataFrame) and len(frame) == len(target) <= 4
        method = SufficientMask(planted, activation="softmax")
        return method.explain(torch.tensor(frame.to_numpy()), target=target, feature_names=NAMES)

    frame = pd.DataFrame(ROWS.numpy(), index=range(6, 0, -1))
    labels = pd.Series([1, 1, 1, 2, 2, 0], frame.index)
    call = partial(survey, explain, output_dir=tmp_path, batch_size=4, target=labels)
    assert call(data=frame).sets() == call(data=frame).sets() == of_rows().sets()
    frame.iloc[-1, 2] = 7
    with pytest.raises(ValueError, match="other data"):
        call(data=frame)


def test_a_data_frame_keeps_its_names_and_values(tmp_path):
    days = pd.to_datetime(["2020-01-01", "2024-01-01"] * 3)
    frame = pd.DataFrame({"since": days, "plan": ["a", "b", None] * 2}, index=list("uvwxyz"))

    def model(rows):
        return (rows.since.dt.year > 2022).to_numpy(float)

    explain = partial(tabular.explain, model, background=frame, alpha=1)
    for _ in range(2):
        result = survey(explain, frame, tmp_path / "run", batch_size=4)
    assert result.sets() == {("since",): 6} and result[5].index == ["z"]
    assert result.to_pandas()["values"][1] == {"since": days[1]}
    assert "since = 2024-01-01" in Page(result, tmp_path / "page.html").text


def test_texts_are_surveyed_by_word_and_resume(tmp_path):
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "<"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    sizes = {"hidden_size": 8, "intermediate_size": 8, "initializer_range": 1.0}
    config = transformers.BertConfig(
        vocab_size=9, num_hidden_layers=1, num_attention_heads=1, **sizes
    )
    torch.manual_seed(0)
    explain = partial(text.explain, transformers.BertForSequenceClassification(config), tokenizer)
    texts = ["Good film", "bad", "good < bad film", "film"]
    want = Counter(w for own in explain(texts).selected_names for w in set(map(str.lower, own)))
    for _ in range(2):
        result = survey(explain, texts, tmp_path / "run", batch_size=3)
        assert result.features() == want and want
    assert result[2].texts == texts[2:3] and result.frequency().shape == (6,)
    assert Page(result, tmp_path / "page.html").tags["mark"] >= sum(want.values())


def test_an_error_names_the_example_in_the_data():
    with pytest.raises(ValueError, match="example 5 "):
        survey(SufficientMask(lambda x: 1 / x[:, 0]), ROWS, batch_size=2, baselines=2)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: survey(Saliency(planted), ROWS), TypeError, "metrics.compare"),
        (lambda: survey(SufficientMask, ROWS), TypeError, "must be an object"),
        (lambda: survey(planted, ROWS), TypeError, "must return an Explanation"),
        (lambda: survey(planted, DataLoader(ROWS)), TypeError, "list of its examples"),
        (lambda: survey(planted, []), ValueError, "no batches"),
        (lambda: of_rows(alpha=1), TypeError, "belongs to the method"),
        (lambda: of_rows().frequency(7), ValueError, r"There are \[0, 1, 2\]"),
        (lambda: of_rows().share_in(["e"]), ValueError, "not among the features"),
        (lambda: of_rows().share_in(torch.ones(5)), ValueError, "does not fit one input"),
        (lambda: of_rows().share_in(torch.ones(5, 4)), ValueError, "5 masks, but there are 6"),
        (lambda: of_rows().share_in(torch.ones(7, 4)), ValueError, "7 masks, but there are 6"),
        (lambda: of_rows().share_in(torch.full((4,), 0.5)), ValueError, "threshold"),
        (lambda: of_rows()[6], IndexError, "6 examples"),
        (lambda: of_pictures(2)[0].sets(), ValueError, "no names"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
