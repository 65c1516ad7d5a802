"""The text helper, on a planted classifier and on tiny Hugging Face models."""

from types import SimpleNamespace

import pandas as pd
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from torch import nn
from toys import seeded

from captum_suffnec import metrics, text

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = [*SPECIAL, "the", "film", "is", "not", "bad", "un", "##watch", "##able", ","]


@pytest.fixture(scope="module")
def tokenizer():
    pieces = Tokenizer(models.WordPiece({w: i for i, w in enumerate(WORDS)}, unk_token="[UNK]"))
    pieces.normalizer = normalizers.BertNormalizer()
    pieces.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    pieces.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces, pad_token="[PAD]", unk_token="[UNK]", mask_token="[MASK]"
    )


class Planted(nn.Module):
    """Negative for '##watch', and positive for 'not' together with 'bad'."""

    config = SimpleNamespace(
        id2label={0: "negative", 1: "positive"},
        is_encoder_decoder=False,
        max_position_embeddings=199,
    )

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(torch.eye(len(WORDS), 256))

    def get_input_embeddings(self):
        return self.embedding

    def forward(self, input_ids, attention_mask, **_):
        present = (self.embedding(input_ids) * attention_mask.unsqueeze(2)).amax(1)
        return 3 * torch.stack([present[:, 11], present[:, 8] * present[:, 9]], 1)


TEXTS = ["The film is NOT  bad", "Unwatchable, the film"]


@pytest.mark.parametrize("solver", ["auto", "beam", "gumbel", "swap"])
def test_words_are_found_and_marked_in_the_original_text(tokenizer, solver):
    result = text.explain(Planted(), tokenizer, pd.Series(TEXTS, [5, 9]), alpha=1, solver=solver)
    marked = [one.to_plain() for one in result.highlights]
    assert marked == ["The film is [NOT]  [bad]", "[Unwatchable], the film"]
    assert result.labels == ["positive", "negative"]
    assert result.decision.tolist() == result.kept_decision.tolist() == [1, 0]
    assert result.class_names == {0: "negative", 1: "positive"}
    assert result.fraction.tolist() == pytest.approx([2 / 5, 1 / 4])
    assert result.mask.shape == result.input_ids.shape
    assert not result.mask[result.input_ids < 5].any()
    assert "[Unwatchable]" in str(result)


def test_tokens_as_features(tokenizer):
    result = text.explain(Planted(), tokenizer, TEXTS[1], unit="token", target="negative")
    assert result.highlights[0].to_plain() == "Un[watch]able, the film"
    assert result.selected_names == [["watch"]]


def test_long_texts_get_gradients_and_empty_ones_are_trivial(tokenizer):
    result = text.explain(Planted(), tokenizer, ["the film " * 20 + "not bad" + " is" * 140, ""])
    assert result.solver[0] == "swap" and sorted(result.selected_names[0]) == ["bad", "not"]
    assert result.status[1] == "trivial"


@pytest.mark.parametrize("removal", ["mask", "delete"])
def test_sentences_as_features(tokenizer, removal):
    texts = [
        "The film is. The film is not bad!  The film.",
        ("The film. Not the film.", "Bad. The"),
    ]
    options = {"unit": "sentence", "removal": removal, "alpha": 1}
    result = text.explain(Planted(), tokenizer, texts, **options)
    assert [one.to_plain() for one in result.highlights] == [
        "The film is. [The film is not bad!]  The film.",
        "The film. [Not the film.] | [Bad.] The",
    ]
    assert result.fraction.tolist() == pytest.approx([1 / 3, 2 / 4])


def test_a_mask_token_in_the_text_is_a_word_like_any_other_to_delete(tokenizer):
    class Counting(Planted):
        def forward(self, input_ids, **_):
            masks = (input_ids == 4).sum(1).float()
            return torch.stack([0 * masks, 3 * masks], 1)

    result = text.explain(Counting(), tokenizer, "the [MASK] film", removal="delete")
    assert result.selected_names == [["[MASK]"]]


def test_a_decision_takes_one_rival_for_each_text(tokenizer):
    texts = ["not bad", "the film is not bad"]
    options = {"alpha": 0, "goal": "decision", "rival": ["negative", 0]}
    result = text.explain(Planted(), tokenizer, texts, **options)
    assert result.size.tolist() == [1, 1] and result.goal == "decision"
    assert result.decision.tolist() == [1, 1] and result.removed_decision.tolist() == [0, 0]


def test_markup_and_control_characters_stay_text(tokenizer):
    result = text.explain(Planted(), tokenizer, "<script> not bad \x1b[2J")
    assert "<script>" not in result._repr_html_() and "&lt;script&gt;" in result._repr_html_()
    assert "<mark>not</mark>" in result._repr_html_()
    assert "\x1b[2J" not in result.highlights[0].to_ansi() + str(result)


SIZES = {"vocab_size": len(WORDS), "pad_token_id": 0, "initializer_range": 1.0}
CONFIGS = [
    transformers.BertConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8, **SIZES
    ),
    transformers.GPT2Config(n_embd=8, n_layer=1, n_head=2, bos_token_id=2, eos_token_id=3, **SIZES),
]


@pytest.mark.parametrize("solver", ["auto", "gumbel", "swap"])
@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config.model_type)
def test_hugging_face_gaps_hold_on_each_unpadded_text(tokenizer, config, solver):
    model = seeded(lambda: transformers.AutoModelForSequenceClassification.from_config(config))
    texts = ["not bad", "the film is unwatchable, not bad"]
    result = text.explain(model.train(), tokenizer, texts, size=1, activation=None, solver=solver)
    assert model.training
    for i, one in enumerate(texts):
        ids = tokenizer(one, return_tensors="pt").input_ids
        kept = result.mask[i : i + 1, : ids.shape[1]] | (ids < 5)
        gap = metrics.sufficiency_gap(model, ids, kept, baselines=4, target=result.target[i])
        assert gap.item() == pytest.approx(result.sufficiency_gap[i].item(), abs=1e-3)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([], {}, "texts is empty"),
        (["bad", float("nan")], {}, r"texts\[1\]"),
        ("bad " * 200, {}, "202 tokens"),
        ("bad", {"fill_token": "nope"}, "fill_token must"),
        ("bad", {"baselines": 4}, "use fill_token"),
        ("bad", {"unit": "letter"}, "unit must"),
        ("bad", {"removal": "drop"}, "removal must"),
        ("bad", {"removal": "delete", "fill_token": "the"}, "no fill_token"),
        (TEXTS, {"goal": "decision", "rival": "negative"}, r"decision for texts\[1\]"),
        ("bad", {"target": "neutral"}, "names no class"),
        ("bad", {"fill_token": "not bad"}, "fill_token must"),
    ],
)
def test_bad_text_arguments(tokenizer, texts, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        text.explain(Planted(), tokenizer, texts, **options)


def test_a_pair_is_encoded_as_the_tokenizer_does_and_shown_as_one_text(tokenizer):
    pairs = [("The film is not", "bad"), ("not", "bad, the film")]
    result = text.explain(Planted(), tokenizer, pairs, target="positive", alpha=1)
    assert result.input_ids.tolist() == tokenizer(pairs, padding=True).input_ids
    shown = [one.to_plain() for one in result.highlights]
    assert shown == ["The film is [not] | [bad]", "[not] | [bad], the film"]
