"""A Hugging Face language model: its greedy answer, and how likely it finds a given one."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from captum_suffnec.frontends.answers.prefix_cache import PrefixCache
from captum_suffnec.frontends.answers.prompts import Prompt
from captum_suffnec.frontends.text.encoding import most_tokens

Ids = list[int]
_TOKENS_PER_PASS, _LOGITS_PER_PASS = 4096, 512  # positions
_MOST_PADDING = 1.1  # the longest row of a batch, over its shortest
GREEDY = {"do_sample": False, "num_beams": 1, "temperature": None, "top_p": None, "top_k": None}


class Likelihood(NamedTuple):
    """For each token of an answer: its log-probability, and whether it is the likeliest one."""

    log_probs: Tensor
    is_top: Tensor


class LanguageModel:
    """A causal or encoder-decoder model with its tokenizer. It counts the tokens that it runs."""

    def __init__(self, model: Any, tokenizer: Any, chat: bool | None) -> None:
        if not (hasattr(model, "generate") and hasattr(model, "config")):
            raise TypeError(
                "model must come from AutoModelForCausalLM or AutoModelForSeq2SeqLM, got "
                f"{type(model).__name__}. For a function of the prompt, pass None as the "
                "tokenizer. For a classifier, use text.explain."
            )
        if not hasattr(tokenizer, "decode"):
            raise TypeError(
                f"tokenizer must be the model's own, from AutoTokenizer, got {tokenizer!r:.40}."
            )
        self.model, self.tokenizer, self.n_tokens = model, tokenizer, 0
        self.is_chat = bool(getattr(tokenizer, "chat_template", None)) if chat is None else chat
        self.is_causal = not model.config.is_encoder_decoder
        self.device = next(model.parameters()).device
        self._limit, self._prefix = most_tokens(model), PrefixCache(model)
        self._room = sys.maxsize  # for an answer
        self._generated: dict[tuple[int, ...], tuple[Ids, Likelihood]] = {}
        forwards = {type(module).forward for module in model.modules()}  # it may be wrapped
        self._picks_logits = any(
            "logits_to_keep" in inspect.signature(f).parameters for f in forwards
        )

    def encode(self, prompt: Prompt) -> Ids:
        tokenizer = self.tokenizer
        if isinstance(prompt, str) and not self.is_chat:
            ids = tokenizer.encode(prompt, verbose=False)
        else:
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            text = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False
            )
            ids = tokenizer.encode(text, add_special_tokens=False, verbose=False)
        first = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        return ids or [first]  # no model takes a prompt without tokens

    def encode_answer(self, answer: str, prompt: Prompt) -> Ids:
        """The tokens by which the model would give this answer."""
        if not self.is_causal:
            return self.tokenizer(text_target=answer).input_ids
        plain = self.tokenizer.encode(answer, add_special_tokens=False)
        if self.is_chat or not isinstance(prompt, str) or not prompt[-1:].strip():
            return plain
        # It goes on from a text, after one space, which some tokenizers have added already.
        if answer[0].isspace() or self.tokenizer.convert_ids_to_tokens(plain[0]).startswith("▁"):
            return plain
        return self.tokenizer.encode(f" {answer}", add_special_tokens=False)

    def decode(self, ids: Ids) -> str:
        return self.tokenizer.decode(
            ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    def generate(self, prompt: Ids, max_new_tokens: int, **settings: Any) -> Ids:
        """The answer's tokens. ``settings`` are those of the model's ``generate``."""
        self._check_length(len(prompt), 1)
        if self._limit > 0:  # a shorter prompt's answer is cut where the whole one's was
            self._room = min(self._room, self._limit - len(prompt) * self.is_causal)
        ids, shared = torch.tensor([prompt], device=self.device), self._prefix.shared(prompt)
        first, padding = not self._generated, self.tokenizer.pad_token_id or 0
        output = self.model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=min(max_new_tokens, self._room),
            **{"pad_token_id": padding}
            | settings
            | {"return_dict_in_generate": True, "output_logits": first}
            | self._prefix.arguments(shared, 1),
        )
        answer = output.sequences[0, len(prompt) if self.is_causal else 1 :]
        self.n_tokens += len(prompt) - shared + len(answer) - self.is_causal
        self._prefix.offer(prompt, output)
        if first and len(output.logits[0]) == 1:  # with no beams, they are this answer's logits
            found = _likelihood(torch.cat(output.logits)[: len(answer)], answer)
            self._generated[tuple(prompt)] = answer.tolist(), found
        return answer.tolist()

    def likelihoods(self, prompts: Sequence[Ids], answer: Ids) -> list[Likelihood]:
        """Score the answer after each prompt."""
        self._check_length(max(map(len, prompts)), len(answer))
        found = {}
        for place, prompt in enumerate(prompts):
            ids, known = self._generated.get(tuple(prompt), ([], ()))
            if ids[: len(answer)] == answer:
                found[place] = Likelihood(*(one[: len(answer)] for one in known))
        todo = {place: prompt for place, prompt in enumerate(prompts) if place not in found}
        run = self._causal_logits if self.is_causal else self._decoder_logits
        target = torch.tensor(answer, device=self.device)
        for places in self._batches(todo, len(answer)):
            logits = run([todo[place] for place in places], answer)
            found |= {at: _likelihood(own, target) for at, own in zip(places, logits, strict=True)}
        return [found[place] for place in range(len(prompts))]

    def _batches(self, prompts: dict[int, Ids], n_answer: int) -> Iterator[list[int]]:
        """Put prompts together that share as much of the cache, and are of like length."""

        def shape(place: int) -> tuple[int, int]:
            return self._prefix.shared(prompts[place]), len(prompts[place])

        batch: list[int] = []
        for place in sorted(prompts, key=shape):
            shared, length = shape(place)
            least, shortest = shape(batch[0]) if batch else (shared, length)
            rows, spread = len(batch) + 1, abs(length - shortest)
            alike = spread + shared - least <= (_MOST_PADDING - 1) * (length - shared + n_answer)
            fits = (
                rows * length <= _TOKENS_PER_PASS and rows * (spread + n_answer) <= _LOGITS_PER_PASS
            )
            if batch and not (alike and fits):
                yield batch
                batch = []
            batch.append(place)
        yield from [batch] * bool(batch)

    def _causal_logits(self, prompts: list[Ids], answer: Ids) -> list[Tensor]:
        """Padding goes on the right, where no earlier position can see it."""
        shared = min(map(self._prefix.shared, prompts))
        ids = self._padded([prompt[shared:] + answer[:-1] for prompt in prompts], answer[0])
        first = min(map(len, prompts)) - shared - 1  # the first position whose logits count
        options = {"use_cache": self._prefix.is_open} | self._prefix.arguments(shared, len(ids))
        if self._picks_logits:
            options["logits_to_keep"] = ids.shape[1] - first
        seen = ids.new_ones(len(ids), shared + ids.shape[1])
        output = self.model(input_ids=ids, attention_mask=seen, **options)
        self.n_tokens += ids.numel()
        if len(prompts) == 1:
            self._prefix.offer(prompts[0], output)
        start = output.logits.shape[1] - ids.shape[1] - shared - 1
        rows = zip(output.logits, prompts, strict=True)
        return [logits[start + len(prompt) :][: len(answer)] for logits, prompt in rows]

    def _decoder_logits(self, prompts: list[Ids], answer: Ids) -> list[Tensor]:
        ids = self._padded(prompts, self.tokenizer.pad_token_id or 0)
        seen = self._padded([[1] * len(prompt) for prompt in prompts], 0)
        start = self.model.generation_config.decoder_start_token_id
        before = ids.new_tensor([[start, *answer[:-1]]] * len(prompts))
        output = self.model(
            input_ids=ids, attention_mask=seen, decoder_input_ids=before, use_cache=False
        )
        self.n_tokens += ids.numel() + before.numel()
        return list(output.logits)

    def _padded(self, rows: list[Ids], value: int) -> Tensor:
        return pad_sequence(list(map(torch.tensor, rows)), True, value).to(self.device)

    def _check_length(self, n_prompt: int, n_answer: int) -> None:
        needed = n_prompt + n_answer if self.is_causal else max(n_prompt, n_answer)
        if 0 < self._limit < needed:
            raise ValueError(
                f"The prompt has {n_prompt} tokens and the answer needs {n_answer} or more, but "
                f"the model takes {self._limit}. Shorten the context, as you do to generate."
            )


def _likelihood(logits: Tensor, answer: Tensor) -> Likelihood:
    log_probs = logits.float().log_softmax(1).gather(1, answer.unsqueeze(1))[:, 0]
    return Likelihood(log_probs.cpu(), (logits.argmax(1) == answer).cpu())
