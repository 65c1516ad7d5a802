"""Install as a stranger would, from a wheel and from a git URL, and run the README's example.

The wheel holds the working tree, and the git URL the last commit.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PIP = ("-m", "pip", "--disable-pip-version-check")
INSTALL = (*PIP, "install", "-q", "--no-compile")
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


def new_environment(path, requirement):
    venv.create(path, with_pip=True)
    python = path / "bin" / "python"
    run(python, *INSTALL, requirement, cwd=path)
    return python


def copy_tree(path):
    """A build writes beside its sources, where other jobs may be at work."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, path / name)
    return path


def build_wheel(folder):
    """Build through a source distribution, which checks that too."""
    python = new_environment(folder / "builder", "build")
    run(
        python, "-m", "build", "--quiet", "--outdir", folder, copy_tree(folder / "tree"), cwd=folder
    )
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


def try_installs(sources, torch, folder):
    """The second source replaces the first, in an environment that has only what that required."""
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    python = new_environment(folder / "user", torch)
    for source in sources:
        print(f"Installing {source}", flush=True)
        run(python, *INSTALL, source, cwd=folder)
        run(python, "-c", example + WITHOUT_EXTRAS, cwd=folder)
        run(python, *PIP, "uninstall", "-q", "--yes", "captum_suffnec", cwd=folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default="torch", help="the requirement to install first")
    torch = parser.parse_args().torch
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try_installs([build_wheel(folder), f"git+{ROOT.as_uri()}"], torch, folder)
    print("Both installations work.")


if __name__ == "__main__":
    main()
