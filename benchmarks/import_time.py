"""What importing captum_suffnec adds to importing Captum, in fresh interpreters."""

import os
import statistics
import subprocess
import sys

from common import print_table

REPEATS = 7
PROBE = """
import gc
from time import perf_counter
import captum.attr
{setup}
start = perf_counter()
import captum_suffnec
print(perf_counter() - start)
"""
# A full garbage collection over torch's objects may fall due during any import.
SETUPS = {"as it is": "", "garbage collector off": "gc.disable()"}


def added_seconds(setup):
    return float(subprocess.check_output([sys.executable, "-c", PROBE.format(setup=setup)]))


def main():
    # A first run fills the disk cache and compiles the bytecode, as an installation does.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    added_seconds("")
    rows = []
    for name, setup in SETUPS.items():
        runs = [added_seconds(setup) for _ in range(REPEATS)]
        rows.append({"import": name, "median s": statistics.median(runs), "slowest s": max(runs)})
    print_table(f"Time added to importing captum.attr, {REPEATS} runs", rows)


if __name__ == "__main__":
    main()
