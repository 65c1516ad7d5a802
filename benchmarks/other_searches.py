"""The default search beside beam search over superpixels and the recipe of Bharti et al."""

import torch
from common import load_photos, photo_arguments, print_table, timed
from skimage.segmentation import slic

from captum_suffnec import UnifiedMask, metrics, solvers

SUPERPIXELS = 100


def superpixels(x):
    pictures = x.permute(0, 2, 3, 1).cpu().numpy()
    ids = [torch.tensor(slic(one, SUPERPIXELS)) for one in pictures]
    return torch.stack(ids).unsqueeze(1).to(x.device)


if __name__ == "__main__":
    parser = photo_arguments(__doc__, count=12)
    parser.add_argument("--alpha", type=float, default=0.5)
    arguments = parser.parse_args()
    model, x, labels = load_photos(arguments)
    method = UnifiedMask(model, alpha=arguments.alpha, activation="softmax")
    searches = {
        "default": {},
        "beam over superpixels": {"solver": "beam", "feature_mask": superpixels(x)},
        "the paper's recipe": {"solver": solvers.PenalizedGumbel()},
    }
    options, rows = {"target": labels, "activation": "softmax", "alpha": arguments.alpha}, []
    for name, search in searches.items():
        result, seconds = timed(method.explain, x, target=labels, size=0.1, robust=False, **search)
        shifted = metrics.unified_gap(model, x, result.mask.roll((3, 3), (2, 3)), **options)
        rows.append(
            {
                "search": name,
                "pixels": f"{result.mask.float().mean():.1%}",
                "gap": result.unified_gap.mean().item(),
                "shifted": shifted.mean().item(),
                "rows per photo": round(result.n_evaluations.float().mean().item()),
                "s per photo": seconds / len(x),
            }
        )
    print_table(f"size=0.1, alpha={arguments.alpha}", rows)
