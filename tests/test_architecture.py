"""The layers that docs/architecture.md describes."""

import re
from pathlib import Path

import captum_suffnec

LAYERS = [
    {"validation", "modes", "progress"},
    {"references"},
    {"core"},
    {"solvers"},
    {"interface"},
    {"visualization", "runs"},
    {"fans", "amortized"},
    {"attr"},
    {"frontends", "metrics", "surveys"},
    {"text", "image", "tabular", "graph"},
    {"__init__"},
]


def test_imports_point_one_way():
    root = Path(captum_suffnec.__file__).parent
    height = {name: level for level, names in enumerate(LAYERS) for name in names}
    for file in root.rglob("*.py"):
        own = file.relative_to(root).parts[0].removesuffix(".py")
        imported = set(re.findall(r"from captum_suffnec\.(\w+)", file.read_text())) - {own}
        assert all(height[name] < height[own] for name in imported), file
