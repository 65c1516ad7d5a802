"""``text.explain_answer`` and ``LLMAttribution`` beside plain passes of tiny language models."""

import random

import pytest
import torch
import transformers
from captum.attr import FeatureAblation, LLMAttribution, TextTemplateInput
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from toys import seeded

from captum_suffnec import NecessaryMask, SufficientMask, text

SOURCES = ["Ann is 7.", "Bo is 91.", "It rains today.", "Cy is 33.", "Go.", "Di is 5."]
CHAT = "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}<s>bot:"
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 16, "initializer_range": 0.7, "max_position_embeddings": 160}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
BART = {"d_model": 16, "init_std": 0.7, "forced_eos_token_id": None} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 8))
}
ARCHITECTURES = {
    "llama": SMALL,
    "gpt2": SMALL,  # has absolute positions
    "bloom": SMALL,  # reads its positions from the attention mask
    "mistral": SMALL | {"num_key_value_heads": 1, "sliding_window": 40},
    "phi3": SMALL | {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 80},
    "t5": {"d_model": 16, "d_kv": 4, "d_ff": 8, "num_layers": 1, "decoder_start_token_id": 1},
    "bart": BART,
}


def build(name, chat=None):
    """A token is a byte."""
    tokens = ["<s>", "<pad>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    pieces = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    pieces.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces.decoder = decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces, bos_token="<s>", eos_token="</s>", chat_template=chat
    )
    ids = {"vocab_size": len(tokens), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(name, **ids | ARCHITECTURES[name])
    kind = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
    model = seeded(lambda: getattr(transformers, kind).from_config(config))
    model.generation_config.suppress_tokens = [0, 1, 2]
    return model, tokenizer


def prompt_of(kept, cue="\nAnswer:"):
    return "Context: " + "\n\n".join(SOURCES[at] for at in kept) + "\n\nQuestion: Who?" + cue


def sides(result):
    everything, rest = range(6), [at for at in range(6) if at not in result.selected]
    return {
        "prediction": everything,
        "kept_prediction": result.selected,
        "removed_prediction": rest,
        "baseline_prediction": [],
    }


@torch.no_grad()
def log_probs(model, tokenizer, prompt, answer):
    ids, answer = torch.tensor([tokenizer.encode(prompt)]), torch.tensor([answer])
    if model.config.is_encoder_decoder:
        logits = model(ids, labels=answer).logits
    else:
        logits = model(torch.cat([ids, answer], 1)).logits[:, ids.shape[1] - 1 : -1]
    return logits.log_softmax(2).gather(2, answer.unsqueeze(2)).flatten()


def greedy(model, tokenizer, prompt, length):
    ids = torch.tensor([tokenizer.encode(prompt)])
    options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": length}
    return model.generate(ids, **options)[0, -length:].tolist()


@pytest.mark.parametrize("options", [{"alpha": 0}, {"size": 2, "solver": "exhaustive"}], ids=str)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_number_is_that_of_a_plain_pass(name, options):
    model, tokenizer = build(name)
    result = text.explain_answer(
        model.train(), tokenizer, "Who?", SOURCES, max_new_tokens=3, **options
    )
    assert model.training
    answer = greedy(model.eval(), tokenizer, prompt_of(range(6)), 3)
    assert result.answer == tokenizer.decode(answer).strip()

    def plain(kept):
        return float(log_probs(model, tokenizer, prompt_of(kept), answer).sum())

    for field, kept in sides(result).items():
        assert float(getattr(result, field)) == pytest.approx(plain(kept), abs=2e-3)
    if "size" in options and result.status != ["trivial"]:
        best = max(plain(sorted({a, b})) for a in range(6) for b in range(a + 1))
        assert plain(result.selected) >= min(best, float(result.prediction)) - 2e-3


@pytest.mark.parametrize(
    ("name", "chat", "options", "write", "answer"),
    [
        ("gpt2", None, {}, prompt_of, " Bo é 91"),
        ("t5", None, {}, prompt_of, "Bo é 91"),
        ("llama", CHAT, {}, lambda kept: f"<s>user:{prompt_of(kept, '')}</s><s>bot:", "Bo é 91"),
        ("llama", CHAT, {"chat": False}, prompt_of, " Bo é 91"),
    ],
    ids=["causal", "encoder-decoder", "chat", "no chat"],
)
def test_a_span_of_a_given_answer_counts_its_own_tokens(name, chat, options, write, answer):
    model, tokenizer = build(name, chat)
    result = text.explain_answer(
        model, tokenizer, "Who?", SOURCES, "Bo é 91", span="é 9", **options
    )
    for field, kept in sides(result).items():
        wanted = log_probs(model, tokenizer, write(kept), tokenizer.encode(answer))[-5:-1].sum()
        assert float(getattr(result, field)) == pytest.approx(float(wanted), abs=2e-3)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("name", ["llama", "bart"])
def test_a_decision_is_that_of_greedy_decoding(name, alpha):
    model, tokenizer = build(name)
    options = {"goal": "decision", "alpha": alpha, "max_new_tokens": 3}
    result = text.explain_answer(model, tokenizer, "Who?", SOURCES, **options)
    whole, kept, removed, _ = (
        tokenizer.decode(greedy(model, tokenizer, prompt_of(one), 3)).strip()
        for one in sides(result).values()
    )
    assert (result.answer, result.kept_answer, result.removed_answer) == (whole, kept, removed)
    assert result.status == ["found"] and (kept == whole if alpha else removed != whole)


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_tokens_are_counted_as_the_model_sees_them(name):
    (model, tokenizer), seen = build(name), []
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding) and len(module.weight) == len(tokenizer):
            module.register_forward_hook(lambda _, args, __: seen.append(args[0].numel()))
    result = text.explain_answer(model, tokenizer, "Who?", SOURCES, max_new_tokens=2)
    assert result.n_tokens == sum(seen)


def test_a_shared_beginning_is_run_once_and_only_the_answer_gets_logits():
    (model, tokenizer), widths = build("llama"), []
    model.lm_head.register_forward_hook(lambda _, args, __: widths.append(args[0].shape[1]))
    template = "x" * 100 + "{context}{question}"
    result = text.explain_answer(model, tokenizer, "?", list("abcdef"), "no", template=template)
    assert result.n_evaluations > 3 and result.n_tokens < 100 + 20 * result.n_evaluations
    assert max(widths) < 10


def test_an_answer_that_needs_no_context_is_reported_as_such():
    model, tokenizer = build("llama")
    bias = 7 * (torch.arange(len(tokenizer)) == tokenizer.encode("k")[0])
    model.lm_head.register_forward_hook(lambda _, __, logits: logits / 9 + bias)
    result = text.explain_answer(model, tokenizer, "Who?", SOURCES, max_new_tokens=2)
    assert (result.answer, result.status, result.selected) == ("kk", ["trivial"], [])
    assert "without any context" in str(result)


def test_an_answer_that_the_context_speaks_against_has_no_source():
    model, tokenizer = build("llama")
    results = [text.explain_answer(model, tokenizer, "Who?", SOURCES, one) for one in "abcdef"]
    against = [one for one in results if one.prediction < one.baseline_prediction]
    assert against and all(one.status == ["trivial"] and not one.selected for one in against)
    assert "does not raise the log-probability" in str(against[0])


@pytest.mark.parametrize("answer", [None, "abc"])
def test_a_prompt_past_the_models_length_is_refused_before_any_pass(answer):
    model, tokenizer = build("gpt2")
    model.register_forward_pre_hook(lambda *_: pytest.fail())
    with pytest.raises(ValueError, match=r"has 200 tokens .* the model takes 160"):
        text.explain_answer(model, tokenizer, "", ["x" * 200], answer, template="{context}")


def test_a_model_of_another_kind_is_named():
    model, tokenizer = build("gpt2")
    with pytest.raises(TypeError, match="tokenizer must"):
        text.explain_answer(model, None, "Who?", SOURCES)
    with pytest.raises(TypeError, match="pass None as the tokenizer"):
        text.explain_answer(len, tokenizer, "Who?", SOURCES)
    with pytest.raises(ValueError, match="explain_answer"):
        text.explain(model, tokenizer, "Who?", fill_token="x")


@pytest.mark.filterwarnings("ignore::UserWarning:captum.attr")  # on naming random bytes
@pytest.mark.parametrize(
    "inp",
    [
        TextTemplateInput("{} lives in {} as a {}. So", ["Dave", "Rome", "cook"]),
        TextTemplateInput("{}{}", ["Dave ", "cooks"]),
        TextTemplateInput(
            "{a} lives in {b}, {c}. So",
            {"a": "Dave", "b": "Rome", "c": "Italy"},
            {"a": "Sarah", "b": "Lima", "c": "Peru"},
            {"a": 7, "b": 2, "c": 2},
        ),
    ],
    ids=["list", "nothing but values", "dict, baselines and mask"],
)
def test_a_user_of_captums_class_changes_an_import_and_a_name(inp):
    model, tokenizer = build("llama")
    arguments = {"gen_args": {"max_new_tokens": 3, "pad_token_id": 1}, "use_cached_outputs": False}
    target = torch.tensor(greedy(model, tokenizer, inp.to_model_input(), 3))
    theirs = LLMAttribution(FeatureAblation(model), tokenizer).attribute(inp, **arguments)
    ours = text.LLMAttribution(NecessaryMask(model), tokenizer).attribute(inp, size=1, **arguments)
    assert (
        isinstance(ours, type(theirs)) and ours.seq_attr_dict.keys() == theirs.seq_attr_dict.keys()
    )
    found = ours.explanation
    fall = (found.prediction - found.removed_prediction).expand_as(theirs.seq_attr)
    assert torch.equal(ours.seq_attr > 0.5, torch.isclose(theirs.seq_attr, fall, atol=2e-3))
    given = text.LLMAttribution(NecessaryMask(model), tokenizer).attribute(inp, target, size=1)
    assert found.size == 1 and torch.equal(given.seq_attr, ours.seq_attr)


def test_drawn_baselines_are_averaged_over_the_trials():
    (model, tokenizer), rng, drawn = build("gpt2"), random.Random(0), []

    def baselines():
        drawn.append([rng.choice("abcdefgh"), rng.choice("abcdefgh")])
        return drawn[-1]

    inp = TextTemplateInput("{} and {} so", ["x", "y"], baselines)
    target = greedy(model, tokenizer, "x and y so", 2)
    method = text.LLMAttribution(SufficientMask(model), tokenizer)
    result = method.attribute(inp, torch.tensor(target), num_trials=3).explanation
    each = [log_probs(model, tokenizer, "{} and {} so".format(*one), target).sum() for one in drawn]
    assert len(each) == 3 and abs(result.baseline_prediction - sum(each) / 3) < 2e-3
