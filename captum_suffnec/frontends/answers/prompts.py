"""From the sources that are kept to a prompt."""

from collections.abc import Callable, Sequence
from string import Formatter
from typing import Any

from captum_suffnec.frontends.answers.sources import Sources

Prompt = str | list[dict[str, Any]]  # a text, or the messages of a chat
Template = str | Callable[[str, list[str]], Prompt]
Writer = Callable[[Sequence[int]], Prompt]  # takes the indices of the kept sources

_DEFAULT, _CUE = "Context: {context}\n\nQuestion: {question}", "\nAnswer:"


def read_template(template: Any, question: str, sources: Sources, is_chat: bool) -> Writer:
    """Return the function that writes prompts. Outside a chat, the default ends with a cue."""
    if callable(template):
        return lambda kept: _checked(template(question, [sources.texts[at] for at in kept]))
    text = _DEFAULT + _CUE * (not is_chat) if template is None else template
    if not isinstance(text, str) or _fields(text) - {"question"} != {"context"}:
        raise ValueError(
            "template must be a string with {context}, perhaps {question}, and all other braces "
            f"doubled, or a function of the question and a list of sources; got {text!r:.80}."
        )
    if question and "question" not in _fields(text) and question not in text:
        raise ValueError("template has no {question}: add it, or pass '' as the question.")
    return lambda kept: text.format(context=sources.keeping(kept), question=question)


def _fields(template: str) -> set[str]:
    try:
        return {name for _, name, _, _ in Formatter().parse(template) if name is not None}
    except ValueError:  # a lone brace
        return set()


def _checked(prompt: Any) -> Prompt:
    if isinstance(prompt, str | list):
        return prompt
    raise TypeError(f"template must return a string or a list of messages, got {prompt!r:.60}.")
