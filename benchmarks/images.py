"""The paper's problem on photos (robust=False), beside Captum's methods and a random set."""

from functools import partial

import numpy as np
import torch
from captum import attr
from common import load_photos, normalised, photo_arguments, print_table, timed

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, metrics, references

MASKS = {"sufficient": SufficientMask, "necessary": NecessaryMask, "unified": UnifiedMask}
ALPHAS = {"sufficient": 1.0, "necessary": 0.0, "unified": 0.5}
OUTPUTS = {"softmax": "softmax", "logits": None}
SHARES = np.geomspace(0.005, 1, 40).tolist()


def peer_methods(model, activation):
    """Each peer explains the same output as we do."""

    def forward(rows):
        return model(rows).softmax(1) if activation else model(rows)

    def grad_cam(row, target):
        last = [module for module in model.modules() if "Stage" in type(module).__name__][-1]
        coarse = attr.LayerGradCam(forward, last).attribute(row, target, relu_attributions=True)
        return attr.LayerAttribution.interpolate(coarse, row.shape[2:], "bilinear")

    methods = {
        "random": lambda row, target: torch.rand_like(row[:, :1]),
        "IntegratedGradients": attr.IntegratedGradients(forward).attribute,
        "GradientShap": lambda row, target: attr.GradientShap(forward).attribute(
            row, 0 * row, n_samples=50, stdevs=0.1, target=target
        ),
        "LayerGradCam": grad_cam,
        "Occlusion": lambda row, target: attr.Occlusion(forward).attribute(
            row, (3, 32, 32), (3, 16, 16), target=target, perturbations_per_eval=32
        ),
    }
    return {name: partial(one_by_one, method) for name, method in methods.items()}


def one_by_one(method, x, target):
    pairs = zip(x.split(1), target.tolist(), strict=True)
    return torch.cat([method(row, target=label).detach().mean(1, True) for row, label in pairs])


def gaps_at_a_tenth(model, x, labels, activation, peers):
    """Mean gaps; relative to rho(f(x), f_empty) for raw logits."""
    options = {"target": labels, "activation": activation}
    ours = {
        name: cls(model, activation=activation).explain(x, target=labels, size=0.1, robust=False)
        for name, cls in MASKS.items()
    }
    first, black = ours["sufficient"], normalised(torch.zeros(1, 3, 1, 1)).to(x)
    scale = 1 if activation else (first.prediction - first.baseline_prediction).abs()

    def row(method, sets):
        cells = {"method": method}
        for name, alpha in ALPHAS.items():
            moved = sets[name].roll((3, 3), (2, 3))
            here, there = (
                (metrics.unified_gap(model, x, one, alpha=alpha, **options) / scale).mean()
                for one in (sets[name], moved)
            )
            cells[f"{name} (shifted)"] = f"{here:.3f} ({there:.3f})"
        fills = {"blur": {"reference": references.Blur()}, "black": {"baselines": black}}
        for name, fill in fills.items():
            gaps = metrics.sufficiency_gap(model, x, sets["sufficient"], **fill, **options)
            cells[f"sufficient, on {name}"] = (gaps / scale).mean().item()
        return cells

    rows = [row(method, dict.fromkeys(ALPHAS, scores)) for method, scores in peers.items()]
    rows.append(row("captum_suffnec", {name: result.mask for name, result in ours.items()}))
    print_table(f"Gaps at size=0.1, activation={activation}", rows)
    print("most rows per photo:", {name: int(r.n_evaluations.max()) for name, r in ours.items()})


@torch.no_grad()
def smallest_prefixes(model, x, labels, activation, scores):
    """The median share at which a ranking first meets rtol=0.1, for each alpha."""

    def predict(rows):
        logits = torch.cat([model(chunk) for chunk in rows.split(16 if x.is_cpu else 64)])
        return (logits.softmax(1) if activation else logits).gather(1, labels[:, None])[:, 0]

    full, empty = predict(x), predict(0 * x)
    ranks = scores.flatten(1).argsort(1, descending=True).argsort(1).view_as(scores)
    sets = (ranks < share * ranks[0].numel() for share in SHARES)
    sides = [torch.stack([predict(x * one) - full, predict(x * ~one) - empty]) for one in sets]
    kept, removed = (torch.stack(sides).abs() / (full - empty).abs()).unbind(1)
    shares = x.new_tensor(SHARES).unsqueeze(1)
    return {
        name: shares.where(alpha * kept + (1 - alpha) * removed <= 0.1, 1).amin(0).quantile(0.5)
        for name, alpha in ALPHAS.items()
    }


def smallest_sets(model, x, labels, activation, peers):
    medians = {
        method: smallest_prefixes(model, x, labels, activation, scores)
        for method, scores in peers.items()
    }
    ours, notes = {}, []
    for name, cls in MASKS.items():
        result, seconds = timed(
            cls(model, activation=activation).explain, x, target=labels, robust=False
        )
        ours[name] = result.fraction.quantile(0.5)
        met = int((result.unified_gap <= result.tolerance).sum())
        moved = result.mask.roll((3, 3), (2, 3))
        options = {"target": labels, "activation": activation, "alpha": result.alpha}
        shifted = metrics.unified_gap(model, x, moved, **options) * 0.1 / result.tolerance
        notes.append(
            f"{name}: {met} of {len(x)} meet the tolerance; largest {result.fraction.max():.1%}; "
            f"relative gap when shifted {shifted.mean():.2f}; {seconds / len(x):.3f} s per photo"
        )
    rows = [
        {"method": method} | {name: f"{share:.1%}" for name, share in shares.items()}
        for method, shares in (medians | {"captum_suffnec": ours}).items()
    ]
    print_table(f"Median smallest set at rtol=0.1, activation={activation}", rows)
    print(*notes, sep="\n")


def main():
    parser = photo_arguments(__doc__, count=64)
    parser.add_argument("--no-peers", action="store_true")
    parts = {"gaps": gaps_at_a_tenth, "smallest": smallest_sets}
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--outputs", nargs="+", choices=OUTPUTS, default=OUTPUTS)
    arguments = parser.parse_args()
    model, x, labels = load_photos(arguments)
    for activation in map(OUTPUTS.get, arguments.outputs):
        torch.manual_seed(0)
        np.random.seed(0)
        methods = {} if arguments.no_peers else peer_methods(model, activation)
        peers = {name: method(x, labels) for name, method in methods.items()}
        for part in arguments.parts:
            parts[part](model, x, labels, activation, peers)


if __name__ == "__main__":
    main()
