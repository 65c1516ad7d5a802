"""Long calls show one bar to a person who waits, and nothing to a log."""

import io
import os
import re
import sys
import types

import pytest
import torch
from entries import EVIDENCE, planted, table

from captum_suffnec import AmortizedMask, FANSAttribution, UnifiedMask, metrics, progress

X = table()
CALLS = {
    "UnifiedMask": lambda f, **given: UnifiedMask(f).attribute(X, **given),
    "FANSAttribution": lambda f, **given: FANSAttribution(f).score(X, EVIDENCE, **given),
    "AmortizedMask": lambda f, **given: AmortizedMask(f).fit(X, steps=2, batch_size=2, **given),
    "necessity_gap": lambda f, **given: metrics.necessity_gap(f, X, X, **given),
    "audit": lambda f, **given: metrics.audit(f, X, X, **given),
    "compare": lambda f, **given: metrics.compare(f, X, [UnifiedMask(f)], target=None, **given),
}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def impatient(monkeypatch):
    """Every call counts as a long one."""
    monkeypatch.setattr(progress, "PATIENCE", 0.0)


def shown(monkeypatch, stream, call, model=planted, **given):
    monkeypatch.setattr(sys, "stderr", stream)
    call(model, **given)
    return stream.getvalue()


@pytest.mark.parametrize("label", CALLS)
def test_a_long_call_shows_one_bar_in_a_terminal_and_takes_it_back(impatient, monkeypatch, label):
    text = shown(monkeypatch, Terminal(), CALLS[label])
    assert set(re.findall(r"(\w+): ", text)) == {label}
    assert "\n" not in text and not text.split("\r")[-2].strip()


@pytest.mark.parametrize("label", CALLS)
def test_a_log_stays_clean_and_so_does_a_terminal_on_request(impatient, monkeypatch, label):
    assert shown(monkeypatch, io.StringIO(), CALLS[label]) == ""
    assert shown(monkeypatch, Terminal(), CALLS[label], show_progress=False) == ""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_of_no_stated_size_shows_the_bar(impatient, monkeypatch):
    reader, writer = os.openpty()
    with open(writer, "w", encoding="utf-8") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        UnifiedMask(planted).explain(X)
        print("end", file=terminal, flush=True)
        assert b"UnifiedMask: " in os.read(reader, 4096)
    os.close(reader)


def test_a_short_call_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 1e6)
    assert shown(monkeypatch, Terminal(), CALLS["UnifiedMask"]) == ""


@pytest.mark.parametrize("label", CALLS)
def test_a_bar_that_was_asked_for_stays_and_counts_every_row(monkeypatch, label):
    rows = []

    def model(x):
        rows.append(len(x))
        return planted(x)

    text = shown(monkeypatch, io.StringIO(), CALLS[label], model, show_progress=True)
    assert text.count("\n") == 1
    assert re.findall(r"([\d,]+) passes", text)[-1] == f"{sum(rows):,}"


def test_a_notebook_keeps_nothing_of_the_bar(impatient, monkeypatch, capsys):
    drawn = []
    handle = types.SimpleNamespace(display=lambda data, raw: drawn.append(data))
    handle.update = handle.display
    ipython = types.SimpleNamespace(
        get_ipython=lambda: types.SimpleNamespace(kernel=None),
        display=types.SimpleNamespace(DisplayHandle=lambda: handle),
    )
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    UnifiedMask(planted).explain(X)
    assert "passes" in drawn[-2]["text/plain"] and drawn[-1] == {}
    assert capsys.readouterr() == ("", "")


def test_an_error_ends_the_bar_so_that_the_next_call_has_its_own(impatient, monkeypatch):
    with pytest.raises(ValueError, match="NaN"):
        UnifiedMask(lambda x: planted(x) * torch.nan).explain(X, show_progress=False)
    assert "audit: " in shown(monkeypatch, Terminal(), CALLS["audit"])
    with pytest.raises(TypeError, match="show_progress must be True, False or None"):
        UnifiedMask(planted).explain(X, show_progress="yes")
