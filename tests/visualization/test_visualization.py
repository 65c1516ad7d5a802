"""Plots show what the model saw."""

import io

import matplotlib
import numpy as np
import pytest
import torch
from entries import AMORTIZED, AUTOMATIC, each, planted, table
from toys import needs_both, randn

from captum_suffnec import SufficientMask, visualization

matplotlib.use("agg")


def corner(x):
    return x[:, :, :4, :4].mean((1, 2, 3))


def test_the_image_plot_shows_the_kept_and_removed_inputs():
    x = randn(2, 3, 12, 12).sigmoid()
    result = SufficientMask(corner).explain(x, baselines=0.25, size=16)
    _, kept, removed = visualization.plot_image(result, x, 1).axes
    for axis, mask in ((kept, result.mask), (removed, ~result.mask)):
        rows = x.where(mask, 0.25)
        np.testing.assert_allclose(axis.images[0].get_array(), rows[1].permute(1, 2, 0))
        assert f"prediction {corner(rows)[1]:.3g}" in axis.get_title()


def test_normalisation_is_undone_and_rows_are_named():
    photo = randn(1, 1, 12, 12).sigmoid()
    x = (photo - 0.5) / 0.1
    result = SufficientMask(corner).explain(x, size=16)
    figure = visualization.plot_image({"a": result, r"$\bad$": result}, x, mean=0.5, std=0.1)
    figure.savefig(io.BytesIO())
    shown = figure.axes[4].images[0].get_array()[..., 0]
    np.testing.assert_allclose(shown, photo.where(result.mask, 0.5)[0, 0], atol=1e-6)


def test_the_table_plot_lists_the_set_first_and_keeps_names_as_text():
    x, names = torch.ones(1, 4), ["a", r"$\bad$", "c", "<script>"]
    result = SufficientMask(needs_both).explain(x, feature_names=names)
    figure = visualization.plot_table(result, x)
    figure.savefig(io.BytesIO())
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert set(labels[:2]) == {r"$\bad$ = 1", "<script> = 1"}
    assert [bar.get_height() for bar in figure.axes[1].patches] == [1, 1, 0, 0]


@each([*AUTOMATIC, AMORTIZED])
def test_each_result_keeps_names_as_text(entry):
    names = ["=1+1", r"$\bad$", "c", "<script>", "e", "f"]
    method, options = entry.prepare(planted, table())
    result = method.explain(table(), feature_names=names, **options)
    figure = visualization.plot_table(result, table())
    figure.savefig(io.BytesIO(), format="raw", dpi=10)  # typesetting the formula would raise
    labels = {label.get_text() for label in figure.axes[0].get_yticklabels()}
    assert labels == {f"{name} = 2" for name in names}
    assert "<script>" in str(result) and r"$\bad$" in str(result)


@pytest.mark.parametrize("plot", [visualization.plot_image, visualization.plot_table])
def test_plots_refuse_other_inputs(plot):
    x = torch.ones(1, 4)
    result = SufficientMask(needs_both).explain(x)
    with pytest.raises(ValueError, match="inputs must"):
        plot(result, torch.ones(2, 4))
    with pytest.raises(ValueError, match="index must"):
        plot(result, x, 3)


def test_a_tables_groups_are_shown_once_and_by_name():
    x, groups = torch.tensor([[1.0, 8, 2, 9]]), torch.tensor([7, 3, 7, 3])
    result = SufficientMask(lambda rows: rows.sum(1)).explain(
        x, feature_mask=groups, feature_names=["large", "small"], size=1
    )

    def labels(**options):
        figure = visualization.plot_table(result, x, **options)
        return [label.get_text() for label in figure.axes[0].get_yticklabels()]

    assert labels() == ["large = 8, 9", "column 0 = 1", "column 2 = 2"]
    assert labels(feature_mask=groups) == ["large = 8, 9", "small = 1, 2"]
