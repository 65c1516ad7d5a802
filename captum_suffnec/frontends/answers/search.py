"""``explain_answer``: from a question and its context to the sources of the answer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from captum_suffnec.core.constraints import read_constraint
from captum_suffnec.core.goals.question import Question
from captum_suffnec.core.model.calling import borrowed
from captum_suffnec.core.sides import check_alpha
from captum_suffnec.frontends.answers.language_model import GREEDY, LanguageModel
from captum_suffnec.frontends.answers.prompts import Prompt, Template, read_template
from captum_suffnec.frontends.answers.result import AnswerExplanation
from captum_suffnec.frontends.answers.scoring import (
    LogProbability,
    Replies,
    Same,
    Sameness,
    Score,
    Scorer,
)
from captum_suffnec.frontends.answers.sources import read_context
from captum_suffnec.frontends.answers.tracing import Tracer
from captum_suffnec.interface.keywords import (
    BudgetKeywords,
    RunKeywords,
    SizeKeywords,
    ToleranceKeywords,
)
from captum_suffnec.interface.signatures import public
from captum_suffnec.solvers import Solver
from captum_suffnec.solvers.auto import read_solver
from captum_suffnec.validation import check_count


class AnswerKeywords(SizeKeywords, ToleranceKeywords, BudgetKeywords, RunKeywords, total=False):
    """The keywords that ``explain_answer`` hands on to ``UnifiedMask.explain``."""


@public()
def explain_answer(
    model: Any,
    tokenizer: Any,
    question: str,
    context: str | Sequence[str],
    answer: str | None = None,
    alpha: float = 1.0,
    *,
    span: str | None = None,
    goal: str | None = None,
    same: Callable[[str, str], bool] | None = None,
    boundary: float | None = None,
    alternatives: bool = False,
    unit: Literal["sentence", "word"] = "sentence",
    template: Template | None = None,
    chat: bool | None = None,
    max_new_tokens: int = 128,
    solver: str | Solver = "auto",
    start: Tensor | None = None,
    **options: Unpack[AnswerKeywords],
) -> AnswerExplanation:
    """Find the sources in a context that a generated answer rests on.

    A removed source is deleted from the prompt, and no prompt is run twice.

    Args:
        model: A causal or encoder-decoder Hugging Face model. Or any function from a prompt to
            an answer or to a score, such as a call of a hosted model.
        tokenizer: The model's; None for a function.
        question: It is in every prompt.
        context: A string, which is split into units, or a list of sources.
        answer: The answer to trace. Default: the model's greedy one.
        alpha: 1 for sources that are enough for the answer, 0 for those without which it goes.
        span: A substring of the answer. Only its first occurrence is traced.
        goal: ``"reach"`` follows the answer's log-probability, or a function's score.
            ``"decision"`` asks whether the model gives the same answer. Default: ``"reach"``, but
            ``"decision"`` with ``same`` and for a function that returns text.
        same: Takes the answer, or its span, and another answer, and says whether they agree.
            Default: they are equal but for white space, or the other holds the span.
        boundary: For a decision on a function's score: the score that divides its two sides.
        alternatives: Also list all disjoint sufficient sets.
        unit: What a string is split into.
        template: A string with ``{context}`` and ``{question}``. Or a function of the question and
            the list of kept sources, which returns a string or a list of chat messages.
        chat: Whether a string becomes a user's message in the tokenizer's chat template.
            Default: yes, if it has one.
        max_new_tokens: Where a generated answer is cut.
        solver: As for ``UnifiedMask``. ``"auto"`` is ``"halving"``.
        start: ``(1, sources)`` scores, such as a retriever's, for the order in which sources are
            tried. Default: the rare words that they share with the answer and the question.
        rtol: See ``atol``. Default: 0.15 for a sufficient set, with more room for an answer that
            the model is unsure of. Removing a necessary one must go half of the way to no
            context, or make the answer 1,000 times less likely.
        max_evaluations: The most prompts. A search that reaches it returns its best set so far.

    Returns:
        The set, with the answer's log-probability or score when it is kept and removed. If the
        model needs no context for the answer, the set is empty and the status ``"trivial"``.

    Raises:
        TypeError: The model is not one of those kinds, or a text is not a string.
        ValueError: The prompt is longer than the model takes; the context or the answer is empty;
            or a decision is asked about an ``answer`` that the model does not give.

    Example:
        >>> print(text.explain_answer(model, tokenizer, "Who signed it?", documents, alpha=0))
    """
    _check_texts(question, answer)
    check_count(max_new_tokens, "max_new_tokens")
    goal = goal or ("decision" if same or boundary is not None else None)
    _check_search(goal, same, boundary, solver, dict(options))
    alpha, sources = check_alpha(alpha), read_context(context, unit)
    generates = isinstance(model, nn.Module) and hasattr(model, "generate")
    is_function = tokenizer is None and callable(model) and not generates
    local = None if is_function else LanguageModel(model, tokenizer, chat)
    write = read_template(template, question, sources, local is None or local.is_chat)
    prompt = write(range(len(sources.spans)))
    with borrowed(model, local.device if local else torch.device("cpu")), torch.no_grad():
        if local is None:
            scorer = _of_function(model, prompt, answer, span, goal, same)
        else:
            scorer = _of_model(local, prompt, answer, span, goal, same, max_new_tokens)
        if boundary is not None and not isinstance(scorer, Score):
            raise ValueError("boundary is for a function that returns scores: leave it out.")
        search = {"goal": goal, "boundary": boundary, "solver": solver, "start": start, **options}
        result = Tracer(scorer, [write], sources, question, span).explain(
            alpha, alternatives, search
        )
    return replace(result, n_tokens=local.n_tokens) if local else result


def _check_texts(question: Any, answer: Any) -> None:
    if not isinstance(question, str):
        raise TypeError(f"question must be one string, got {question!r:.60}.")
    if not (answer is None or isinstance(answer, str)):
        raise TypeError(f"answer must be one string, got {answer!r:.60}.")
    if answer is not None and not answer.strip():
        raise ValueError("answer is empty: pass None for the model's own.")


def _check_search(
    goal: Any, same: Any, boundary: Any, solver: Any, options: dict[str, Any]
) -> None:
    """Refuse what the search would, before a prompt is paid for."""
    read_solver(solver)
    constraint = read_constraint(*map(options.get, ("size", "atol", "rtol")))
    Question(goal or "reach", boundary).check(constraint)
    if same is not None and not (callable(same) and goal == "decision"):
        raise ValueError("same must be a function of two answers, and is for goal='decision'.")


def _of_function(
    function: Callable[[Prompt], Any],
    prompt: Prompt,
    answer: str | None,
    span: str | None,
    goal: str | None,
    same: Same | None,
) -> Scorer:
    replies = Replies(lambda prompts: list(map(function, prompts)))
    if not isinstance(replies([prompt])[0], str):
        if same or span:
            raise ValueError("same and span are for a model that returns text: leave them out.")
        return Score(replies, answer or "")
    if goal not in (None, "decision"):
        raise ValueError(
            f"goal={goal!r} needs a score, and the model returns text. Pass goal='decision', or "
            "return the answer's log-probability."
        )
    return _sameness(replies, prompt, answer, span, same)


def _of_model(
    model: LanguageModel,
    prompt: Prompt,
    answer: str | None,
    span: str | None,
    goal: str | None,
    same: Same | None,
    max_new_tokens: int,
) -> Scorer:
    def generate(prompt: Prompt) -> list[int]:
        return model.generate(model.encode(prompt), max_new_tokens, **GREEDY)

    if goal == "decision":
        replies = Replies(lambda prompts: [model.decode(generate(one)).strip() for one in prompts])
        return _sameness(replies, prompt, answer, span, same)
    ids = generate(prompt) if answer is None else model.encode_answer(answer, prompt)
    return LogProbability(model, ids, span)


def _sameness(
    replies: Replies, prompt: Prompt, answer: str | None, span: str | None, same: Same | None
) -> Sameness:
    (own,) = replies([prompt])
    scorer = Sameness(replies, own if answer is None else answer, span, same)
    if not scorer.gives_answer(prompt):
        raise ValueError(
            f"With the whole context the model answers {own!r:.200}, which does not count as "
            f"{span or scorer.answer!r:.200}. Leave answer out, or pass a span or a looser same."
        )
    return scorer
