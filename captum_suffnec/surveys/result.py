"""What ``survey`` returns."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.model.labels import class_index
from captum_suffnec.core.per_example import read_positions
from captum_suffnec.core.spreadsheet import import_pandas
from captum_suffnec.core.storage import atomically
from captum_suffnec.runs.folder import RunFolder
from captum_suffnec.surveys.entries import NO_CLASS, Part
from captum_suffnec.surveys.presenting import Presenter
from captum_suffnec.surveys.regions import shares_in
from captum_suffnec.surveys.store import Parts, Stored
from captum_suffnec.surveys.summary import (
    Overview,
    commonest,
    count_features,
    named_sets,
    tally_places,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KIND = "survey"


class Survey:
    """The explanations of a data set, and what they add up to. It prints as a table by class.

    ``result[i]`` is the :class:`Explanation` of example ``i``, as ``explain`` gave it, on the CPU.
    A slice, a list or a bool mask joins several. They are read from disk when needed. Only the
    ``attributions`` of inputs with over 12,288 values are rounded, and never across 0.5.

    Args:
        parts: The stored batches, from :func:`survey` or :meth:`load`.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts, self._examples = parts, parts.examples

    @classmethod
    def load(cls, output_dir: str | PathLike[str]) -> "Survey":
        """Open a survey's folder, without the model or the data.

        Args:
            output_dir: The folder that ``survey`` was given. It must stay while this is in use.

        Returns:
            The survey of the batches that are finished, with their examples' numbers in the data.

        Raises:
            FileNotFoundError: The folder has no manifest.
            ValueError: It holds no batch yet, or a damaged, foreign or newer file.

        Warns:
            UserWarning: The run is not finished.
        """
        folder = RunFolder(Path(output_dir).absolute(), KIND)
        store = Stored(folder)
        for index in folder.contents()[1]:
            store.add(folder.read(index))
        return cls(Parts(store))

    def to_pandas(self) -> Any:
        """List the examples.

        Returns:
            A DataFrame indexed by the example's number in the data: the columns of
            ``Explanation.to_pandas``, the ``target`` class, and the ``leverage`` and ``rank`` of
            :meth:`standouts`.

        Raises:
            ImportError: pandas is not installed.
        """
        pd, overview = import_pandas(), self._overview
        frame = pd.concat([pd.DataFrame(_columns(part)) for part in self._parts])
        frame.index = pd.Index(self._examples, name="example")
        if (overview.classes != NO_CLASS).any():
            frame = frame.drop(columns="target", errors="ignore")
            frame.insert(0, "target", overview.classes)
        return frame.assign(leverage=overview.leverage, rank=np.argsort(overview.standing))

    def frequency(self, target: int | str | None = None) -> TensorOrTuple:
        """Say how often each position or column is chosen.

        Args:
            target: Count only the examples that were explained for this class index or name.

        Returns:
            The share of the examples whose set holds it, shaped like one input. Where shapes
            differ it has the largest, and each position counts the examples that reach it.

        Raises:
            ValueError: No example has this target.
        """
        classes = None if target is None else [self._class(target)]
        (tally,) = tally_places(self._parts, classes).values()
        as_tuple = isinstance(next(iter(self._parts)).numbers.mask, tuple)
        return tally.shares if as_tuple else tally.shares[0]

    def features(self, target: int | str | None = None) -> Counter[str]:
        """Count how many sets hold each column, word or named feature. Words are in lower case.

        Args:
            target: As for :meth:`frequency`.

        Returns:
            The counts, highest first. ``most_common(10)`` gives the first ten.

        Raises:
            ValueError: The features have no names, or no example has this target.
        """
        return count_features(self.sets(target))

    def sets(self, target: int | str | None = None) -> Counter[tuple[str, ...]]:
        """Count how often each whole set is found.

        Args:
            target: As for :meth:`frequency`.

        Returns:
            The count of each sorted tuple of names, highest first.

        Raises:
            ValueError: The features have no names, or no example has this target.
        """
        wanted = None if target is None else self._class(target)
        found = named_sets(self._parts)
        return commonest(Counter(names for index, names in found if wanted in (None, index)))

    def share_in(self, region: Any) -> Tensor:
        """Measure how much of each set lies in a region, such as an object or a suspected mark.

        Args:
            region: A bool mask that broadcasts to one input; or a tensor, list or ``Dataset`` of
                one for each example; or a list of feature names or words. For a tuple of inputs,
                a tuple of masks.

        Returns:
            One share for each example, from 0 to 1. NaN where the set is empty.

        Raises:
            ValueError: ``region`` does not fit the inputs, or is not one mask for each example.
        """
        n_examples = int(self._examples[-1]) + 1
        return torch.cat([shares_in(part, region, n_examples) for part in self._parts])

    def standouts(self, n: int = 10) -> list[int]:
        """Find the examples where the fewest features carry the most, as a shortcut does.

        A set's leverage is how far it moves the prediction, times ``1 - log2(fraction)``.

        Args:
            n: How many.

        Returns:
            The examples' numbers by falling leverage, among those whose sets meet their goal and
            fail no check.
        """
        return self._examples[self._overview.sound[:n]].tolist()

    def plot(self) -> "Figure":
        """Plot what each class's sets hold, and how large they are.

        Returns:
            A map or a bar chart for each class, above the sets' sizes. Of over 12 classes, it
            shows those of the highest median leverage.
        """
        return self._presenter.figure()

    def to_html(self, path: str | PathLike[str], region: Any = None) -> None:
        """Write the summary and a gallery as one self-contained page. It shows some of the inputs.

        Args:
            path: The file, which is replaced if it exists.
            region: As for :meth:`share_in`, to add each class's mean share in it.
        """
        page = self._presenter.page(None if region is None else self.share_in(region).numpy())
        with atomically(Path(path)) as file:
            file.write(page.encode(errors="replace"))

    @cached_property
    def _overview(self) -> Overview:
        return Overview.of(self._parts)

    @property
    def _presenter(self) -> Presenter:
        return Presenter(self._parts, self._overview)

    def _class(self, target: Any) -> int:
        target = target.item() if hasattr(target, "item") else target
        index = class_index(target, self._overview.class_names, "target")
        present = sorted(set(self._overview.ranked_classes) - {NO_CLASS})
        if index not in present:
            raise ValueError(f"No example has the target {target!r}. There are {present!s:.200}.")
        return index

    def _explanation(self, example: int) -> Explanation:
        part = self._parts.holding(example)
        if example not in part.examples:
            raise IndexError(f"Example {example} is in a batch that is not finished.")
        return part.explanation[example - part.start]

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, key: Any) -> Explanation:
        examples = read_positions(key, int(self._examples[-1]) + 1)
        if not examples:
            return self._explanation(int(self._examples[0]))[:0]
        return Explanation.concat(map(self._explanation, examples))

    def __iter__(self) -> Iterator[Explanation]:
        return (one for part in self._parts for one in part.explanation)

    def __repr__(self) -> str:
        return self._presenter.text()

    def _repr_html_(self) -> str:
        return self._presenter.html()


def _columns(part: Part) -> dict[str, Any]:
    columns = part.numbers._columns()
    return {"features": part.names} | columns if "tokens" in part.entry else columns
