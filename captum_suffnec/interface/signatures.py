"""Showing shared keywords in a callable's signature and docstring."""

import copy
import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from typing import Any, TypeVar, cast, get_args

from captum_suffnec import progress
from captum_suffnec.interface import docstrings
from captum_suffnec.interface.keywords import ARGUMENTS, DESCRIBED_BY, ERRORS

F = TypeVar("F", bound=Callable[..., Any])


def public(refuses: Mapping[str, Exception] | None = None) -> Callable[[F], F]:
    """Complete the signature and docstring of a function, a method or a class.

    ``**options: Unpack[Group]`` becomes the group's keywords, and any other keyword is a
    ``TypeError``. The function still receives only what the caller passed. The wrapper is one
    more frame for a warning's ``stacklevel``. It also takes ``show_progress`` for itself, and
    keeps one bar for the whole call.

    An argument that the docstring's ``Args`` leaves out takes its shared description.

    Args:
        refuses: Keywords that a user may well try, and the error that says what to do instead.
    """

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        named = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        groups = [p.annotation for p in signature.parameters.values() if p not in named]
        keywords = _keywords(get_args(groups[0])[0]) if groups else {}
        parameters = named + [parameter for parameter, _ in keywords.values()]
        shared = _SHARED | {name: text for name, (_, text) in keywords.items()}
        names = [p.name for p in parameters if p.name not in ("self", "cls")]
        function.__doc__ = _completed(function.__doc__, names, shared, ERRORS if groups else {})
        if not groups:
            return function
        checked = _checked(function, names, refuses or {})
        checked.__signature__ = signature.replace(parameters=parameters)
        return checked

    return cast(Callable[[F], F], decorate)


def _keywords(group: type) -> dict[str, tuple[Parameter, str]]:
    """Each keyword's parameter and description."""
    keywords = {}
    for name, annotated in group.__annotations__.items():
        kind, keyword = get_args(annotated)
        parameter = Parameter(
            name, Parameter.KEYWORD_ONLY, default=keyword.default, annotation=kind
        )
        keywords[name] = parameter, keyword.description
    return keywords


_SHARED = ARGUMENTS | {
    name: text for group in DESCRIBED_BY for name, (_, text) in _keywords(group).items()
}


def _completed(
    docstring: str | None, names: list[str], shared: dict[str, str], errors: dict[str, str]
) -> str:
    sections = docstrings.read_sections(docstring)
    own = docstrings.read_entries(sections.get("Args", ""))
    described = {name: shared[name] for name in names if name in shared} | own
    ordered = {name: described[name] for name in (*names, *own) if name in described}
    raised = docstrings.read_entries(sections.get("Raises", ""))
    for error, text in errors.items():
        raised[error] = f"{raised[error]} {text}" if error in raised else text
    entries = {"Args": ordered, "Raises": raised}
    return docstrings.write_sections(
        sections | {heading: docstrings.write_entries(one) for heading, one in entries.items()}
    )


def _checked(
    function: Callable[..., Any], names: Collection[str], refuses: Mapping[str, Exception]
) -> Any:
    is_method = "self" in inspect.signature(function).parameters

    @functools.wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        for name in [name for name in keywords if name not in names]:
            if name not in refuses:
                raise _unknown(function.__qualname__, name, names)
            if keywords.pop(name) is not None:
                raise copy.copy(refuses[name])
        label = type(args[0]).__name__ if is_method else function.__name__
        with progress.following(label, keywords.pop("show_progress", None)):
            return function(*args, **keywords)

    return checked


def _unknown(function: str, name: str, names: Collection[str]) -> TypeError:
    close = difflib.get_close_matches(name, names, n=1)
    cure = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(names)}."
    return TypeError(f"{function}() got an unexpected keyword argument {name!r}. {cure}")
