"""``text.explain_answer`` on plain functions, whose true sources are known."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from captum_suffnec import Explanation, text

QUESTION = "What opens the vault?"
FIXTURE = Path(__file__).parents[1] / "fixtures" / "answer-explanation-2.npz"


def context(n=32, **planted):
    """Filler, with each planted sentence at its places."""
    sources = [f"Room {i} is empty." for i in range(n)]
    for word, places in planted.items():
        for place in places:
            sources[place] = f"Remember {word}."
    return sources


def reader(prompt):
    """Its answer shares no word with the sources, so only the search can find them."""
    return "A key." if "alpha" in prompt else "I do not know."


def explain(model, sources, **options):
    return text.explain_answer(model, None, QUESTION, sources, **options)


class Counting:
    def __init__(self, function):
        self.function, self.prompts = function, Counter()

    def __call__(self, prompt):
        self.prompts[str(prompt)] += 1
        return self.function(prompt)


@pytest.mark.parametrize("places", [[200], [3, 140], [0, 77, 255]], ids=str)
def test_one_copy_is_enough_and_all_are_needed_and_no_prompt_is_sent_twice(places):
    sources, model = " ".join(context(256, alpha=places)), Counting(reader)
    enough = explain(reader, sources)
    needed = explain(model, sources, alpha=0, alternatives=True)
    assert len(enough.selected) == 1 and enough.selected[0] in places and enough.n_evaluations < 25
    assert needed.selected == places and needed.mask.shape == (1, 256)
    assert sorted(needed.alternatives) == [[place] for place in places]
    assert (needed.kept_answer, needed.removed_answer) == ("A key.", "I do not know.")
    assert set(model.prompts.values()) == {1} and needed.n_evaluations == len(model.prompts)


@pytest.mark.parametrize("scale", [1e-4, -1e6])
@pytest.mark.parametrize(
    "wrap", [float, np.float32, lambda value: torch.tensor([value])], ids=range(3)
)
def test_a_score_may_need_two_sources_together(scale, wrap):
    def model(prompt):
        return wrap(scale * ("alpha" in prompt and "beta" in prompt))

    sources = context(alpha=[4], beta=[29])
    assert explain(model, sources).selected == explain(model, sources, size=3).selected == [4, 29]
    assert explain(model, sources, alpha=0).selected in ([4], [29])
    assert explain(model, sources, boundary=scale / 2).selected == [4, 29]


def test_a_set_is_called_sufficient_only_if_it_passes():
    def model(prompt):
        return str("alpha" in prompt and "beta" in prompt)

    sources = context(alpha=[4], beta=[29])
    assert "Sufficient: 2 of 32" in str(explain(model, sources, size=2))
    assert "Sufficient" not in str(explain(model, sources, size=1))


def test_the_default_tolerance_of_a_unified_set_asks_for_every_copy():
    result = explain(lambda prompt: float("alpha" in prompt), context(alpha=[1, 20]), alpha=0.5)
    assert result.selected == [1, 20]


def test_the_users_own_test_or_a_span_says_what_is_the_same_answer():
    def model(prompt):
        return f"{reader(prompt)} I read {len(prompt)} letters."

    sources, tested = context(alpha=[9]), Counter()

    def same(answer, other):
        tested[other] += 1
        return answer[:5] == other[:5]

    assert explain(model, sources, same=same).selected == [9] and set(tested.values()) == {1}
    assert explain(model, sources, span="key").selected == [9]
    assert len(explain(model, sources).selected) == 32


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_an_answer_that_needs_no_context_is_reported_as_such(alpha):
    result = explain(lambda _: "A key.", context(), alpha=alpha, alternatives=True)
    assert result.status == ["trivial"] and result.without_context
    assert result.selected == result.alternatives == []
    assert "without any context" in str(result)


def test_shared_words_or_a_start_spare_prompts():
    sources, start = context(1024, alpha=[700]), torch.zeros(1, 1024)
    start[0, 700] = 1
    named = explain(lambda prompt: "alpha" if "alpha" in prompt else "", sources)
    for result in (named, explain(reader, sources, start=start)):
        assert result.selected == [700] and result.n_evaluations <= 5


@pytest.mark.parametrize(("alpha", "alternatives"), [(1, False), (0, False), (1, True), (0, True)])
def test_a_cap_holds_for_the_prompts(alpha, alternatives):
    model, options = Counting(reader), {"alpha": alpha, "alternatives": alternatives}
    result = explain(model, context(512, alpha=[9, 300]), max_evaluations=40, **options)
    assert len(model.prompts) <= 40 and result.status == ["found"]
    assert (result.kept_answer == "A key.") if alpha else (result.removed_answer != "A key.")


def test_the_whole_prompt_has_the_context_to_the_letter_and_a_cut_keeps_paragraphs():
    whole = " Dr. Lee {0} is 7.\tIt is alpha. Gone!\n\nGone too. 你好。It is beta.\n"
    model = Counting(lambda prompt: str("alpha" in prompt and "beta" in prompt))
    result = explain(model, whole, template="{{{question}}}{context}")
    assert next(iter(model.prompts)) == f"{{{QUESTION}}}{whole}"
    assert f"{{{QUESTION}}} It is alpha.\n\nIt is beta.\n" in model.prompts
    assert result.feature_names[0] == "Dr. Lee {0} is 7." and len(result.feature_names) == 6
    assert re.findall(r"\[(.*?)\]", result.highlights[0].to_plain()) == [
        "It is alpha.",
        "It is beta.",
    ]
    assert sorted(explain(model, whole, unit="word").selected_names[0]) == ["alpha.", "beta."]


def test_lines_are_sources_unless_they_are_only_wrapped():
    result = explain(reader, "Name: Ann\r\nKey: alpha\n- a point that is\n  wrapped")
    assert result.feature_names == ["Name: Ann", "Key: alpha", "- a point that is\n  wrapped"]


def test_a_template_may_write_messages():
    def template(question, sources):
        return [
            {"role": "system", "content": " ".join(sources)},
            {"role": "user", "content": question},
        ]

    sources = pd.Series(context(alpha=[5]), index=range(100, 132))
    result = explain(lambda messages: reader(messages[0]["content"]), sources, template=template)
    assert result.selected == [5]


def hostile():
    sources = ["=1+1 <script>alpha</script>\x1b[2J", "Room 1 is empty.", "Remember alpha."]
    return text.explain_answer(
        reader, None, "<b>?", sources, alpha=0, span="key", alternatives=True
    )


def test_the_sources_stay_text(tmp_path):
    result = hostile()
    page = result._repr_html_()
    assert "<script>" not in page and "<b>" not in page and "<mark>Remember alpha.</mark>" in page
    assert "\x1b" not in str(result) and "  [2] Remember alpha." in str(result)
    result.to_csv(tmp_path / "sources.csv")
    assert not pd.read_csv(tmp_path / "sources.csv").features[0].startswith("=")


def test_a_result_is_stored_and_indexed(tmp_path):
    result = hostile()
    result.save(tmp_path / "result.npz")
    for other in (Explanation.load(tmp_path / "result.npz"), Explanation.load(FIXTURE), result[0]):
        assert str(other) == str(result) and other._repr_html_() == result._repr_html_()


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ([], {}, "context is empty"),
        (" \n", {}, "context is empty"),
        (["a", None], {}, r"context\[1\] is None"),
        ({"a": "b"}, {}, "context must"),
        ("a", {"unit": "line"}, "unit must"),
        ("a", {"template": "{question}"}, "template must"),
        ("a", {"template": '{question} {context} {"a": 1}'}, "braces doubled"),
        ("a", {"template": "{context}"}, "no {question}"),
        ("a", {"template": lambda *_: None}, "template must return"),
        ("a", {"answer": " "}, "answer is empty"),
        ("a", {"alpha": 2}, "alpha must"),
        ("a", {"solver": "halve"}, "solver must"),
        ("a", {"goal": "decision", "rtol": 0.1}, "no tolerance"),
        ("a", {"goal": "reach", "same": max}, "same must"),
    ],
)
def test_bad_arguments_are_refused_before_any_prompt(sources, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        explain(pytest.fail, sources, **options)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (reader, {"goal": "reach"}, "needs a score"),
        (reader, {"span": "door"}, "span must be a part of the answer 'A key.'"),
        (reader, {"answer": "A door."}, "the model answers 'A key.'"),
        (reader, {"boundary": 0.5}, "boundary is for"),
        (lambda _: {"text": "A key."}, {}, "Wrap it"),
        (lambda prompt: "A key." if "alpha" in prompt else None, {}, "a string for every prompt"),
        (lambda _: float("-inf"), {}, "finite score"),
        (len, {"span": "key"}, "returns text"),
    ],
    ids=range(8),
)
def test_replies_that_do_not_fit_are_named(model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        explain(model, context(alpha=[3]), **options)


def test_the_functions_own_error_comes_through():
    def model(prompt):
        if "Room 0" not in prompt:
            raise ConnectionError("slow down")
        return "A key."

    with pytest.raises(ConnectionError, match="slow down"):
        explain(model, context())
