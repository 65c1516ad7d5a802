"""Captum's methods for each kind of input, all explaining the same output as we do."""

from functools import partial

import torch
from captum import attr

_ROWS = 16
_MOST_ABLATED = 600


def captum_scores(case, x, target):
    """Return each method's scores, signed so that high means evidence for the prediction."""

    def forward(rows):
        return case.model(rows).softmax(1) if case.activation else case.model(rows)

    baselines = torch.full_like(x, case.problem.get("baselines", 0))
    if "fixed" in case.problem:
        baselines = x.where(case.problem["fixed"], baselines)
    methods = _on_tokens(forward, case) if case.layer else _on_values(forward, case)
    if x[0].numel() <= _MOST_ABLATED:
        methods["FeatureAblation"] = partial(
            attr.FeatureAblation(forward).attribute, perturbations_per_eval=_ROWS
        )
    if x[0].numel() <= 32 or (not case.layer and x[0].numel() <= _MOST_ABLATED):
        methods["ShapleyValueSampling"] = partial(
            attr.ShapleyValueSampling(forward).attribute, n_samples=10, perturbations_per_eval=128
        )
    with torch.no_grad():
        sign = (forward(x) - forward(baselines)).gather(1, target.unsqueeze(1)).sign()
    examples = list(zip(x.split(1), baselines.split(1), target.tolist(), strict=True))

    def scores(method):
        with torch.backends.cudnn.flags(enabled=False):  # for the LSTM's backward pass
            found = torch.cat(
                [method(row, baselines=b, target=t).detach() for row, b, t in examples]
            )
        return found * sign.view(-1, *(1,) * (found.dim() - 1))

    return {name: scores(method) for name, method in methods.items()}


def _on_tokens(forward, case):
    method = attr.LayerIntegratedGradients(forward, case.layer)
    return {
        "LayerIntegratedGradients": lambda row, **kw: method.attribute(
            row, internal_batch_size=_ROWS, **kw
        ).sum(2)
    }


def _on_values(forward, case):
    def grad_cam(row, baselines, target):
        coarse = attr.LayerGradCam(forward, case.last_stage).attribute(row, target)
        mode = "bilinear" if row.dim() == 4 else "trilinear"
        return attr.LayerAttribution.interpolate(coarse, row.shape[2:], mode)

    methods = {
        "IntegratedGradients": partial(
            attr.IntegratedGradients(forward).attribute, internal_batch_size=_ROWS
        ),
        "GradientShap": partial(attr.GradientShap(forward).attribute, n_samples=20, stdevs=0.1),
    }
    if case.last_stage:
        methods["LayerGradCam"] = grad_cam
    if case.window:
        strides = tuple(n if n < 4 else n // 2 for n in case.window)
        methods["Occlusion"] = partial(
            attr.Occlusion(forward).attribute,
            sliding_window_shapes=case.window,
            strides=strides,
            perturbations_per_eval=_ROWS,
        )
    return methods
