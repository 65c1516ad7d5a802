"""Every class and metric on ten kinds of model: gaps and sizes beside Captum, time and memory."""

import argparse
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from breadth_cases import CASES
from breadth_peers import captum_scores
from common import print_table, timed
from passes import Recorded, with_peak_memory

from captum_suffnec import (
    AmortizedMask,
    FANSAttribution,
    NecessaryMask,
    SufficientMask,
    UnifiedMask,
    metrics,
)

SIZE, BATCH = 0.1, 64
MOST_DISCRETE = 32  # tokens; longer texts are searched at the embedding layer
FIT_STEPS = 500
SHORT = 1  # seconds
METRICS = {
    "sufficiency_gap": metrics.sufficiency_gap,
    "necessity_gap": metrics.necessity_gap,
    "unified_gap": metrics.unified_gap,
    "two_player_shapley": metrics.two_player_shapley,
    "audit": metrics.audit,
    "smallest_size": metrics.smallest_size,
    "size_curves": metrics.size_curves,
    "threshold_curves": metrics.threshold_curves,
    "insertion_curve": metrics.insertion_curve,
    "deletion_curve": metrics.deletion_curve,
    "super_sufficiency": partial(metrics.super_sufficiency, max_sets=32),
    "super_necessity": partial(metrics.super_necessity, max_sets=32),
    "pns": metrics.pns,
    "optimal_agreement": metrics.optimal_agreement,
    "compare": lambda model, x, scores, **kw: metrics.compare(
        model, x, {"given": scores}, robust=False, **kw
    ),
}


class Run:
    """One case's calls on a batch, and what they cost."""

    def __init__(self, name, case, batch):
        self.name, self.case, self.costs = name, case, []
        self.x, self.model = case.x[:batch], Recorded(case.model, case.layer).eval()
        self.problem = case.problem | {"target": case.target[:batch]}
        self.scoring = self.problem | {"activation": case.activation}
        layer = case.layer if case.x.shape[1] > MOST_DISCRETE else None
        self.constructing = {"activation": case.activation, "layer": layer}

    def measured(self, label, call):
        self.model.forget()
        result, seconds, megabytes = with_peak_memory(call, self.x.device)
        if seconds < SHORT:  # timed again, warm like its bare passes: a peak needs a trimmed heap
            self.model.forget()
            result, seconds = timed(call)
        passes, bare = self.model.counts.total(), self.model.bare_seconds()
        self.costs.append(
            {
                "case": self.name,
                "batch": len(self.x),
                "call": label,
                "s": seconds,
                "peak MB": round(megabytes),
                "ms per pass": f"{1000 * bare / passes:.1f}",
                # A replayed CUDA graph hides its passes from the recorder.
                "over bare passes": "" if self.x.is_cuda else f"{seconds / bare:.2f}x",
            }
        )
        return result

    def search(self, cls, **cut):
        label = cls.__name__ + ("" if cut else ", no size")
        method = cls(self.model, **self.constructing)
        return self.measured(
            label, partial(method.explain, self.x, **self.problem, **cut, robust=False)
        )

    def other_classes(self):
        """Return the amortized result. With no training data, only its cost means anything."""
        for cls in (SufficientMask, NecessaryMask, FANSAttribution):
            self.search(cls, size=SIZE)
        case = self.case
        method = AmortizedMask(self.model, activation=case.activation, layer=case.layer)
        fit, problem = {"data": case.training, "steps": FIT_STEPS}, self.problem
        if case.training is None:
            problem = problem | {"target": int(case.target[0])}
            fit = {"data": case.x[[0, 0]], "steps": 1, "batch_size": 2, "target": problem["target"]}
        method.fit(**fit, show_progress=False, robust=False, **case.problem)
        return self.measured(
            "AmortizedMask", partial(method.explain, self.x, size=SIZE, robust=False, **problem)
        )

    def metrics(self, scores):
        for label, metric in METRICS.items():
            if label != "optimal_agreement" or self.x[0].numel() <= MOST_DISCRETE:
                self.measured(label, partial(metric, self.model, self.x, scores, **self.scoring))

    def quality(self):
        """Gaps are shares of rho(f(x), f_empty). Each column has its own best peer."""
        sized, smallest = self.search(UnifiedMask, size=SIZE), self.search(UnifiedMask)
        model, scale = self.case.model, (sized.prediction - sized.baseline_prediction).abs()
        explained = torch.tensor([one != "trivial" for one in sized.status], device=scale.device)

        def share(gaps):
            return (gaps[explained].sum() / scale[explained].sum()).item()

        def best(read):
            figures = {name: read(scores) for name, scores in peers.items()}
            return min(figures.items(), key=lambda pair: pair[1])

        peers = captum_scores(self.case, self.x, self.problem["target"])
        n_features = (smallest.size / smallest.fraction)[explained]
        by_gap = best(lambda s: share(metrics.unified_gap(model, self.x, s, **self.scoring)))
        by_size = best(
            lambda s: (
                (metrics.smallest_size(model, self.x, s, **self.scoring)[explained] / n_features)
                .quantile(0.5)
                .item()
            )
        )
        return {
            "case": self.name,
            "examples": int(explained.sum()),
            "solver": sized.solver[int(explained.int().argmax())],
            "unified gap": share(sized.unified_gap),
            "Captum's best": f"{by_gap[1]:.3f} ({by_gap[0]})",
            "smallest set": f"{smallest.fraction[explained].quantile(0.5):.1%}",
            "Captum's": f"{by_size[1]:.1%} ({by_size[0]})",
        }

    def all_costs(self):
        """The metrics score our own attributions."""
        sized, amortized = self.search(UnifiedMask, size=SIZE), self.other_classes()
        scores = sized.attributions
        self.metrics(scores if scores.dim() == self.x.dim() else scores[..., 0])
        if self.case.training is not None and len(self.x) > 1:
            scale = (sized.prediction - sized.baseline_prediction).abs()
            print(f"AmortizedMask's unified gap is {amortized.unified_gap.sum() / scale.sum():.3f}")


def on_device(case, device):
    case.model.to(device)
    problem = {k: v.to(device) if torch.is_tensor(v) else v for k, v in case.problem.items()}
    return replace(case, x=case.x.to(device), target=case.target.to(device), problem=problem)


def run_case(name, arguments):
    torch.manual_seed(arguments.seed)
    case = on_device(CASES[name](arguments), arguments.device)
    batch = case.cpu_batch if arguments.device == "cpu" else BATCH
    many, one = Run(name, case, batch), Run(name, case, 1)
    if arguments.only != "costs":
        print_table(name, [many.quality()])
    if arguments.only != "quality":
        one.all_costs()
        if batch > 8:  # a CPU affords every call on a batch only if it is light
            many.all_costs()
    print_table(f"{name}: cost", one.costs + many.costs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of 224x224 CLASSINDEX_name.jpg files")
    parser.add_argument("tweets", type=Path, help="a file of label<TAB>text lines")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--only", choices=["quality", "costs"])
    parser.add_argument("--seed", type=int, default=0, help="of the generated data and models")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.cases:
        run_case(name, arguments)
