"""Tables: exhaustive search against its bare passes, and boosted trees beside KernelShap."""

import math
from functools import partial

import torch
from captum.attr import KernelShap
from common import median_seconds, print_table, timed
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.model_selection import train_test_split
from torch import nn

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, metrics, references


@torch.no_grad()
def bare_passes(model, chunks):
    for rows in chunks:
        model(rows)


def exhaustive_overhead():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    ).eval()
    rows = []
    for cls, batch in ((SufficientMask, 1), (SufficientMask, 32), (UnifiedMask, 32)):
        x = torch.randn(batch, 20)
        search = partial(cls(model).explain, x, target=0, size=5, solver="exhaustive")
        data = torch.randn(int(search().n_evaluations.sum()), 20)
        bare = [partial(bare_passes, model, data.split(2**power)) for power in (10, 12, 14)]
        ours, *theirs = median_seconds(search, *bare, repeats=21)
        ratio = f"{ours / min(theirs):.2f}x"
        rows.append({"class": cls.__name__, "batch": batch, "ms": 1000 * ours, "over bare": ratio})
    n_sets = sum(math.comb(20, size) for size in range(6))
    print_table(f"Exhaustive search, 20-64-64-2 MLP, size=5 ({n_sets:,} sets)", rows)


def smallest_prefix(predict, x, scores, result, **options):
    """The fewest top-ranked features that meet the same tolerance, on the same draws."""
    sizes = torch.full((len(x),), x.shape[1])
    for size in range(x.shape[1] - 1, 0, -1):
        gaps = metrics.unified_gap(predict, x, scores, size=size, alpha=result.alpha, **options)
        sizes[gaps <= result.tolerance] = size
    return sizes


def boosted_trees():
    table, labels = load_breast_cancer(return_X_y=True)
    train, test, known, _ = train_test_split(table, labels, test_size=100, random_state=0)
    trees = GradientBoostingClassifier(random_state=0).fit(train, known)
    x, target, donors = torch.tensor(test), torch.tensor(trees.predict(test)), torch.tensor(train)

    def predict(rows):
        return torch.from_numpy(trees.predict_proba(rows.numpy()))

    def marginal(keep, row, background):
        mixed = torch.where(keep.bool().unsqueeze(1), row, background).flatten(0, 1)
        return predict(mixed).view(len(keep), -1, 2).mean(1)

    def kernel_shap(row, label):
        """Shapley values of the same marginal game, with as many donors as our search uses."""
        game = partial(marginal, row=row, background=donors[torch.randperm(len(donors))[:128]])
        return KernelShap(game).attribute(
            torch.ones(1, len(row)), target=label, n_samples=2048, perturbations_per_eval=128
        )

    torch.manual_seed(0)
    scores, peer_seconds = timed(lambda: torch.cat(list(map(kernel_shap, x, target.tolist()))))
    options = {"target": target, "reference": references.Marginal(train)}
    rows = []
    for cls in (SufficientMask, NecessaryMask, UnifiedMask):
        result, seconds = timed(cls(predict).explain, x, **options)
        peer = smallest_prefix(predict, x, scores, result, **options)
        rows.append(
            {
                "class": cls.__name__,
                "verified": int((result.unified_gap <= result.tolerance).sum()),
                "mean size": f"{result.size.float().mean():.1f}",
                "KernelShap's": f"{peer.float().mean():.1f}",
                "smaller / larger": f"{(result.size < peer).sum()} / {(result.size > peer).sum()}",
                "s": f"{seconds:.1f}",
                "KernelShap's s": f"{peer_seconds:.1f}",
            }
        )
    print_table("Boosted trees, breast-cancer table, 100 rows, marginal reference", rows)


if __name__ == "__main__":
    exhaustive_overhead()
    boosted_trees()
