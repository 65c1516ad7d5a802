"""Reading and rewriting the sections of a Google-style docstring."""

import inspect
import re
import textwrap
from collections.abc import Mapping

_ORDER = ("Args", "Attributes", "Returns", "Raises", "Warns", "Example")
_HEADING = re.compile(rf"^({'|'.join(_ORDER)}):\n", re.MULTILINE)
_ENTRY = re.compile(r"^    (\w+): ", re.MULTILINE)


def read_sections(docstring: str | None) -> dict[str, str]:
    """Return each section's text by its heading, and the opening text under ``""``."""
    opening, *rest = _HEADING.split(inspect.cleandoc(docstring or ""))
    return {"": opening, **dict(zip(rest[::2], rest[1::2], strict=True))}


def write_sections(sections: Mapping[str, str]) -> str:
    """The reverse of :func:`read_sections`, in the usual order and without empty sections."""
    parts = [f"{heading}:\n{sections[heading]}" for heading in _ORDER if sections.get(heading)]
    return "\n\n".join(part.rstrip() for part in (sections[""], *parts))


def read_entries(section: str) -> dict[str, str]:
    """Return the ``name: description`` entries of a section, each on one line."""
    _, *rest = _ENTRY.split(section)
    return {name: " ".join(text.split()) for name, text in zip(rest[::2], rest[1::2], strict=True)}


def write_entries(entries: Mapping[str, str]) -> str:
    """The reverse of :func:`read_entries`."""
    wrapper = textwrap.TextWrapper(
        88, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(f"{name}: {text}") for name, text in entries.items())
