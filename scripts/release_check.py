"""Install as a stranger would, from a wheel and from a git URL, and run the README's example.

The wheel holds the working tree, and the git URL the last commit.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WITHOUT_EXTRAS = """
import sys
import torch
import captum_suffnec as library

assert library.__file__.startswith(sys.prefix), f"Imported from {library.__file__}."
x = torch.ones(2, 4)
comparison = library.metrics.compare(lambda rows: rows.sum(1), x, {"input": x})
comparison.to_html("report.html")
features = {
    "pandas": comparison.to_pandas,
    "captum_suffnec[inpainting]": lambda: library.references.Inpainting("."),
}
for package, feature in features.items():
    try:
        feature()
    except ImportError as error:
        assert package in str(error) and "pip install" in str(error), error
        print(error)
    else:
        sys.exit(f"{package} came with the required dependencies.")
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, cwd=cwd, env=environment, check=True)


def build_wheel(folder):
    """Build through a source distribution, which checks that too."""
    run(sys.executable, "-m", "build", "--quiet", "--outdir", folder, ROOT, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    package = ROOT / "captum_suffnec"
    files = [*package.rglob("*.py"), package / "py.typed"]
    wanted = {file.relative_to(ROOT).as_posix() for file in files}
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    if held != wanted:
        sys.exit(f"The wheel lacks {sorted(wanted - held)} and adds {sorted(held - wanted)}.")
    print(f"{wheel.name}: {len(held)} files, {wheel.stat().st_size / 1000:.0f} kB", flush=True)
    return wheel


def try_install(source, torch):
    print(f"Installing {source}", flush=True)
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    with tempfile.TemporaryDirectory() as folder:
        venv.create(Path(folder, "venv"), with_pip=True)
        python = Path(folder, "venv", "bin", "python")
        pip = (python, "-m", "pip", "--disable-pip-version-check", "install", "-q", "--no-compile")
        for requirement in (torch, source):
            run(*pip, requirement, cwd=folder)
        for program in (example, WITHOUT_EXTRAS):
            run(python, "-c", program, cwd=folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default="torch", help="the requirement to install first")
    torch = parser.parse_args().torch
    with tempfile.TemporaryDirectory() as folder:
        for source in (build_wheel(Path(folder)), f"git+{ROOT.as_uri()}"):
            try_install(source, torch)
    print("Both installations work.")


if __name__ == "__main__":
    main()
