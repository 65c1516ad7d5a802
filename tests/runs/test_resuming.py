"""A resumed run equals a fresh one, or is refused."""

import json
import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import lone_run
import numpy as np
import pytest
import torch
from captum.attr import GradientShap, IntegratedGradients
from launching import needs_linux, torchrun
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset
from toys import Recorder, mlp, randn

from captum_suffnec import AmortizedMask, metrics

FIXTURES = Path(__file__).parents[1] / "fixtures"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def assert_same(got, want):
    assert got.values.keys() == want.values.keys() and got.errors == want.errors
    for name, values in want.values.items():
        np.testing.assert_allclose(got.values[name], values, atol=1e-6)


def run(folder, **changes):
    """A run whose settings sit in an object, where no digest finds them."""
    settings = {"steps": 2, "noise": 0.1, "heat": 1.0, "fill": 0.0, "power": 1, "unused": 0}
    given, network, x = SimpleNamespace(**settings | changes), mlp(6), 2 * randn(12, 6)

    def model(z):
        return network(z) / given.heat

    methods = {
        "ig": lambda z, target: IntegratedGradients(network).attribute(
            z, given.fill, target, n_steps=given.steps
        ),
        "shap": lambda z, target: GradientShap(network).attribute(
            z, 0 * z, stdevs=given.noise, target=target
        ),
    }
    options = {"distance": lambda a, b: (a - b).abs() ** given.power, "batch_size": 3}
    return metrics.compare(model, x, methods, size=np.int64(2), output_dir=folder, **options)


CHANGES = [{}, {"unused": 1}, {"steps": 50}, {"noise": 0.2}, {"heat": 1.002}, {"fill": 0.1}]
CHANGES += [{"power": 2}]


@pytest.mark.parametrize("seed", range(14))
def test_whatever_is_lost_or_changed_a_run_resumes_exactly_or_not_at_all(tmp_path, seed):
    change, chance = CHANGES[seed % len(CHANGES)], random.Random(seed)
    run(tmp_path)
    for file in chance.sample(sorted(tmp_path.iterdir()), chance.randint(0, 3)):
        file.unlink()
    before = contents(tmp_path)
    if change.keys() <= {"unused"}:
        assert_same(run(tmp_path, **change), run(None, **change))
        assert_same(metrics.Comparison.load(tmp_path), run(None))
        return
    with pytest.raises(ValueError, match="holds a run with other"):
        run(tmp_path, **change)
    assert contents(tmp_path) == before


def stored_run(folder, sign=1):
    x = torch.tensor([[1.0, 2, 3], [5.5, 6.5, 7.5], [10, 11, 12]])
    return metrics.compare(
        lambda z: z.sum(1), x, {"inputs": sign * x}, size=1, batch_size=2, output_dir=folder
    )


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_resumes_only_where_it_equals_a_fresh_run(tmp_path, version):
    folder = Path(shutil.copytree(FIXTURES / f"run-{version}", tmp_path / "run"))
    (folder / "batch-000001.json").unlink()
    before = contents(folder)
    with pytest.raises(ValueError, match="holds a run with other"):
        stored_run(folder, sign=-1)
    assert contents(folder) == before
    assert_same(stored_run(folder), stored_run(None))
    assert contents(folder)["batch-000000.json"] == before["batch-000000.json"]


def test_a_second_run_is_kept_out_while_the_first_lasts(tmp_path):
    x, refusals = randn(4, 3), []

    def starts_another(rows):
        with pytest.raises(ValueError, match="in use") as caught:
            metrics.compare(mlp(3), x, {"a": -x}, output_dir=tmp_path)
        refusals.append(caught.value)
        return rows

    first = metrics.compare(mlp(3), x, {"a": starts_another}, output_dir=tmp_path)
    assert len(refusals) == 1 and not first.errors["a"]
    assert sorted(contents(tmp_path)) == ["batch-000000.json", "manifest.json"]


def test_a_passing_failure_is_tried_again_and_the_rest_is_kept(tmp_path):
    x, state = randn(6, 4), SimpleNamespace(short=True, calls=0)

    def hungry(rows):
        if state.short and (rows == x[3]).all(1).any():
            raise MemoryError
        return rows + torch.rand_like(rows)

    def sound(rows):
        state.calls += 1
        return rows

    def call(folder):
        return metrics.compare(mlp(4), x, [hungry, sound], batch_size=2, output_dir=folder)

    with pytest.warns(UserWarning, match="MemoryError"):
        call(tmp_path)
    state.short, state.calls = False, 0
    resumed = call(tmp_path)
    assert state.calls == 1
    assert_same(resumed, call(None))
    assert_same(metrics.Comparison.load(tmp_path), resumed)


@pytest.mark.parametrize("name", ["manifest.json", "batch-000002.json"])
def test_deleting_a_damaged_file_is_the_cure(tmp_path, name):
    first = run(tmp_path)
    (tmp_path / name).write_bytes(b"\xff{")
    with pytest.raises(ValueError, match=f"{name} is damaged. Delete it"):
        run(tmp_path)
    (tmp_path / name).unlink()
    assert_same(run(tmp_path), first)


@pytest.mark.parametrize("content", [[], {"name": "app"}, {"format": "x"}, {"format": 1}])
def test_a_foreign_manifest_is_named_and_kept(tmp_path, content):
    (tmp_path / "manifest.json").write_text(json.dumps(content))
    before = contents(tmp_path)
    for call in (run, metrics.Comparison.load):
        with pytest.raises(ValueError, match="not written by compare"):
            call(tmp_path)
    assert contents(tmp_path) == before


def test_stray_copies_of_a_batch_are_never_counted(tmp_path):
    first = run(tmp_path)
    shutil.copy(tmp_path / "batch-000001.json", tmp_path / "batch-000001 (1).json")
    assert_same(run(tmp_path), first)
    shutil.copy(tmp_path / "batch-000001.json", tmp_path / "batch-000002.json")
    with pytest.raises(ValueError, match="damaged"):
        metrics.Comparison.load(tmp_path)


def test_a_folder_that_lacks_a_quantity_opens_and_is_not_continued(tmp_path):
    def drop(file):
        record = json.loads(file.read_text())
        for entry in record["methods"].values():
            del entry["values"]["necessity_gap"]
        file.write_text(json.dumps(record))

    stored_run(tmp_path)
    drop(tmp_path / "batch-000000.json")
    gaps = metrics.Comparison.load(tmp_path).values["necessity_gap"][0]
    np.testing.assert_array_equal(gaps, [np.nan, np.nan, 21])
    drop(tmp_path / "batch-000001.json")
    loaded = metrics.Comparison.load(tmp_path)
    assert "necessity gap" not in str(loaded) and "necessity_gap" not in loaded.to_pandas()
    with pytest.raises(ValueError, match="other results"):
        stored_run(tmp_path)


class Stream(IterableDataset):
    def __init__(self, stop=None):
        self.stop = stop

    def __iter__(self):
        for i, row in enumerate(randn(6, 3)):
            if i == self.stop:
                raise KeyboardInterrupt
            yield row


@pytest.mark.filterwarnings("error")
def test_an_unfinished_stream_says_so(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        metrics.compare(mlp(3), Stream(stop=5), {}, batch_size=2, output_dir=tmp_path)
    with pytest.warns(UserWarning, match="Only 2 of the batches"):
        metrics.Comparison.load(tmp_path)
    metrics.compare(mlp(3), Stream(), {}, batch_size=2, output_dir=tmp_path)
    assert len(metrics.Comparison.load(tmp_path).examples) == 6


class Augmented(Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, i):
        return self.rows[i] + torch.rand(self.rows.shape[1])


def test_random_augmentation_resumes_alike(tmp_path):
    def call():
        return metrics.compare(
            mlp(3), DataLoader(Augmented(randn(6, 3)), 2), {}, output_dir=tmp_path
        )

    first = call()
    (tmp_path / "batch-000001.json").unlink()
    assert_same(call(), first)


class Bent(nn.Module):
    """A network with a setting that neither its weights nor its repr show."""

    def __init__(self, sign):
        super().__init__()
        self.weight, self.sign = nn.Parameter(torch.ones(5)), sign

    def forward(self, x, condition):
        return self.sign * self.weight * x


def fit(file, model=None, data=None, network=None, **options):
    explainer = AmortizedMask(model or mlp(5), network=network)
    data = randn(200, 5) if data is None else data
    return explainer.fit(
        data, steps=2, batch_size=100, checkpoint=file, show_progress=False, **options
    )


def with_relu():
    model = mlp(5)
    model[1] = nn.ReLU()
    return model


def with_one_other_row():
    rows = randn(400, 5)
    rows[7] += 1  # trained on, and not in the sample that sets the scale
    return DataLoader(rows)


@pytest.mark.parametrize(
    ("first", "second", "part"),
    [
        ({}, {"model": with_relu()}, "model outputs"),
        ({"validation": randn(9, 5)}, {"validation": randn(9, 5, seed=1)}, "validation data"),
        ({"data": DataLoader(randn(400, 5))}, {"data": with_one_other_row()}, "loaded data"),
        ({"network": Bent(1)}, {"network": Bent(-1)}, "results"),
    ],
)
def test_a_fit_that_would_end_elsewhere_is_refused(tmp_path, first, second, part):
    fit(tmp_path / "fit.npz", **first)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"other {part}"):
        fit(tmp_path / "fit.npz", **second)
    assert contents(tmp_path) == before
    assert "network" not in second or (second["network"].weight == 1).all()


class Stopping(Recorder):
    def forward(self, x):
        if self.file.exists() and self.armed:
            raise KeyboardInterrupt
        return super().forward(x)


@needs_linux
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fit_resumes_alike_when_loader_processes_augment(tmp_path):
    def call(name, armed=False):
        model, loader = Stopping(mlp(5)), DataLoader(Augmented(randn(30, 5)), num_workers=1)
        model.file, model.armed = tmp_path / name, armed
        return fit(model.file, model, loader, Bent(1)).network.weight

    with pytest.raises(KeyboardInterrupt):
        call("broken.npz", armed=True)
    assert torch.equal(call("broken.npz"), call("whole.npz"))


@needs_linux
def test_processes_that_differ_are_refused_and_one_may_work_alone(tmp_path):
    code, passed = torchrun(lone_run, 2, "", tmp_path / "logs")
    assert (code, passed) == (0, [[1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6]])
