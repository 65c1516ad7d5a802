"""What a call costs beyond its model's passes, in processor time.

    row [--beside FOLDER]   one row of a small model
    calls                   every class and metric, on one example and on a batch
    caps                    the sets that max_evaluations allows
    text --tweets TWEETS [--beside FOLDER]   DistilBERT on 256 tokens

FOLDER holds another release: `git archive c04c281 | tar -x -C FOLDER`.
"""

import argparse
import importlib
import inspect
import statistics
import sys
from functools import partial
from pathlib import Path
from time import process_time

import torch
from common import Logits, load_tweets, print_table
from torch import nn


def load(folder):
    """Import the package from a folder, apart from any other copy of it."""
    for name in [name for name in sys.modules if name.split(".")[0] == "captum_suffnec"]:
        del sys.modules[name]
    sys.path.insert(0, str(folder))
    library = importlib.import_module("captum_suffnec")
    sys.path.pop(0)
    assert Path(library.__file__).is_relative_to(folder)
    return library


def mlp(width):
    torch.manual_seed(0)
    layers = nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    with torch.no_grad():
        layers[-1].weight *= 20  # as sure of itself as a trained one
    return nn.Sequential(*layers).eval()


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(4, 64, batch_first=True), nn.Linear(64, 1)

    def forward(self, x):
        return self.head(self.lstm(x)[0].mean(1))[:, 0]


def bare_passes(model, call):
    """Return a function that repeats the call's passes and nothing else."""
    passes = []

    def record(_module, args):
        passes.append((args[0].detach().clone(), args[0].requires_grad))

    with model.register_forward_pre_hook(record):
        call()

    def repeat():
        for x, backward in passes:
            with torch.set_grad_enabled(backward):
                output = model(x.requires_grad_(backward))
                if backward:
                    torch.autograd.grad(output.sum(), x)

    return repeat


def milliseconds(functions, repeats):
    """Medians of warm calls that take turns, so that a change in load hits all alike."""
    rounds = []
    for _ in range(repeats):
        rounds.append([])
        for function in functions:
            function()  # as in a loop over rows, its code is in the processor's cache
            start = process_time()
            function()
            rounds[-1].append(1000 * (process_time() - start))
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def row_calls(library, model):
    x = torch.randn(1, model[0].in_features, generator=torch.Generator().manual_seed(1))
    sufficient = library.SufficientMask(model)
    unified = library.UnifiedMask(model, activation="softmax")
    return {
        "exhaustive, size=5": lambda: sufficient.explain(x, target=0, size=5, solver="exhaustive"),
        "SufficientMask, size=2": lambda: sufficient.explain(x, target=0, size=2),
        "SufficientMask": lambda: sufficient.explain(x, target=0),
        "UnifiedMask": lambda: unified.explain(x),
        "sufficiency_gap": lambda: library.metrics.sufficiency_gap(model, x, x, target=0),
    }


def series_calls(library, model):
    x = torch.randn(1, 96, 4, generator=torch.Generator().manual_seed(1)).cumsum(1) / 5
    # The later default, a robust set, answers a harder question.
    same = {"robust": False} if hasattr(library.references, "Interpolate") else {}
    method = library.UnifiedMask(model)
    return {"UnifiedMask, size=0.1": lambda: method.explain(x, size=0.1, smooth_dims=1, **same)}


def wide_calls(library, model):
    x = torch.randn(1, 500, generator=torch.Generator().manual_seed(1))
    method = library.UnifiedMask(model, activation="softmax")
    return {"UnifiedMask, size=0.1": lambda: method.explain(x, target=0, size=0.1)}


def one_row(releases, repeats):
    cases = {
        "MLP, 8 columns": (mlp(8), row_calls),
        "MLP, 20 columns": (mlp(20), row_calls),
        "MLP, 500 columns": (mlp(500), wide_calls),
        "LSTM, 96 steps": (Forecaster().eval(), series_calls),
    }
    rows = []
    for case, (model, calls_of) in cases.items():
        calls = [calls_of(library, model) for library in releases.values()]
        for name in calls[0]:
            own = [one[name] for one in calls]
            times = milliseconds([*own, *(bare_passes(model, call) for call in own)], repeats)
            beyond = [times[i] - times[i + len(own)] for i in range(len(own))]
            row = {"model": case, "call": name, "ms": f"{times[0]:.1f}"}
            row |= {f"beyond, {k}": f"{v:.1f}" for k, v in zip(releases, beyond, strict=True)}
            rows.append(row | ({"ratio": f"{beyond[0] / beyond[1]:.2f}"} if beyond[1:] else {}))
    print_table("One row: the call's milliseconds, and those beyond its bare passes", rows)


def every_call(library, model, x):
    metrics, problem = library.metrics, {"target": 0, "activation": "softmax"}
    calls = {}
    for name in ("SufficientMask", "NecessaryMask", "UnifiedMask", "FANSAttribution"):
        method = getattr(library, name)(model, activation="softmax")
        calls[name] = partial(method.explain, x, target=0)
    for name in metrics.__all__:
        function = getattr(metrics, name)
        if (
            inspect.isfunction(function)
            and "attributions" in inspect.signature(function).parameters
        ):
            calls[name] = partial(function, model, x, x.abs(), **problem)
    return calls


def all_calls(library, repeats):
    model, rows = mlp(20), {}
    for batch in (1, 32):
        x = torch.randn(batch, 20, generator=torch.Generator().manual_seed(1))
        for name, call in every_call(library, model, x).items():
            whole, bare = milliseconds([call, bare_passes(model, call)], repeats)
            cells = {f"{batch}: ms": f"{whole:.0f}", f"{batch}: over bare": f"{whole / bare:.1f}x"}
            rows.setdefault(name, {"call": name}).update(cells)
    print_table("An MLP of 20 columns, on one row and on 32", list(rows.values()))


def under_caps(library, n_examples):
    """Six of 200 columns carry a model's output, and the rest add a little noise."""
    generator = torch.Generator().manual_seed(0)
    weights = 0.005 * torch.randn(200, generator=generator)
    weights[torch.randperm(200, generator=generator)[:6]] = 0.5 + torch.rand(6, generator=generator)
    x = 1 + 0.3 * torch.randn(n_examples, 200, generator=generator)
    models = {
        "with gradients": lambda rows: (rows @ weights).square(),
        "without": lambda rows: (rows.detach() @ weights).square(),
    }
    rows = []
    for name, model in models.items():
        rows.append({"model": name})
        for cap in (30, 60, 120, 500, None):
            result = library.SufficientMask(model).explain(x, max_evaluations=cap)
            size, cost = result.size.float().mean(), result.n_evaluations.float().mean()
            rows[-1][f"cap {cap}"] = f"{size:.1f} ({cost:.0f} rows)"
    print_table(f"Mean size of {n_examples} sufficient sets among 200 features", rows)


def long_texts(releases, path, count):
    network, tokenizer, tweets = load_tweets(path)
    model, ends = Logits(network).eval(), tweets[0][0, [0, -1]]
    joined = torch.cat([ids[0, 1:-1] for ids in tweets]).unfold(0, 254, 254)[:count]
    layer, fixed = network.get_input_embeddings(), torch.arange(256) % 255 == 0
    for number, ids in enumerate(joined):
        x = torch.cat([ends[:1], ids, ends[1:]]).unsqueeze(0)
        problem = (x, tokenizer.mask_token_id, int(model(x).argmax()))
        for name, library in releases.items():
            method, start = (
                library.UnifiedMask(model, activation="softmax", layer=layer),
                process_time(),
            )
            result = method.explain(*problem, fixed=fixed, size=0.1)
            gap = result.unified_gap / (result.prediction - result.baseline_prediction).abs()
            cost = f"{process_time() - start:.0f} s, {int(result.n_evaluations)} rows"
            print(f"text {number}, {name}: {cost}, gap {float(gap):.3f} of the way", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["row", "calls", "caps", "text"])
    parser.add_argument("--beside", type=Path)
    parser.add_argument("--tweets", type=Path)
    parser.add_argument("--count", type=int, default=15, help="of repeats, or of examples")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    other = {"other": load(arguments.beside.resolve())} if arguments.beside else {}
    library = load(Path(__file__).resolve().parents[1])
    {
        "row": partial(one_row, {"now": library} | other),
        "calls": partial(all_calls, library),
        "caps": partial(under_caps, library),
        "text": partial(long_texts, {"now": library} | other, arguments.tweets),
    }[arguments.what](arguments.count)


if __name__ == "__main__":
    main()
