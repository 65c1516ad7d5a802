"""Named columns as a DataFrame, or as a CSV file in which text stays text."""

import csv
import io
from collections.abc import Mapping, Sequence
from numbers import Real
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from captum_suffnec.core.storage import atomically

_FORMULA_STARTS = ("=", "+", "-", "@")
_SEPARATOR = "; "


def import_pandas() -> ModuleType:
    try:
        import pandas as pd
    except ImportError as error:
        raise ImportError("to_pandas needs pandas: pip install pandas.") from error
    return pd


def write_csv(path: str | PathLike[str], columns: Sequence[tuple[Any, Any]]) -> None:
    """Write ``(heading, values)`` pairs atomically, with the mark that tells Excel it is UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_cell(heading) for heading, _ in columns)
    writer.writerows(zip(*(map(_cell, values) for _, values in columns), strict=True))
    with atomically(Path(path)) as file:
        file.write(text.getvalue().encode("utf-8-sig"))


def _cell(value: Any) -> str:
    text = _text(value)
    formula = not isinstance(value, Real) and text.lstrip().startswith(_FORMULA_STARTS)
    return "'" + text if formula else text


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return _SEPARATOR.join(
            f"{name}={'missing' if one is None else _text(one)}" for name, one in value.items()
        )
    if isinstance(value, list | tuple):
        return _SEPARATOR.join(map(_text, value))
    if (
        isinstance(value, float)
        and 0 < value % 1 < 1
        and float(short := np.float32(value)) == value
    ):
        return str(short)  # 0.1 in single precision is not 0.10000000149011612
    return "" if value is None or (isinstance(value, Real) and value != value) else str(value)
