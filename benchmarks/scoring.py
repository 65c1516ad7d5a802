"""What scoring costs: beside its bare passes, beside Quantus, and in memory."""

import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import quantus
import torch
from common import load_photos, median_seconds, photo_arguments, print_table, timed

from captum_suffnec import SufficientMask, metrics, quantus_explain

STEPS = 12  # Quantus needs a step that divides one channel's pixels
MEMORY_PROBE = """
import resource, sys, torch
from captum.attr import Saliency
from captum_suffnec import metrics
class Noise(torch.utils.data.Dataset):
    def __len__(self): return int(sys.argv[1])
    def __getitem__(self, i): return torch.randn(3, 64, 64), i % 4
nn = torch.nn
model = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(512, 4))
metrics.compare(model, torch.utils.data.DataLoader(Noise(), 32), [Saliency(model)], robust=False)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


@torch.no_grad()
def bare_passes(model, rows, n):
    for start in range(0, n, len(rows)):
        model(rows[: n - start])


def against_bare_passes(model, x, labels):
    calls = {
        "unified_gap": metrics.unified_gap,
        "size_curves": partial(metrics.size_curves, sizes=np.linspace(0, 1, 11)),
        "compare": lambda f, x, scores, **kw: metrics.compare(
            f, x, {"given": scores}, robust=False, **kw
        ),
    }
    rows, counted = [], []
    for name, call in calls.items():
        n = len(x) if name == "unified_gap" else len(x) // 8
        run = partial(call, model, x[:n], torch.rand_like(x[:n]), target=labels[:n])
        counted.clear()
        with model.register_forward_pre_hook(lambda _, args: counted.append(len(args[0]))):
            run()
        bare = partial(bare_passes, model, x[:1].repeat(max(counted), 1, 1, 1), sum(counted))
        ours, theirs = median_seconds(run, bare, repeats=1)
        rows.append({"call": name, "photos": n, "s": ours, "over bare": f"{ours / theirs:.2f}x"})
    print_table("Scoring against its bare forward passes", rows)


def against_quantus(model, x, labels):
    flipping = quantus.PixelFlipping(
        features_in_step=x[0].numel() // STEPS, perturb_baseline=0.0, disable_warnings=True
    )
    rows = []
    for n in (1, len(x)):
        scores = torch.rand_like(x[:n, :1])
        arrays = {"x_batch": x[:n], "y_batch": labels[:n], "a_batch": scores}
        arrays = {name: tensor.cpu().numpy() for name, tensor in arrays.items()}
        theirs = partial(flipping, model=model, device=x.device.type, **arrays)
        options = {"target": labels[:n], "sizes": np.linspace(0, 1, STEPS + 1)}
        ours = [
            partial(curve, model, x[:n], scores, activation="softmax", **options)
            for curve in (metrics.deletion_curve, metrics.insertion_curve)
        ]
        if n == 1:
            peer, deletion, insertion = median_seconds(theirs, *ours, repeats=3)
        else:
            peer, deletion, insertion = (timed(call)[1] for call in (theirs, *ours))
        gains = {"deletion": f"{peer / deletion:.1f}x", "insertion": f"{peer / insertion:.1f}x"}
        rows.append({"photos": n, "Quantus, s": peer} | gains)
    print_table(f"Speed-up over Quantus's pixel flipping, {STEPS} steps", rows)
    sparseness = quantus.Sparseness(disable_warnings=True)(
        model=model,
        x_batch=arrays["x_batch"][:1],
        y_batch=arrays["y_batch"][:1],
        device=x.device.type,
        explain_func=quantus_explain,
        explain_func_kwargs={"method": SufficientMask, "size": 0.1},
    )
    print(f"Quantus's sparseness of a SufficientMask, through the adapter: {sparseness[0]:.2f}")


def memory():
    peaks = {
        n: float(subprocess.check_output([sys.executable, "-c", MEMORY_PROBE, str(n)]))
        for n in (256, 2560)
    }
    print_table(
        "compare, peak memory", [{"examples": n, "MB": round(mb)} for n, mb in peaks.items()]
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    arguments = photo_arguments(__doc__, count=64).parse_args()
    if arguments.device == "cpu":
        memory()  # first, since a child's peak starts from its parent's
    photos = load_photos(arguments)
    against_bare_passes(*photos)
    against_quantus(*photos)
