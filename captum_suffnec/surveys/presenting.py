"""A survey as a table, a figure and a page."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from captum_suffnec.core.checks import HALF_WAY
from captum_suffnec.core.explanation import Explanation, percent, text_table
from captum_suffnec.surveys.entries import NO_CLASS, Part
from captum_suffnec.surveys.store import Parts
from captum_suffnec.surveys.summary import (
    Overview,
    commonest,
    count_features,
    named_sets,
    tally_places,
)
from captum_suffnec.visualization.figures import decided_names, set_kind
from captum_suffnec.visualization.frequency import Panel, plot_survey
from captum_suffnec.visualization.highlight import HighlightedText, html_table
from captum_suffnec.visualization.report import figure_tag, jpeg_tag, page_head

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CLASSES, _CARDS, _CARDS_PER_CLASS, _SETS = 12, 12, 6, 3
# A class is pointed out if it has this many examples, and its sets are this many times smaller.
_ENOUGH, _SMALLER = 5, 2.5
_MEANINGS = {
    "necessary": "Remove an example's set, and the prediction goes.",
    "sufficient": "Keep only an example's set, and the prediction stays.",
    "unified": "Keep only an example's set, and the prediction stays. Remove it, and it goes.",
}


@dataclass(frozen=True)
class Presenter:
    parts: Parts
    overview: Overview

    def text(self) -> str:
        rows = [{name: _one_line(cell) for name, cell in row.items()} for row in self._rows()]
        return "\n".join([self._heading, text_table(rows), *map(_one_line, self._notes())])

    def html(self, shares: np.ndarray | None = None) -> str:
        """``shares`` are those of each set in a region."""
        notes = (f"<p>{HighlightedText(note, ()).to_html()}</p>" for note in self._notes())
        table = f'<div class="wide">{html_table(self._rows(shares))}</div>'
        return "\n".join([f"<p>{self._heading}</p>", table, *notes])

    def figure(self) -> "Figure":
        overview, panels = self.overview, []
        tallies = {} if self._sets else tally_places(self.parts, self._classes)
        for index in self._classes:
            own = overview.classes == index
            fractions, name = overview.fraction[own & overview.found], overview.name(index)
            if not self._sets:
                panels.append(Panel(name, fractions, tallies[index].shares[0]))
                continue
            counts = count_features(self._sets[index]).items()
            panels.append(Panel(name, fractions, {one: n / own.sum() for one, n in counts}))
        return plot_survey(panels)

    def page(self, shares: np.ndarray | None) -> str:
        side = "with only its set kept" if self._kind == "sufficient" else "with its set removed"
        arrows = f"An arrow leads from the model's answer for an example to that {side}."
        meaning = f"<p>{_MEANINGS[self._kind]} {arrows}</p>"
        parts = [page_head("What the model relies on"), meaning, self.html(shares)]
        parts += ["<h2>By class</h2>", figure_tag(self.figure(), "The sets of each class")]
        if rows := list(self._set_rows()):
            parts += ["<h2>The commonest sets</h2>", html_table(rows)]
        for heading, places in self._galleries():
            cards = "".join(self._card(place, shares) for place in places)
            parts += [f'{heading}<div class="row">{cards}</div>']
        return "\n".join([*parts, "</html>"])

    @cached_property
    def _first(self) -> Part:
        return next(iter(self.parts))

    @property
    def _kind(self) -> str:
        return set_kind(self._first.field("alpha"))

    @property
    def _heading(self) -> str:
        return f"{self._kind.capitalize()} sets of {len(self.overview.examples):,} examples"

    @cached_property
    def _classes(self) -> list[int]:
        """The ones that are shown. A class of a few examples stands out by chance."""
        ranked, counts = self.overview.ranked_classes, Counter(self.overview.classes.tolist())
        shown = sorted(ranked, key=lambda index: counts[index] < _ENOUGH)[:_CLASSES]
        return [index for index in ranked if index in shown]

    @cached_property
    def _sets(self) -> dict[int, Counter]:
        """Those of each class that is shown, if the features have names."""
        if self._first.names is None:
            return {}
        sets: dict[int, Counter] = defaultdict(Counter, {one: Counter() for one in self._classes})
        for index, names in named_sets(self.parts):
            if index in self._classes:
                sets[index][names] += 1
        return sets

    def _rows(self, shares: np.ndarray | None = None) -> list[dict[str, str]]:
        rows = list(map(self.overview.row, self._classes))
        for row, index in zip(rows, self._classes, strict=True):
            if shares is not None:
                own = shares[(self.overview.classes == index) & np.isfinite(shares)]
                row["in the region"] = f"{own.mean():.0%}" if len(own) else "-"
            if self._sets:
                row["most chosen"] = ", ".join(list(count_features(self._sets[index]))[:_SETS])
        return rows

    def _notes(self) -> Iterator[str]:
        overview = self.overview
        if hidden := len(overview.ranked_classes) - len(self._classes):
            yield f"{hidden:,} more classes stand out less, or have few examples: see to_pandas()."
        for index in self._classes:
            own, name = overview.classes == index, overview.name(index)
            if (ratio := overview.times_smaller(own, _ENOUGH)) >= _SMALLER:
                yield f"The sets of {name} are {ratio:.1f} times smaller than the other classes'."
            if (overview.status[own] == "trivial").mean() > 0.5:
                yield (
                    f"Most examples{'' if index == NO_CLASS else f' of {name}'} are trivial: the "
                    "fill alone gets their prediction. That hides what they rely on, above all if "
                    "it looks like the fill. Survey them with other baselines."
                )

    def _set_rows(self) -> Iterator[dict[str, str]]:
        for index, sets in self._sets.items():
            n = (self.overview.classes == index).sum()
            for names, count in commonest(sets).most_common(_SETS):
                row = {"class": self.overview.name(index), "set": ", ".join(names)}
                yield row | {"examples": f"{count:,} of {n:,}"}

    def _galleries(self) -> Iterator[tuple[str, Sequence[int]]]:
        """Each heading, and the places of its examples."""
        overview, sound = self.overview, self.overview.sound
        if len(sound):
            intro = "The fewest features carry the most. A shortcut is the same thing each time."
            yield f"<h2>Examples that stand out</h2><p>{intro}</p>", sound[:_CARDS].tolist()
            yield "<h2>Each class, from its smallest set to its largest</h2>", []
        by_size = sound[overview.fraction[sound].argsort(kind="stable")]
        for index in self._classes:
            if own := _spread(by_size[overview.classes[by_size] == index], _CARDS_PER_CLASS):
                yield f"<h3>{escape(overview.name(index))}</h3>", own
        if count := overview.fragile.sum():
            heading = "Sets that are not robust" if overview.checked else "Sets that fall short"
            intro = f"{count:,} of the sets miss their goal or fail a check, so are no evidence."
            yield (
                f"<h2>{heading}</h2><p>{intro}</p>",
                _spread(overview.fragile.nonzero()[0], _CARDS),
            )

    def _card(self, place: int, shares: np.ndarray | None) -> str:
        example = int(self.overview.examples[place])
        part = self.parts.holding(example)
        i, name = example - part.start, self.overview.name(int(self.overview.classes[place]))
        one, view = part.numbers[i], part.view(i)
        lines = [f"example {example}" + ("" if name == "all" else f", {name}")]
        lines.append(f"{percent(one.fraction[0])} of the features")
        if shares is not None and np.isfinite(shares[place]):
            lines.append(f"{shares[place]:.0%} in the region")
        lines += _outcome(one, self._kind == "sufficient", self.overview.class_names)
        if failed := [check for check, left in one.checks.items() if left[0] > HALF_WAY]:
            lines.append(f"fails {', '.join(failed)}")
        caption = f"<figcaption>{'<br>'.join(map(escape, lines))}</figcaption>"
        if isinstance(view, str):
            return f"<figure>{jpeg_tag(view, lines[0])}{caption}</figure>"
        return f'<figure class="text">{view.to_html()}{caption}</figure>'


def _outcome(one: Explanation, kept: bool, class_names: dict[int, str]) -> list[str]:
    """What the model says of the whole example, and with the set kept or removed."""
    names = decided_names(one, 0, class_names)
    lines = [f"says {names[0]} → {names[1 if kept else 2]}"] if names else []
    if one.prediction.dim() > 1:
        return lines
    after = one.kept_prediction if kept else one.removed_prediction
    return [*lines, f"prediction {one.prediction[0]:.2g} → {after[0]:.2g}"]


def _spread(places: np.ndarray, n: int) -> list[int]:
    """At most ``n`` of them, evenly from the first to the last."""
    steps = np.linspace(0, len(places) - 1, min(n, len(places)))
    return places[steps.round().astype(int)].tolist()


def _one_line(text: str) -> str:
    return " ".join(HighlightedText(text, ()).to_plain().split())
