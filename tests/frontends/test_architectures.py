"""``text.explain`` beside plain passes, on tiny models and tokenizers of many kinds."""

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from toys import seeded

from captum_suffnec import solvers, text

SPECIAL = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>", "mask": "<mask>"}
SHORT, OTHER = "A dull film.", "The score was lovely, and far too long."
LONG = " ".join([SHORT, OTHER] * 4)
# How each family splits a text, and what it puts around it.
FAMILIES = {
    "wordpiece": (pre_tokenizers.BertPreTokenizer(), "<s> $A </s>"),
    "bytes": (pre_tokenizers.ByteLevel(add_prefix_space=False), "<s> $A </s>"),
    "bare bytes": (pre_tokenizers.ByteLevel(add_prefix_space=False), "$A"),
    "unigram": (pre_tokenizers.Metaspace(), "$A </s>"),
    "class token last": (pre_tokenizers.Metaspace(), "$A </s> <s>"),
    "unsplit": (pre_tokenizers.Metaspace(split=False), "<s> $A"),
    "no pre-tokenizer": (None, "<s> $A"),
}


def tokenizer_of(family):
    """Most words are one token, and the others are spelt out."""
    splitter, template = FAMILIES[family]
    space = {"wordpiece": "", "bytes": "Ġ", "bare bytes": "Ġ"}.get(family, "▁")
    words = [space + word for word in ("dull", "film", "score", "was", "love", "and", "far", "too")]
    merges = list(dict.fromkeys((w[:i], w[i]) for w in words for i in range(1, len(w))))
    letters = sorted({*LONG.replace(" ", space), *"好电影", *"å¥½çĶµ±"})
    tokens = [*SPECIAL.values(), *letters, *map("".join, merges)]
    tokens += [f"##{letter}" for letter in letters] * (family == "wordpiece")
    vocabulary = {token: index for index, token in enumerate(tokens)}
    if family == "wordpiece":
        pieces = Tokenizer(models.WordPiece(vocabulary, unk_token="<unk>"))
    elif family == "unigram":
        pieces = Tokenizer(models.Unigram([(token, -1.0) for token in tokens], unk_id=3))
    else:
        pieces = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>"))
    if splitter is None:
        pieces.normalizer = normalizers.Replace(" ", "▁")
    else:
        pieces.pre_tokenizer = splitter
    pieces.post_processor = processors.TemplateProcessing(
        single=template, special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    names = {f"{name}_token": token for name, token in SPECIAL.items()}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces, model_max_length=16, **names
    )


SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
SMALL |= {"initializer_range": 0.5}
BART = {"d_model": 8, "init_std": 0.5} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 8))
}
T5 = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
XLNET = {"d_model": 8, "n_layer": 1, "n_head": 2, "d_inner": 8, "initializer_range": 0.5}
ARCHITECTURES = {
    "bert": ("wordpiece", SMALL),
    "roberta": ("bytes", SMALL),
    "albert": ("unigram", SMALL | {"embedding_size": 4}),
    "convbert": ("wordpiece", SMALL | {"embedding_size": 8}),  # convolves over padding
    "fnet": ("unigram", SMALL),  # has no attention mask
    "longformer": ("bytes", SMALL | {"attention_window": 8}),  # pads inside
    "xlnet": ("class token last", XLNET),  # has time first, and no limit
    "gpt2": ("bare bytes", SMALL | {"pad_token_id": None}),
    "llama": ("unsplit", SMALL),
    "mistral": ("no pre-tokenizer", SMALL | {"num_key_value_heads": 1, "pad_token_id": 2}),
    "bloom": ("bare bytes", SMALL),
    "bart": ("bytes", BART),
    "mbart": ("class token last", BART),
    "t5": ("unigram", T5 | {"decoder_start_token_id": 1}),
}


def build(name, **options):
    family, sizes = ARCHITECTURES[name]
    tokenizer = tokenizer_of(family)
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(name, **ids | sizes | options)
    model = seeded(lambda: transformers.AutoModelForSequenceClassification.from_config(config))
    return model, tokenizer


@torch.no_grad()
def assert_plain(result, model, tokenizer, texts, activate=lambda x: x.softmax(0), deleted=False):
    for i, one in enumerate(texts):
        ids = tokenizer(one, return_tensors="pt", verbose=False).input_ids[0]
        mask, fixed = result.mask[i, : len(ids)], ids < 3
        assert torch.equal(result.input_ids[i, : len(ids)], ids)
        assert mask.sum() == result.mask[i].sum()
        for field, kept in (
            ("prediction", mask | ~mask),
            ("kept_prediction", mask),
            ("removed_prediction", ~mask),
            ("baseline_prediction", fixed),
        ):
            rows = ids.where(kept | fixed, tokenizer.mask_token_id)[None]
            if deleted and (kept | fixed).any():
                rows = ids[kept | fixed][None]
            elif deleted:
                rows = rows[:, :1]
            logits = model(rows, attention_mask=torch.ones_like(rows)).logits[0]
            want = activate(logits)[result.target[i]].item()
            assert getattr(result, field)[i].item() == pytest.approx(want, abs=1e-4)


@pytest.mark.parametrize(
    ("texts", "options"),
    [
        ([SHORT], {}),
        ([LONG], {"size": 1}),
        ([SHORT, LONG, OTHER, SHORT], {"size": 3, "solver": solvers.Swap(rounds=1)}),
    ],
    ids=["short", "long", "batch"],
)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_prediction_is_a_plain_pass_on_the_masked_ids(name, texts, options):
    model, tokenizer = build(name)
    before = model.config.to_dict()
    result = text.explain(model, tokenizer, texts, alpha=1, activation=None, **options)
    assert model.config.to_dict() == before and result.mask.any()
    assert_plain(result, model, tokenizer, texts, torch.clone)
    words = {*LONG.split(), *LONG.replace(".", " .").replace(",", " ,").split()}
    assert {word for own in result.selected_names for word in own} <= words


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"size": 2}) for name in ("convbert", "gpt2", "t5")),
        ("bert", {"size": 2, "solver": solvers.Swap(rounds=1)}),
        ("llama", {"unit": "sentence"}),
    ],
)
def test_under_deletion_every_prediction_is_a_plain_pass_on_the_rest(name, options):
    (model, tokenizer), texts = build(name), [f"{SHORT} {OTHER}", SHORT]
    result = text.explain(model, tokenizer, texts, removal="delete", activation=None, **options)
    assert result.mask.any()
    assert_plain(result, model, tokenizer, texts, torch.clone, deleted=True)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_gradients_reach_the_tokens(name):
    model, tokenizer = build(name)
    result = text.explain(model, tokenizer, OTHER, size=2, solver=solvers.Gumbel(steps=2))
    assert_plain(result, model, tokenizer, [OTHER])


@pytest.mark.parametrize("family", FAMILIES)
def test_words_end_at_spaces_and_at_characters_that_are_written_without(family):
    model, _ = build("llama", vocab_size=128)
    options = {"activation": None, "alpha": 0, "rtol": 0}
    result = text.explain(model, tokenizer_of(family), "The score was 好电影", **options)
    names = set(result.selected_names[0])
    assert {"The", "score", "was"} <= names and "好电影" not in names


@pytest.mark.parametrize(
    ("head", "activate"),
    [
        ({"num_labels": 3}, lambda logits: logits.softmax(0)),
        ({"num_labels": 3, "problem_type": "multi_label_classification"}, torch.sigmoid),
        ({"num_labels": 1}, torch.sigmoid),
        ({"num_labels": 1, "problem_type": "regression"}, torch.clone),
    ],
)
def test_the_activation_follows_the_head(head, activate):
    model, tokenizer = build("bert", **head)
    assert_plain(text.explain(model, tokenizer, SHORT), model, tokenizer, [SHORT], activate)


def test_a_head_that_gives_probabilities_is_left_as_it_is():
    model, tokenizer = build("bert")
    model.classifier = torch.nn.Sequential(model.classifier, torch.nn.Softmax(1))
    assert_plain(text.explain(model, tokenizer, SHORT), model, tokenizer, [SHORT], torch.clone)


def test_an_end_token_inside_a_text_stays():
    (model, tokenizer), texts = build("bart"), ["A dull</s> film.", "A dull, film."]
    assert_plain(text.explain(model, tokenizer, texts), model, tokenizer, texts)


def test_positions_that_roberta_skips_do_not_count():
    length = len(tokenizer_of("bytes")(OTHER).input_ids)
    model, tokenizer = build("roberta", max_position_embeddings=length + 2)
    assert_plain(text.explain(model, tokenizer, OTHER, size=1), model, tokenizer, [OTHER])
    with pytest.raises(ValueError, match=f"{length + 1} tokens, and the model takes {length}"):
        text.explain(model, tokenizer, OTHER + "A")


def test_a_text_without_tokens_is_trivial():
    assert text.explain(*build("gpt2"), ["", SHORT]).status[0] == "trivial"
