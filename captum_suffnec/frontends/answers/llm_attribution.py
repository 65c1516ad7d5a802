"""Captum's ``LLMAttribution``, for the mask classes."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from captum.attr import LLMAttributionResult, TextTemplateInput
from torch import Tensor
from typing_extensions import Unpack

from captum_suffnec.attr import UnifiedMask
from captum_suffnec.attr.base import warn_about
from captum_suffnec.core.model.calling import borrowed
from captum_suffnec.frontends.answers.language_model import GREEDY, Ids, LanguageModel
from captum_suffnec.frontends.answers.prompts import Writer
from captum_suffnec.frontends.answers.result import AnswerExplanation
from captum_suffnec.frontends.answers.scoring import LogProbability
from captum_suffnec.frontends.answers.search import AnswerKeywords
from captum_suffnec.frontends.answers.sources import Sources
from captum_suffnec.frontends.answers.tracing import Tracer
from captum_suffnec.interface.signatures import public
from captum_suffnec.solvers import Solver
from captum_suffnec.validation import check_count

_CAPTUMS_LENGTH = 25  # of a generated target, in tokens


class SetResult(LLMAttributionResult):
    """Captum's result, with the ``explanation`` that its ``seq_attr`` comes from."""

    explanation: AnswerExplanation


@public()
class LLMAttribution:
    """Stands in for Captum's class of this name, which takes only Captum's own methods.

    Args:
        attr_method: A ``SufficientMask``, ``NecessaryMask`` or ``UnifiedMask`` of the model.
        tokenizer: The model's.
        attr_target: ``"log_prob"`` or ``"prob"``, as in Captum. Both rank sets alike, and the
            tolerance is always one of the log-probability.

    Raises:
        TypeError: ``attr_method`` is none of those classes.
        ValueError: ``attr_target`` is neither of the two.

    Example:
        >>> LLMAttribution(NecessaryMask(model), tokenizer).attribute(inp, target="Paris").seq_attr
    """

    def __init__(
        self, attr_method: UnifiedMask, tokenizer: Any, attr_target: str = "log_prob"
    ) -> None:
        if not isinstance(attr_method, UnifiedMask):
            raise TypeError(
                "attr_method must be SufficientMask(model), NecessaryMask(model) or "
                f"UnifiedMask(model), got {type(attr_method).__name__}."
            )
        if attr_target not in ("log_prob", "prob"):
            raise ValueError(f"attr_target must be 'log_prob' or 'prob', got {attr_target!r}.")
        self.attr_method, self.tokenizer = attr_method, tokenizer

    @public()
    def attribute(
        self,
        inp: TextTemplateInput,
        target: str | Tensor | None = None,
        num_trials: int = 1,
        gen_args: dict[str, Any] | None = None,
        use_cached_outputs: bool = True,
        *,
        forward_in_tokens: bool = True,
        solver: str | Solver = "auto",
        **options: Unpack[AnswerKeywords],
    ) -> LLMAttributionResult:
        """Find the values of a template that the target rests on.

        Args:
            inp: The template, with its values, baselines and mask.
            target: The text or the tokens that follow the prompt. Default: the generated ones.
            num_trials: The draws from ``baselines`` that are a function. All sets share them.
            gen_args: Keywords of the model's ``generate``. Default: greedy, for 25 tokens.
            use_cached_outputs: Has no effect, since one pass scores the whole target.
            forward_in_tokens: Has no effect either.
            solver: As for :func:`explain_answer`.
            rtol: As for :func:`explain_answer`.

        Returns:
            Captum's result. Its ``seq_attr`` ranks the values, and exceeds 0.5 exactly on the set.
            Its ``explanation`` is an :class:`AnswerExplanation`, and ``token_attr`` is None.

        Raises:
            TypeError: ``inp`` is not a ``TextTemplateInput``.
        """
        if not isinstance(inp, TextTemplateInput):
            raise TypeError(f"inp must be a TextTemplateInput, got {type(inp).__name__}.")
        check_count(num_trials, "num_trials")
        model = LanguageModel(self.attr_method.forward_func, self.tokenizer, chat=False)
        with borrowed(model.model, model.device), torch.no_grad():
            ids = _read_target(model, inp.to_model_input(), target, gen_args or GREEDY)
            scorer = LogProbability(model, ids, None)
            tracer = Tracer(scorer, _writers(inp, num_trials), _sources(inp), "", None)
            found = tracer.explain(self.attr_method.alpha, False, {"solver": solver, **options})
        warn_about(found.status, 3)
        result = SetResult(
            input_tokens=inp.values,
            output_tokens=[self.tokenizer.decode([token]) for token in ids],
            seq_attr=inp.format_attr(found.attributions)[0],
            inp=inp,
        )
        result.explanation = replace(found, n_tokens=model.n_tokens)
        return result


def _read_target(model: LanguageModel, prompt: str, target: Any, settings: dict[str, Any]) -> Ids:
    """As in Captum, a text is taken to the letter: no space is put before it."""
    if target is None:
        ids, settings = model.encode(prompt), dict(settings)
        total = settings.pop("max_length", None)
        length = _CAPTUMS_LENGTH if total is None else total - len(ids) * model.is_causal
        return model.generate(ids, **{"max_new_tokens": length} | settings)
    if isinstance(target, str):
        return model.tokenizer.encode(target, add_special_tokens=False)
    return torch.as_tensor(target).flatten().tolist()


def _sources(inp: TextTemplateInput) -> Sources:
    """The values, with those that the mask groups as one."""
    groups: list[list[str]] = [[] for _ in range(inp.n_itp_features)]
    for place, value in enumerate(inp.values):
        groups[place if inp.mask is None else inp.formatted_mask[place]].append(str(value))
    return Sources.listed(list(map(" ".join, groups)))


def _writers(inp: TextTemplateInput, num_trials: int) -> list[Writer]:
    """One for each draw of the baselines, so that a set always has the same prompts."""
    if not callable(inp.baselines):
        return [partial(_write, inp)]
    copies = [copy.copy(inp) for _ in range(num_trials)]
    for one in copies:
        one.baselines = partial(copy.copy, inp.baselines())
    return [partial(_write, one) for one in copies]


def _write(inp: TextTemplateInput, kept: Sequence[int]) -> str:
    row = torch.zeros(1, inp.n_itp_features)
    row[0, list(kept)] = 1
    return inp.to_model_input(row)
