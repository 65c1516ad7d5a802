"""Leave-one-out and ContextCite on the prompts of ``text.explain_answer``, by plain passes.

ContextCite's package takes only chat models, and downloads data when it is imported. So this is its
recipe at its defaults: 64 random halves, one a pass, and a lasso on the answer's log-odds.
"""

import numpy as np
import torch
from captum.attr import FeatureAblation, LLMAttribution, TextTemplateInput
from sklearn.linear_model import Lasso
from sklearn.preprocessing import scale

from captum_suffnec.frontends.answers.prompts import read_template
from captum_suffnec.frontends.answers.sources import read_context

HALVES, PENALTY = 64, 0.01


class Peers:
    """One question and its answer. A set of sources is a bool array."""

    def __init__(self, model, tokenizer, case, answer_ids):
        self.model, self.tokenizer, self.answer = model, tokenizer, answer_ids
        self.sources = read_context(case.context, "sentence")
        self.is_chat, self.n = bool(tokenizer.chat_template), len(self.sources.spans)
        self.write = read_template(None, case.question, self.sources, self.is_chat)
        self.halves = np.random.default_rng(0).random((HALVES, self.n)) < 0.5
        self._known = {}

    def prompt(self, kept):
        text = self.write(np.flatnonzero(kept).tolist())
        if not self.is_chat:
            return text
        messages = [{"role": "user", "content": text}]
        return self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )

    def ids(self, kept):
        return self.tokenizer.encode(self.prompt(kept), verbose=False)

    @torch.no_grad()
    def log_probability(self, kept):
        if (key := kept.tobytes()) not in self._known:
            ids, answer = torch.tensor([self.ids(kept)]), torch.tensor([self.answer])
            if self.model.config.is_encoder_decoder:
                logits = self.model(ids, labels=answer).logits
            else:
                logits = self.model(torch.cat([ids, answer], 1)).logits[
                    :, -len(self.answer) - 1 : -1
                ]
            self._known[key] = float(
                logits.double().log_softmax(2).gather(2, answer[..., None]).sum()
            )
        return self._known[key]

    def tokens(self, sets):
        """What generating the answer and scoring these sets takes, counted from the prompts."""
        return sum(len(self.ids(kept)) + len(self.answer) for kept in [np.ones(self.n), *sets])

    def context_cite_tokens(self):
        return self.tokens(self.halves)

    def leave_one_out_tokens(self):
        return self.tokens([np.ones(self.n), *(1 - np.eye(self.n))])

    def context_cite(self):
        logs = np.array([self.log_probability(kept) for kept in self.halves])
        odds = (logs - np.log(-np.expm1(logs))) / len(self.answer)
        weights = Lasso(PENALTY, random_state=0).fit(scale(self.halves.astype(float)), odds).coef_
        return weights / self.halves.std(0)

    @torch.no_grad()
    def leave_one_out(self):
        """By Captum's ``LLMAttribution``, or by its ``FeatureAblation`` where that cannot serve."""
        if self.model.config.is_encoder_decoder:
            method = FeatureAblation(
                lambda row: torch.tensor([self.log_probability(row[0].numpy() > 0)])
            )
            return method.attribute(torch.ones(1, self.n))[0].numpy()
        inp = TextTemplateInput(
            lambda *texts: self.prompt(list(map(bool, texts))), self.sources.texts
        )
        method = LLMAttribution(FeatureAblation(self.model), self.tokenizer)
        return method.attribute(
            inp, torch.tensor(self.answer), forward_in_tokens=False
        ).seq_attr.numpy()

    def cut(self, scores, result):
        """The shortest top of a ranking that passes the test which ``result`` had to pass."""
        order, chosen = np.argsort(-scores, kind="stable"), np.zeros(self.n, bool)
        for source in order:
            chosen[source] = True
            if result.alpha == 1:
                gap = result.prediction - self.log_probability(chosen)
            else:
                gap = self.log_probability(~chosen) - result.baseline_prediction
            if gap <= result.tolerance:
                break
        return np.flatnonzero(chosen).tolist()
