"""The kinds of table that a model may take, behind the few operations that a search needs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.core.spreadsheet import import_pandas

# What pandas calls values that may share a column.
_KINDS = {"integer": "floating", "mixed-integer-float": "floating", "datetime64": "datetime"}


class Table(ABC):
    """Wraps the user's own object, ``native``. Every operation keeps its type and its dtypes."""

    named = True  # whether the columns have names of their own

    def __init__(self, native: Any) -> None:
        self.native = native

    def __len__(self) -> int:
        return len(self.native)

    @property
    def names(self) -> list[str]:
        return [str(name) for name in self.native.columns]

    @property
    def index(self) -> tuple[list[Any], list[Any]]:
        """Each row's label, and the names of the label's levels."""
        return list(range(len(self))), ["example"]

    @abstractmethod
    def take(self, rows: Any, columns: Sequence[int]) -> "Table":
        """Some rows and some columns, both by position."""

    @abstractmethod
    def values(self, column: int) -> list[Any]:
        """A column as Python objects."""

    @abstractmethod
    def stack(self, rows: "Table") -> "Table":
        """This background, and below it ``rows``, which have the same columns."""

    @abstractmethod
    def mix(self, sources: np.ndarray) -> Any:
        """A native table whose cell ``(i, j)`` is this one's ``(sources[i, j], j)``."""


class PandasTable(Table):
    @property
    def index(self) -> tuple[list[Any], list[Any]]:
        return self.native.index.tolist(), list(self.native.index.names)

    def take(self, rows: Any, columns: Sequence[int]) -> Table:
        return PandasTable(self.native.iloc[rows, list(columns)])

    def values(self, column: int) -> list[Any]:
        return self.native.iloc[:, column].tolist()

    def stack(self, rows: Table) -> Table:
        pairs = zip(self.native.items(), rows.native.items(), strict=True)
        columns = [_stack_series(top, bottom) for (_, top), (_, bottom) in pairs]
        return PandasTable(_frame(columns, rows.native.columns))

    def mix(self, sources: np.ndarray) -> Any:
        pd, pairs = import_pandas(), zip(self.native.items(), sources.T, strict=True)
        # Naming the dtype keeps pandas from reading objects as strings or dates.
        columns = [
            pd.Series(one.array.take(at), dtype=one.dtype, copy=False) for (_, one), at in pairs
        ]
        return _frame(columns, self.native.columns)


def _frame(columns: list[Any], names: Any) -> Any:
    frame = import_pandas().DataFrame(dict(enumerate(columns)), copy=False)
    frame.columns = names
    return frame


def _stack_series(top: Any, bottom: Any) -> Any:
    pd = import_pandas()
    if top.dtype != bottom.dtype or isinstance(top.dtype, pd.CategoricalDtype):
        dtype = _common_dtype(top, bottom)
        top, bottom = top.astype(dtype), bottom.astype(dtype)
    return pd.concat([top, bottom], ignore_index=True)


def _common_dtype(background: Any, rows: Any) -> Any:
    """A dtype that holds both columns, and changes neither's values."""
    pd, both = import_pandas(), (background, rows)
    categorical = [one for one in both if isinstance(one.dtype, pd.CategoricalDtype)]
    if categorical:
        # The longest list of categories is the likeliest to be the one that the model knows.
        dtype = max((one.dtype for one in categorical), key=lambda own: len(own.categories))
        known = dtype.categories
        for one in both:
            new = pd.Index(one.dropna().unique().tolist()).difference(known, sort=False)
            known = known.append(new) if len(new) else known
        return pd.CategoricalDtype(known, dtype.ordered)
    kinds = {pd.api.types.infer_dtype(one.dropna()) for one in both if one.notna().any()}
    if len({_KINDS.get(kind, kind) for kind in kinds} - {"mixed", "mixed-integer"}) > 1:
        raise _mismatch(rows.name, rows.dtype, background.dtype)
    for one, other in (both, both[::-1]):
        with suppress(TypeError, ValueError):
            cast = other.astype(one.dtype)
            if cast.isna().equals(other.isna()) and (cast.dropna() == other.dropna()).all():
                return one.dtype
    if rows.isna().all():  # such a column has its dtype by chance
        return background.reset_index(drop=True).reindex([-1]).dtype
    return pd.concat([one.iloc[:1] for one in both]).dtype


def _mismatch(name: Any, own: Any, other: Any) -> TypeError:
    return TypeError(
        f"The column {name!r} holds {own} in rows, but {other} in background. Give both the "
        "dtype that the model takes."
    )


class NarwhalsTable(Table):
    """A polars DataFrame, a pyarrow Table, or another frame that narwhals reads."""

    def __init__(self, native: Any) -> None:
        import narwhals as nw

        super().__init__(native)
        self._frame = nw.from_native(native, eager_only=True)

    @property
    def names(self) -> list[str]:
        return self._frame.columns

    def take(self, rows: Any, columns: Sequence[int]) -> Table:
        return NarwhalsTable(self._frame[rows, list(columns)].to_native())

    def values(self, column: int) -> list[Any]:
        return self._frame[:, column].to_list()

    def stack(self, rows: Table) -> Table:
        import narwhals as nw

        assert isinstance(rows, NarwhalsTable)
        top, bottom = self._frame, rows._frame
        for name, own in bottom.schema.items():
            if own == (other := top.schema[name]):
                continue
            dtype: Any = other
            if own.is_numeric() and other.is_numeric():
                dtype = nw.Int64 if own.is_integer() and other.is_integer() else nw.Float64
            elif not bottom[name].is_null().all() and not (
                own == nw.String and other in (nw.Categorical, nw.Enum)
            ):
                raise _mismatch(name, own, other)
            top, bottom = (one.with_columns(one[name].cast(dtype)) for one in (top, bottom))
        return NarwhalsTable(nw.concat([top, bottom]).to_native())

    def mix(self, sources: np.ndarray) -> Any:
        import narwhals as nw

        pairs = zip(self._frame.iter_columns(), sources.T, strict=True)
        columns = {one.name: one[np.ascontiguousarray(at)] for one, at in pairs}
        return nw.from_dict(columns, backend=self._frame.implementation).to_native()


class ArrayTable(Table):
    """A two-dimensional array or tensor."""

    named = False

    @property
    def names(self) -> list[str]:
        return [f"column {column}" for column in range(self.native.shape[1])]

    def take(self, rows: Any, columns: Sequence[int]) -> Table:
        return ArrayTable(self.native[rows][:, list(columns)])

    def values(self, column: int) -> list[Any]:
        return self.native[:, column].tolist()

    def stack(self, rows: Table) -> Table:
        if isinstance(self.native, Tensor):
            return ArrayTable(torch.cat([self.native, rows.native]))
        if (self.native.dtype.kind in "SU") != (rows.native.dtype.kind in "SU"):
            raise _mismatch("column 0", rows.native.dtype, self.native.dtype)
        return ArrayTable(np.concatenate([self.native, rows.native]))

    def mix(self, sources: np.ndarray) -> Any:
        return self.native[sources, np.arange(sources.shape[1])]


def read_table(value: Any, argument: str) -> Table:
    """Wrap ``rows`` or ``background``."""
    table = _wrapped(value, argument)
    if not len(table) or not table.names:
        raise ValueError(f"{argument} is empty: it needs one or more rows and columns.")
    if len(set(names := table.names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"{argument} has two columns named {twice!r}. Rename or drop one.")
    return table


def _wrapped(value: Any, argument: str) -> Table:
    if hasattr(value, "iloc"):  # a Series is one row, as from frame.iloc[i]
        return PandasTable(value.to_frame().T.infer_objects() if value.ndim == 1 else value)
    if isinstance(value, np.ndarray | Tensor):
        if value.ndim not in (1, 2):
            raise ValueError(f"{argument} must have shape (rows, columns), got {(*value.shape,)}.")
        plain = value.detach() if isinstance(value, Tensor) else np.asarray(value)
        return ArrayTable(plain[None] if value.ndim == 1 else plain)
    if hasattr(value, "schema") and not hasattr(value, "collect"):
        return NarwhalsTable(value)
    raise TypeError(
        f"{argument} must be a pandas or polars DataFrame, an array or a tensor, got "
        f"{type(value).__name__}. Collect a lazy frame, and make a sparse matrix dense."
    )


def stacked(background: Table, rows: Table) -> Table:
    """Both as one table of the kind of ``rows``."""
    if isinstance(rows.native, np.ndarray):
        background = ArrayTable(np.asarray(background.native))
    if (own := _library(rows)) != (other := _library(background)):
        raise TypeError(
            f"rows is from {own}, and background from {other}. Pass both as the model takes them."
        )
    return background.stack(rows)


def _library(table: Table) -> str:
    """Where a table is from. A subclass of a DataFrame or a tensor is from there too."""
    if isinstance(table, PandasTable):
        return "pandas"
    if isinstance(table, ArrayTable):
        return "torch" if isinstance(table.native, Tensor) else "numpy"
    return type(table.native).__module__.partition(".")[0]


def as_tensor(table: Table, like: Tensor) -> Table:
    """The table for a PyTorch model, whose parameters or inputs are ``like`` this."""
    if isinstance(table.native, Tensor):
        return ArrayTable(table.native.to(like))
    columns = []
    for column, name in enumerate(table.names):
        values = [math.nan if is_missing(one) else one for one in table.values(column)]
        if others := [one for one in values if not isinstance(one, Real | np.bool_)]:
            raise TypeError(
                f"The model takes a tensor, but the column {name!r} holds {others[0]!r:.40}. Pass "
                "the table with a function that encodes it and calls the model."
            )
        columns.append(values)
    return ArrayTable(torch.tensor(columns, dtype=torch.float64).T.contiguous().to(like))


def is_missing(value: Any) -> bool:
    """None, NaN, or pandas' NA or NaT."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")
