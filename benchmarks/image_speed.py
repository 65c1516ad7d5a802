"""Time per photo: against TorchRay's extremal perturbation, and against the bare model."""

import copy
import itertools
from functools import partial

import torch
from common import load_photos, photo_arguments, print_table, timed

from captum_suffnec import SufficientMask, metrics, references, solvers

TORCHRAY_SIGMA = 20  # the strongest blur in its pyramid


def against_torchray(model, x, labels):
    from torchray.attribution.extremal_perturbation import extremal_perturbation

    frozen = copy.deepcopy(model)  # TorchRay turns off its parameters' gradients for good
    ours = SufficientMask(model, activation="softmax")
    blur = references.Blur(TORCHRAY_SIGMA)

    def attribute(row, label, **options):
        return ours.attribute(row, target=label, size=0.1, reference=blur, **options)

    methods = {
        "TorchRay": lambda row, label, **kw: extremal_perturbation(frozen, row, label, **kw)[0],
        "robust": partial(attribute, robust=True),
        "robust=False": partial(attribute, robust=False),
    }
    methods["TorchRay"](x[:1], 0, max_iter=5)
    methods["robust"](x[:1], int(labels[0]), solver=solvers.Gumbel(steps=1))
    rows, pairs = [], list(zip(x.split(1), labels.tolist(), strict=True))
    for name, method in methods.items():
        scores, seconds = zip(*(timed(method, *pair) for pair in pairs), strict=True)
        gaps = metrics.sufficiency_gap(
            model, x, torch.cat(scores), target=labels, activation="softmax", reference=blur
        )
        rows.append({"method": name, "s": sum(seconds) / len(x), "gap": gaps.mean().item()})
    print_table("One photo at a time, 10% of the pixels, blur fill", rows)
    print("speed-ups:", *(f"{rows[0]['s'] / row['s']:.1f}x" for row in rows[1:]))


class Noted(torch.nn.Module):
    """Notes each pass, so that the bare model can repeat it in the same shape and precision."""

    def __init__(self, model):
        super().__init__()
        self.model, self.passes = model, []

    def forward(self, x):
        autocast = torch.is_autocast_enabled(x.device.type)
        self.passes.append((x.detach(), x.requires_grad, autocast))
        return self.model(x)

    def repeat(self):
        for x, backward, autocast in self.passes:
            precision = torch.autocast(x.device.type, torch.bfloat16, enabled=autocast)
            with torch.set_grad_enabled(backward), precision:
                output = self.model(x.requires_grad_(backward))
            if backward:
                torch.autograd.grad(output[:, 0].sum(), x)


def against_the_bare_model(model, x, labels):
    rows = []
    for batch, size in itertools.product(sorted({1, len(x)}), (0.1, None)):
        noted = Noted(model)
        explain = SufficientMask(noted, activation="softmax").explain
        seconds = timed(explain, x[:batch], target=labels[:batch], size=size)[1]
        over = (
            "" if x.is_cuda else f"{seconds / timed(noted.repeat)[1]:.2f}x"
        )  # a graph hides passes
        rows.append(
            {"batch": batch, "size": size, "s per photo": seconds / batch, "over bare": over}
        )
    print_table("SufficientMask with its defaults", rows)


if __name__ == "__main__":
    model, x, labels = load_photos(photo_arguments(__doc__, count=8).parse_args())
    against_torchray(model, x[:3], labels[:3])
    against_the_bare_model(model, x, labels)
