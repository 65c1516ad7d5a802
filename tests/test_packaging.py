"""What an installation needs and states. `make release-check` tries real ones."""

import subprocess
import sys
from pathlib import Path

import yaml

import captum_suffnec

ROOT = Path(__file__).parents[1]
EXTRAS = {"diffusers", "mlxtend", "pandas", "quantus", "skimage", "sklearn", "transformers"}
EXTRAS |= {"narwhals", "sentencex", "torch_geometric"}
NEW_MODULES = """
import sys
import captum.attr
before = set(sys.modules)
import captum_suffnec
print(*set(sys.modules) - before)
"""


def test_importing_pulls_in_no_extra_and_no_pyplot():
    command = [sys.executable, "-c", NEW_MODULES]
    added = set(subprocess.check_output(command, cwd=ROOT, text=True).split())
    assert "captum_suffnec.text" in added
    assert not added & {*EXTRAS, "matplotlib.pyplot"}


def test_the_citation_file_names_this_version():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))
    assert citation["version"] == captum_suffnec.__version__
