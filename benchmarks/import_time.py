"""What importing captum_suffnec adds to importing Captum, in fresh interpreters."""

import statistics
import subprocess
import sys

from common import print_table

REPEATS = 7
PROBE = """
from time import perf_counter
start = perf_counter()
import captum.attr
middle = perf_counter()
import captum_suffnec
print(middle - start, perf_counter() - middle)
"""


def main():
    # The first run compiles the bytecode and fills the disk cache.
    _, *runs = (subprocess.check_output([sys.executable, "-c", PROBE]) for _ in range(REPEATS + 1))
    columns = zip(*(map(float, run.split()) for run in runs), strict=True)
    rows = [
        {"import": name, "median s": statistics.median(seconds), "slowest s": max(seconds)}
        for name, seconds in zip(("captum.attr", "then captum_suffnec"), columns, strict=True)
    ]
    print_table(f"Import time, {REPEATS} runs", rows)


if __name__ == "__main__":
    main()
