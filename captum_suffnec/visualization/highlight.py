"""Text with its chosen parts marked, for notebooks and terminals."""

import html
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True, repr=False)
class HighlightedText:
    """A string and the ``(start, stop)`` character spans to mark in it.

    A notebook shows it as HTML. ``print`` uses colour on a terminal and brackets elsewhere.

    Attributes:
        text: The whole string.
        spans: They may overlap, and come in any order.
    """

    text: str
    spans: Sequence[Sequence[int]]

    def to_html(self) -> str:
        """Render the text for a web page.

        Returns:
            Escaped HTML, with each span in a ``<mark>`` element.
        """
        marked = self._render(html.escape, "<mark>", "</mark>")
        # The classes keep Jupyter from typesetting text between dollar signs.
        classes = "tex2jax_ignore mathjax_ignore"
        return f'<span class="{classes}" style="white-space: pre-wrap">{marked}</span>'

    def to_ansi(self) -> str:
        """Render the text for a terminal.

        Returns:
            The text with each span in colour, and its own control characters spelt out.
        """
        return self._render(_printable, "\x1b[1;30;43m", "\x1b[0m")

    def to_plain(self) -> str:
        """Render the text for a log or a file.

        Returns:
            The text with each span in square brackets.
        """
        return self._render(_printable, "[", "]")

    def _repr_html_(self) -> str:
        return self.to_html()

    def __repr__(self) -> str:
        return self.to_ansi() if sys.stdout.isatty() else self.to_plain()

    def _render(self, escape: Callable[[str], str], opening: str, closing: str) -> str:
        parts, done = [], 0
        for start, stop in sorted(map(tuple, self.spans)):
            start = max(start, done)  # the byte tokens of one character share a span
            if start < stop:
                marked = escape(self.text[start:stop])
                parts += [escape(self.text[done:start]), opening, marked, closing]
                done = stop
        return "".join([*parts, escape(self.text[done:])])


def html_table(rows: Sequence[Mapping[str, "str | HighlightedText"]]) -> str:
    """Lay out rows that have equal keys under those keys. Strings stay text."""
    lines = ["".join(_cell(key, "th") for key in rows[0])]
    lines += ["".join(_cell(value, "td") for value in row.values()) for row in rows]
    return _table(lines)


def html_list(entries: Mapping[str, "str | HighlightedText"]) -> str:
    """Lay out each value beside its key. Strings stay text."""
    left = ' style="text-align: left; vertical-align: top"'
    return _table([_cell(key, "th", left) + _cell(one, "td", left) for key, one in entries.items()])


def _table(lines: Sequence[str]) -> str:
    return "<table><tr>" + "</tr><tr>".join(lines) + "</tr></table>"


def _cell(value: "str | HighlightedText", tag: str, attributes: str = "") -> str:
    shown = value if isinstance(value, HighlightedText) else HighlightedText(value, ())
    return f"<{tag}{attributes}>{shown.to_html()}</{tag}>"


def _printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)
