"""The README, the manual and the stored notebooks hold what a reader would run."""

import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest
import torch
from markdown_it import MarkdownIt

import captum_suffnec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("tutorials/*.ipynb"))


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def fences(page):
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    return [token for token in tokens if token.type == "fence"]


def python_blocks(page):
    """Each block's source, padded so that a traceback names the page's own lines."""
    return [
        "\n" * (fence.map[0] + 1) + fence.content
        for fence in fences(page)
        if fence.info.lower().startswith("py")
    ]


def missing_links(markdown, folder):
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", markdown)
    return [target for target in targets if not (folder / target).exists()]


@each(list(filter(python_blocks, PAGES)))
def test_a_pages_code_runs_in_order(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for block in python_blocks(path):
            exec(compile(block, path, "exec"), namespace)
    plt.close("all")


def test_no_block_escapes_by_naming_no_language():
    assert python_blocks(ROOT / "README.md")
    assert not [(page.name, one.map) for page in PAGES for one in fences(page) if not one.info]


def test_the_readmes_links_lead_somewhere():
    assert not missing_links((ROOT / "README.md").read_text("utf-8"), ROOT)


def test_the_api_reference_lists_every_public_module():
    public = [getattr(captum_suffnec, name) for name in captum_suffnec.__all__]
    modules = [captum_suffnec, *filter(inspect.ismodule, public)]
    listed = re.findall(r"automodule:: (\S+)", (ROOT / "docs" / "api.rst").read_text("utf-8"))
    assert sorted(listed) == sorted(module.__name__ for module in modules)
    assert all(module.__all__ for module in modules)


@each(NOTEBOOKS)
def test_a_notebook_is_stored_small_and_with_clean_outputs(path):
    """`make refresh-tutorials` stores them so."""
    assert path.stat().st_size < 1_000_000
    cells = nbformat.read(path, as_version=4).cells
    code = [cell for cell in cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert not any("execution" in cell.metadata for cell in code)
    for output in (output for cell in code for output in cell.outputs):
        assert output.output_type != "error" and output.get("name") != "stderr"
        shown = output.get("text") or output.get("data", {}).get("text/plain", "")
        assert not re.search(r"(^|[\s'\"])/\w+/|it/s", shown), "a path or a progress bar"
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert not missing_links(prose, path.parent)
