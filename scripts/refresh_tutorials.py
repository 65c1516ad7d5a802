"""Execute notebooks and store their outputs, without what differs from machine to machine."""

import argparse
import sys
from pathlib import Path

import nbclient
import nbformat


def refresh(path):
    notebook = nbformat.read(path, as_version=4)
    # `jupyter execute --inplace` has no switch for the time stamps.
    nbclient.execute(notebook, cwd=path.parent, record_timing=False, coalesce_streams=True)
    for cell in notebook.cells:
        cell.metadata.pop("execution", None)
        if "outputs" in cell:  # a progress bar leaves an empty place behind
            cell.outputs = [one for one in cell.outputs if one.get("data", True)]
        # Warnings and download bars belong on the terminal.
        for output in [one for one in cell.get("outputs", []) if one.get("name") == "stderr"]:
            print(output.text, file=sys.stderr)
            cell.outputs.remove(output)
    notebook.metadata.pop("widgets", None)
    nbformat.write(notebook, path)
    print(f"{path}: {path.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    for path in parser.parse_args().notebooks:
        refresh(path)
