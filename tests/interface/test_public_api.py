"""What help() shows of every public callable."""

import dataclasses
import inspect
import re

import pytest

import captum_suffnec
from captum_suffnec.interface.docstrings import read_entries, read_sections


def is_ours(value):
    return getattr(value, "__module__", "").startswith("captum_suffnec")


def is_listed(method):
    """Objective's members without a docstring serve the package alone, and Sphinx omits them."""
    return is_ours(method) and (method.__doc__ or "objective" not in method.__module__)


def public_callables(module):
    for value in (getattr(module, name) for name in module.__all__):
        if inspect.ismodule(value):
            yield from public_callables(value)
        elif is_ours(value):
            yield value
            methods = inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else ()
            yield from (one for name, one in methods if name[0] != "_" and is_listed(one))


CALLABLES = list(dict.fromkeys(public_callables(captum_suffnec)))
each_callable = pytest.mark.parametrize("value", CALLABLES, ids=lambda one: one.__qualname__)


def parameters(value):
    return [one for one in inspect.signature(value).parameters.values() if one.name != "self"]


def entries(value, heading):
    return read_entries(read_sections(inspect.getdoc(value)).get(heading, ""))


def own_source(value):
    """The code that runs on a call: for a class, that of its construction."""
    if not inspect.isclass(value):
        return inspect.getsource(value)
    name = "__post_init__" if dataclasses.is_dataclass(value) else "__init__"
    constructor = getattr(value, name, None)
    return inspect.getsource(constructor) if is_ours(constructor) else ""


def test_the_walk_reaches_functions_classes_and_inherited_methods():
    names = {value.__qualname__ for value in CALLABLES}
    assert {"audit", "Blur", "UnifiedMask.attribute", "AmortizedMask.load", "plot_image"} <= names
    assert {"SampledReference.fill", "GapCurves.negative_logs"} <= names
    contract = {name for name in names if name.startswith("Objective.")}
    assert contract == {f"Objective.{one}" for one in ("gaps", "passes", "best", "affordable_sets")}


@each_callable
def test_every_argument_has_a_name_and_a_type(value):
    if value.__qualname__ != "SuffNecExplainer.forward":  # PyG passes the model's own keywords
        assert not [one for one in parameters(value) if one.kind is one.VAR_KEYWORD]
    assert not [one for one in parameters(value) if one.annotation is one.empty]


@each_callable
def test_every_argument_is_described_and_no_other(value):
    names = {one.name for one in parameters(value)}
    described = set(entries(value, "Args"))
    assert described <= names
    for owner in getattr(value, "__mro__", ()):  # a result lists its fields
        described |= {*entries(owner, "Attributes"), *entries(owner, "Args")}
    assert not names - described


@each_callable
def test_the_result_is_described(value):
    sections = read_sections(inspect.getdoc(value))
    assert sections[""]
    if not inspect.isclass(value) and inspect.signature(value).return_annotation is not None:
        assert sections.get("Returns")


@each_callable
def test_the_errors_are_described(value):
    source, described = own_source(value), entries(value, "Raises")
    assert set(re.findall(r"\braise (\w+Error)\b", source)) <= set(described)
    assert described or not re.search(r"(?<!def )\b_?check_\w+\(", source)
