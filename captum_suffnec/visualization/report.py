"""The self-contained HTML report of a comparison, and the parts that other pages share."""

import base64
import io
from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

from captum_suffnec.visualization.highlight import html_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>TITLE</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1150px; margin: 2em auto; padding: 0 1em;
       color: #1d2228; background: #fff }
table { border-collapse: collapse; width: 100%; font-size: 14px }
th, td { text-align: left; padding: .35em .6em; border-bottom: 1px solid #dde1e6 }
img { max-width: 100% } h2 { margin-top: 1.6em } h3 { margin-bottom: .3em }
.row { display: flex; flex-wrap: wrap; gap: 10px } .row > figure { margin: 0; width: 175px }
figcaption { font-size: 13px; color: #59636e }
figure img { display: block; width: 100% } .wide { overflow-x: auto } mark { background: #ffd9b3 }
.row > .text { width: 360px; overflow-wrap: anywhere }
pre { margin: 0; font-size: 12px; white-space: pre-wrap }
</style>
<h1>TITLE</h1>"""
_INTRO = """<p>{n:,} examples. The <b>sufficiency gap</b> is how far the prediction moves when
only a method's top features are kept. The <b>necessity gap</b> is how far it stays from the
baseline's when they are removed. Cells are means with 95% bootstrap intervals.
Trust a method only where it clearly beats <i>random</i>.</p>"""
_CHECKS = """<p>A mask can move a prediction by its outline alone. So each <b>robust gap</b> is a
mean over the given reference and the other fills and views that are fair to the example, and the
methods are ranked by it. <b>Robust</b> is the share of sets that go at least half of the way under
all of those, both kept and removed: higher is better. The later tables and the curves are for the
given reference alone.</p>"""


class Gallery(NamedTuple):
    """One method's examples, each with an index, a gap and a thumbnail."""

    best: list[dict[str, Any]]
    worst: list[dict[str, Any]]


def report_page(
    n_examples: int,
    tables: Mapping[str, list[dict[str, str]]],
    figures: Mapping[str, "Figure"],
    galleries: Mapping[str, Gallery],
    ranked_by: str,
    checked: bool,
) -> str:
    """Return the page. It closes the figures."""
    parts = [
        page_head("Attribution methods compared"),
        _INTRO.format(n=n_examples) + _CHECKS * checked,
    ]
    parts += [f"<h2>{escape(title)}</h2>{html_table(rows)}" for title, rows in tables.items()]
    parts += [f"<h2>{escape(title)}</h2>{figure_tag(one, title)}" for title, one in figures.items()]
    parts.append(f"<h2>Best and worst examples, by {escape(ranked_by)}</h2>")
    for name, gallery in galleries.items():
        cards = [_card(one, kind) for kind, own in gallery._asdict().items() for one in own]
        parts.append(f'<h3>{escape(name)}</h3><div class="row">{"".join(cards)}</div>')
    return "\n".join([*parts, "</html>"])


def page_head(title: str) -> str:
    return _HEAD.replace("TITLE", escape(title))


def figure_tag(figure: "Figure", title: str) -> str:
    import matplotlib.pyplot as plt

    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=120)
    plt.close(figure)
    data = base64.b64encode(file.getvalue()).decode()
    return f'<img alt="{escape(title)}" src="data:image/png;base64,{data}">'


def jpeg_tag(data: str, description: str) -> str:
    return f'<img alt="{escape(description)}" src="data:image/jpeg;base64,{escape(data)}">'


def _card(example: dict[str, Any], kind: str) -> str:
    caption = f"{kind}: example {example['index']:d}, gap {example['gap']:.2g}"
    if "jpeg" in example:
        view = jpeg_tag(example["jpeg"], caption)
    else:
        view = f"<pre>{escape(example['text'])}</pre>"
    return f"<figure>{view}<figcaption>{caption}</figcaption></figure>"
