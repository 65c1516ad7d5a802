"""Comparing methods: values, failures and every way out."""

import csv
import inspect
import io

import matplotlib
import numpy as np
import pytest
import torch
from captum import attr
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from toys import convnet, mlp, plain_gaps, randn, seeded

from captum_suffnec import FANSAttribution, SufficientMask, UnifiedMask, metrics, quantus_explain

matplotlib.use("agg")


def identity(inputs):
    return inputs


class SmallNetwork(nn.Module):
    """LRP has no rule for nn.Flatten."""

    def __init__(self):
        super().__init__()
        self.conv, self.relu, self.head = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Linear(64, 3)

    def forward(self, x):
        return self.head(self.relu(self.conv(x)).flatten(1))


@pytest.mark.filterwarnings("ignore")
def test_every_captum_method_is_scored():
    model = seeded(SmallNetwork)
    x, groups = randn(3, 3, 6, 6), torch.arange(36).view(1, 1, 6, 6) // 9
    keywords = {
        "DeepLiftShap": {"baselines": randn(2, 3, 6, 6)},
        "GradientShap": {"baselines": randn(2, 3, 6, 6)},
        "Occlusion": {"sliding_window_shapes": (3, 2, 2)},
        "ShapleyValues": {"feature_mask": groups},
        "ShapleyValueSampling": {"feature_mask": groups},
    }
    abstract = ("Attribution", "GradientAttribution", "PerturbationAttribution", "LimeBase")
    wrappers = ("NoiseTunnel", "DataLoaderAttribution", "GuidedGradCam", "InternalInfluence")
    methods = {
        name: (cls(model), keywords.get(name, {}))
        for name, cls in inspect.getmembers(attr, inspect.isclass)
        if issubclass(cls, attr.Attribution)
        and name not in abstract + wrappers
        and not name.startswith(("Layer", "Neuron"))
        and "LLM" not in name
    }
    assert len(methods) >= 16
    methods |= {
        "NoiseTunnel": (attr.NoiseTunnel(attr.Saliency(model)), {"nt_samples": 2}),
        "GuidedGradCam": attr.GuidedGradCam(model, model.conv),
        "LayerGradCam": attr.LayerGradCam(model, model.conv),
        "LayerIntegratedGradients": attr.LayerIntegratedGradients(model, model.conv),
    }
    result = metrics.compare(model, x, methods, target=1)
    assert not any(result.errors.values())
    assert np.isfinite(result.values["unified_gap"]).all()
    coarse = methods["LayerGradCam"].attribute(x, target=1)
    upsampled = attr.LayerAttribution.interpolate(coarse, (6, 6), "bilinear")
    got = result.values["necessity_gap"][result.methods.index("LayerGradCam")]
    np.testing.assert_allclose(got, metrics.necessity_gap(model, x, upsampled, target=1), atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_gradient_methods_do_not_warn_about_inputs_that_the_user_never_sees():
    model, x = mlp(4), randn(4, 4)
    methods = [attr.Saliency(model), attr.NoiseTunnel(attr.InputXGradient(model))]
    assert not any(metrics.compare(model, x, methods, batch_size=2).errors.values())
    assert not x.requires_grad


def test_layer_attributions_on_token_ids():
    embedding, ids = seeded(lambda: nn.Embedding(9, 4)), torch.tensor([[1, 2, 3, 4], [5, 6, 7, 8]])
    model = nn.Sequential(embedding, nn.Flatten(), mlp(16))
    method = attr.LayerIntegratedGradients(model, embedding)
    result = metrics.compare(model, ids, [method], target=0, baselines=0, size=2)
    want = metrics.unified_gap(model, ids, method.attribute(ids, target=0).sum(2), target=0, size=2)
    np.testing.assert_allclose(result.values["unified_gap"][0], want, atol=1e-5)


def test_values_equal_plain_passes_however_the_data_comes():
    model, x, y = mlp(10), randn(7, 10), torch.tensor([0, 1, 2, 0, 1, 2, 0])
    ig = attr.IntegratedGradients(model)
    scores = ig.attribute(x, target=y).detach()
    methods = {"object": ig, "callable": lambda rows, target: ig.attribute(rows, target=target)}
    methods["tensor"] = scores
    evidence = scores * (model(x) - model(0 * x)).gather(1, y[:, None]).sign()
    top = evidence >= evidence.topk(3).values[:, -1:]
    want = plain_gaps(lambda rows: model(rows).gather(1, y[:, None])[:, 0], x, top)
    dicts = [{"inputs": x[:4], "target": y[:4]}, {"inputs": x[4:], "target": y[4:]}]
    for data, options in (
        (x, {"target": y, "batch_size": 3}),
        (DataLoader(TensorDataset(x, y), 2), {}),
        (TensorDataset(x, y), {"batch_size": 5}),
        (dicts, {}),
    ):
        state = torch.get_rng_state()
        result = metrics.compare(model, data, methods, size=3, **options)
        assert torch.equal(state, torch.get_rng_state())
        assert result.methods == ["object", "callable", "tensor", "random"]
        for metric, gaps in zip(("sufficiency_gap", "necessity_gap"), want, strict=True):
            np.testing.assert_allclose(result.values[metric][:3], gaps.expand(3, -1), atol=1e-5)
    sizes = [0.0, *result.sizes[1:]]
    deletion = metrics.deletion_curve(model, x, scores, target=y, sizes=sizes)
    np.testing.assert_allclose(result.values["deletion_area"][0], deletion.area, atol=1e-5)


def test_callables_get_the_target_under_any_name_and_maps_fit_channels_last():
    x, scores = randn(2, 8, 8, 3), randn(2, 8, 8, seed=1)

    def model(rows):
        return rows.sum((1, 2))

    methods = {
        "positional": lambda rows, label: scores + 0 * label.view(-1, 1, 1),
        "coarse": lambda rows: scores[:, None, :4, :4],
    }
    result = metrics.compare(model, x, methods, shared_dims=-1)
    fine = nn.functional.interpolate(scores[:, None, :4, :4], (8, 8), mode="bilinear")[:, 0]
    for got, one in zip(result.values["unified_gap"], (scores, fine), strict=False):
        want = metrics.unified_gap(
            model, x, one[..., None], target=model(x).argmax(1), shared_dims=-1
        )
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_our_masks_get_the_problem_and_beat_the_control():
    model, x = mlp(10), randn(20, 10)
    methods = [UnifiedMask(model, activation="softmax"), FANSAttribution(model)]
    options = {"size": 3, "baselines": 0.5, "fixed": torch.arange(10) < 2}
    result = metrics.compare(model, x, methods, activation="softmax", batch_size=10, **options)
    own = methods[0].explain(x, target=model(x).argmax(1), **options)
    np.testing.assert_allclose(result.values["unified_gap"][0], own.unified_gap, atol=1e-5)
    assert result.difference("UnifiedMask").high < 0
    assert str(result).splitlines()[2].startswith("UnifiedMask")


def test_intervals_match_the_normal_approximation_and_differences_are_paired():
    x = randn(400, 5)
    result = metrics.compare(lambda r: r.sum(1), x, {"a": identity, "b": x}, batch_size=400)
    values, estimate = result.values["unified_gap"][0], result.estimate("a")
    assert estimate.mean == pytest.approx(values.mean())
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    assert result.difference("a", "b") == (0, 0, 0, 400)


def test_a_method_that_fails_on_some_examples_costs_only_those():
    x = randn(6, 4)

    def moody(rows):
        if (rows == x[1]).all(1).any():
            raise RuntimeError("no luck")
        return rows.where(rows != x[4], torch.nan)

    methods = {"moody": moody, "sound": identity, "broken": lambda rows: rows[:, :3]}
    with pytest.warns(UserWarning) as caught:
        result = metrics.compare(lambda r: r.sum(1), x, methods, batch_size=4)
    assert "moody failed on 2 of 6" in str(caught[0].message)
    assert list(result.errors["moody"]) == [1, 4] and "no luck" in result.errors["moody"][1]
    moods, sound = result.values["unified_gap"][:2]
    np.testing.assert_array_equal(moods, np.where([0, 1, 0, 0, 1, 0], np.nan, sound))
    assert (result.estimate("moody").n, result.estimate("broken").n) == (4, 0)
    assert "broken" in str(result).splitlines()[-1]
    assert len(result.plot().axes[0].lines) == 3


def test_exports_hold_every_value_and_keep_names_as_text(tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", r"$\bad$"]
    result = metrics.compare(convnet(), randn(8, 3, 12, 12), dict.fromkeys(names, identity))
    frame = result.to_pandas()
    assert len(frame) == 4 * 8 and frame.method[8] == "=1+1"
    result.to_csv(tmp_path / "values.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "values.csv").read_text("utf-8-sig"))))
    written = torch.tensor([float(row["deletion_area"]) for row in rows])
    assert written.tolist() == frame.deletion_area.tolist()  # each reads back as the same float32
    assert rows[8]["method"] == "'=1+1"
    result.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page + result._repr_html_() and "&lt;script&gt;" in page
    assert page.count('src="data:') == page.count("src=") == 2 + 4 * 6
    gaps = result.values["unified_gap"][0]
    assert f"best: example {gaps.argmin()}," in page and f"worst: example {gaps.argmax()}," in page


@pytest.mark.parametrize(
    ("data", "methods", "options", "message"),
    [
        (randn(4, 3), {"random": identity}, {}, "distinct names"),
        (randn(4, 3), {"a": attr.Saliency}, {}, "Captum object"),
        (randn(4, 3), {"a": randn(3, 3)}, {}, "has 3 rows"),
        (randn(4, 3), [identity], {"target": [0, 1]}, "target has 2"),
        (randn(4, 3).numpy(), [identity], {}, "data must be"),
        ([], [identity], {}, "no batches"),
        ([{"pixels": randn(4, 3)}], [identity], {}, "data must yield"),
        (DataLoader(randn(4, 3), 2, shuffle=True), {"a": randn(4, 3)}, {}, "shuffle=False"),
    ],
)
def test_bad_arguments(data, methods, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        metrics.compare(mlp(3), data, methods, **options)


def test_the_quantus_adapter_speaks_arrays():
    model, x = convnet(), randn(2, 3, 12, 12)
    scores = quantus_explain(
        model=model,
        inputs=x.double().numpy(),
        targets=np.array([0, 2]),
        method=SufficientMask,
        size=0.2,
        device="cpu",
    )
    want = SufficientMask(model).attribute(x, target=[0, 2], size=0.2)[:, :1]
    np.testing.assert_allclose(scores, want, rtol=1e-6)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_one_logit_is_scored_on_the_evidence_for_either_class(shape):
    def logit(x):
        return (x @ torch.tensor([3.0, 0.1, -0.1, 0.1])).view(shape)

    x = torch.tensor([[1.0, 1, 1, 1], [-1.0, 1, 1, 1]])
    methods = [attr.FeatureAblation(logit), attr.ShapleyValueSampling(logit), attr.Saliency(logit)]
    result = metrics.compare(logit, x, methods, size=1, activation="sigmoid")
    assert (result.values["unified_gap"][:3] < 0.02).all()
