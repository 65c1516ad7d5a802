"""Time per photo: against TorchRay's extremal perturbation, and against the bare model."""

import copy
from functools import partial

import torch
from common import load_photos, median_seconds, photo_arguments, print_table, timed

from captum_suffnec import SufficientMask, metrics, references, solvers

TORCHRAY_SIGMA = 20  # the strongest blur in its pyramid


def against_torchray(model, x, labels):
    from torchray.attribution.extremal_perturbation import extremal_perturbation

    frozen = copy.deepcopy(model)  # TorchRay turns off its parameters' gradients for good
    ours = SufficientMask(model, activation="softmax")
    blur = references.Blur(TORCHRAY_SIGMA)
    methods = {
        "TorchRay": lambda row, label, **kw: extremal_perturbation(frozen, row, label, **kw)[0],
        "SufficientMask": lambda row, label: ours.attribute(
            row, target=label, size=0.1, reference=blur
        ),
    }
    methods["TorchRay"](x[:1], 0, max_iter=5)
    methods["SufficientMask"](x[:1], int(labels[0]))
    rows, pairs = [], list(zip(x.split(1), labels.tolist(), strict=True))
    for name, method in methods.items():
        scores, seconds = zip(*(timed(method, *pair) for pair in pairs), strict=True)
        gaps = metrics.sufficiency_gap(
            model, x, torch.cat(scores), target=labels, activation="softmax", reference=blur
        )
        rows.append({"method": name, "s": sum(seconds) / len(x), "gap": gaps.mean().item()})
    print_table("One photo at a time, 10% of the pixels, blur fill", rows)
    print(f"speed-up: {rows[0]['s'] / rows[1]['s']:.1f}x")


def bare_passes(model, x, n_forward, bfloat16):
    """The search's eager passes in its own layout and precision, and its plain hard passes."""
    rows = x.contiguous(memory_format=torch.channels_last).requires_grad_()
    with torch.autocast(x.device.type, torch.bfloat16, enabled=bfloat16):
        for _ in range(solvers.Gumbel().steps):
            torch.autograd.grad(model(rows)[:, 0].sum(), rows)
    with torch.no_grad():
        for _ in range(n_forward):
            model(x)


def against_the_bare_model(model, x, labels):
    bfloat16 = x.is_cuda or torch.cpu._is_avx512_bf16_supported()
    rows = []
    for batch in (1, len(x)):
        explain = partial(
            SufficientMask(model, activation="softmax").explain, x[:batch], target=labels[:batch]
        )
        n_forward = int(explain(size=0.1).n_evaluations[-1]) - solvers.Gumbel().steps
        sized, smallest, untuned, bare = median_seconds(
            partial(explain, size=0.1),
            explain,
            partial(explain, size=0.1, solver=solvers.Gumbel(tuned=False)),
            partial(bare_passes, model, x[:batch], n_forward, bfloat16),
            repeats=3 if batch == 1 else 1,
        )
        rows.append(
            {
                "batch": batch,
                "s per photo, size=0.1": sized / batch,
                "s per photo, no size": smallest / batch,
                "gain from the tuned path": f"{untuned / sized:.1f}x",
                "time over bare passes": f"{sized / bare:.2f}x",
            }
        )
    print_table("SufficientMask, warm", rows)


if __name__ == "__main__":
    model, x, labels = load_photos(photo_arguments(__doc__, count=8).parse_args())
    against_the_bare_model(model, x, labels)
    against_torchray(model, x[:3], labels[:3])
