"""Section 7.1 and Table 1 of Bharti et al.: seven Gaussian features and a linear model."""

import itertools
import math
from collections import Counter

import torch
from captum import attr
from common import print_table, timed

from captum_suffnec import NecessaryMask, SufficientMask, UnifiedMask, references


def model(x):
    """E[Y | x]."""
    return (x[:, 1] + 5 * x[:, 2] - 25 * x[:, 3]) / 26


def mixing():
    """Each feature as a sum of independent normals: x1, three noises, x4, ..., x7."""
    x1, e1, e2, e3, x4, *rest = torch.eye(8)
    x2 = x1 + e1
    return torch.stack([x1, x2, 5 * (x2 + e2) + 5 * x4 + e3, x4, *rest])


def conditional_shapley(x, covariance):
    """Exact Shapley values of the conditional expectation, in closed form."""
    n = len(covariance)

    def value(kept):
        kept = sorted(kept)
        return model(x[:, kept] @ torch.linalg.solve(covariance[kept][:, kept], covariance[kept]))

    values = torch.zeros_like(x)
    for feature, size in itertools.product(range(n), range(n)):
        for kept in itertools.combinations(set(range(n)) - {feature}, size):
            values[:, feature] += (value({*kept, feature}) - value(kept)) / math.comb(n - 1, size)
    return values / n


def names(masks):
    return ["{" + ",".join(str(i + 1) for i in row.nonzero()[:, 0].tolist()) + "}" for row in masks]


def commonest(sets, n):
    return ", ".join(
        f"{one} {count / len(sets):.1%}" for one, count in Counter(sets).most_common(n)
    )


def top_three(scores):
    return names((scores >= scores.topk(3).values[:, -1:]) & (scores > 0))


def main():
    torch.manual_seed(0)
    x, covariance = torch.randn(1000, 8) @ mixing().T, mixing() @ mixing().T
    reference = references.Gaussian(torch.zeros(7), covariance)
    rows = []
    for cls in (SufficientMask, NecessaryMask, UnifiedMask):
        result, seconds = timed(cls(model).explain, x, size=3, reference=reference)
        sets = names(result.mask)
        rows.append({"class": cls.__name__, "sets": commonest(sets, 5), "s": seconds})
    print_table("Section 7.1: 1,000 inputs, size=3", rows)
    special = x[[one == "{1,3,4}" for one in sets]]
    lime = attr.Lime(model)
    peers = {
        "IntegratedGradients": attr.IntegratedGradients(model).attribute(special),
        "GradientShap": attr.GradientShap(model).attribute(special, x, n_samples=200),
        "Lime": torch.cat([lime.attribute(row, n_samples=200) for row in special.split(1)]),
        "Shapley, baseline 0": attr.ShapleyValues(model).attribute(special),
        "Shapley, conditional": conditional_shapley(special, covariance),
    }
    rows = [
        {"method": name, "top three by magnitude": commonest(top_three(scores.abs()), 2)}
        for name, scores in peers.items()
    ]
    print_table(f"Table 1: the {len(special)} inputs whose unified set is {{1,3,4}}", rows)


if __name__ == "__main__":
    main()
