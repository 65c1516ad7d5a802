"""LightGBM on the Adult census table: our sets beside TreeSHAP's, the optimum and Anchors.

A set passes if the decision stays on 95% of the background rows when they are given its values.
Every set here is judged by this file's own passes over the whole background.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from common import print_table

from captum_suffnec import tabular

PRECISION, SLACK = 0.95, 0.01


def cpu_timed(function, *args):
    start = time.process_time()
    return function(*args), time.process_time() - start


def load(path, count, seed):
    table = pd.read_csv(path).sample(frac=1, random_state=seed)
    labels = table.pop("income")
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    model = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1).fit(table[count:], labels[count:])
    return model, table[:count], table[count:]


def encoded(table):
    """The booster's own encoding, which spares the peers the time of a DataFrame."""
    return table.apply(lambda one: one.cat.codes if one.dtype == "category" else one).to_numpy(
        float
    )


class Judge:
    def __init__(self, model, background):
        self.booster, self.donors = model.booster_, encoded(background)

    def decide(self, rows):
        return (self.booster.predict(rows, num_threads=1) > 0.5).astype(int)

    def shares(self, row, sets, count=None):
        rows = np.where(sets[:, None], row, self.donors[:count])
        decisions = self.decide(rows.reshape(-1, len(row))).reshape(len(sets), -1)
        return (decisions == self.decide(row[None])).mean(1)

    def first_passing(self, row, sets):
        """Sets that fail on the first donors by 4 standard errors are spared the rest."""
        for count in (16, 64, 256, 1024):
            error = (PRECISION * (1 - PRECISION) / count) ** 0.5
            sets = sets[self.shares(row, sets, count) >= PRECISION - 4 * error]
            if not len(sets):
                return None
        return next((one for one in sets if self.shares(row, one[None])[0] >= PRECISION), None)

    def optimum(self, row):
        for size in range(len(row) + 1):
            choices = itertools.combinations(range(len(row)), size)
            sets = np.array([np.isin(range(len(row)), one) for one in choices])
            if self.first_passing(row, sets) is not None:
                return size

    def tree_shap(self, row):
        """The shortest prefix that passes, of the columns ranked by their push to the decision."""
        values = self.booster.predict(row[None], pred_contrib=True, num_threads=1)[0, :-1]
        ranks = np.argsort(np.argsort(values * (1 - 2 * self.decide(row[None]))))
        return self.first_passing(row, ranks < np.arange(len(row) + 1)[:, None]).sum()


def anchors(judge, model, background, rows):
    """Its default search, on arrays: its fastest way to call this model."""
    from anchor.anchor_tabular import AnchorTabularExplainer

    categories = {
        place: [*column.cat.categories, "missing"]
        for place, (_, column) in enumerate(background.items())
        if column.dtype == "category"
    }
    donors, rows = judge.donors.copy(), rows.copy()
    for table, (place, names) in itertools.product((donors, rows), categories.items()):
        table[table[:, place] < 0, place] = len(names) - 1  # to the booster, unseen is missing
    explainer = AnchorTabularExplainer(model.classes_, list(background), donors, categories)
    np.random.seed(0)
    return [explainer.explain_instance(row, judge.decide, threshold=PRECISION) for row in rows]


def from_frame_to_csv(model, rows, background):
    result = tabular.explain(model, rows, background, alpha=1, precision=PRECISION)
    with tempfile.TemporaryDirectory() as folder:
        result.to_csv(Path(folder) / "sets.csv")
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the Adult table as CSV, with the label income")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--optimum", type=int, default=25, help="rows of each class")
    parser.add_argument("--anchors", type=int, default=500, help="rows; needs anchor-exp")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    model, rows, background = load(arguments.table, arguments.count, arguments.seed)
    result, seconds = cpu_timed(from_frame_to_csv, model, rows, background)
    print(f"{len(rows)} rows, {len(background)} background rows: {seconds:.1f} s", flush=True)
    judge, x = Judge(model, background), encoded(rows)
    if count := min(arguments.anchors, len(x)):
        _, theirs = cpu_timed(anchors, judge, model, background, x[:count])
        ours, theirs = seconds / len(x), theirs / count
        times = {"ours": ours, f"Anchors ({count} rows)": theirs, "ratio": theirs / ours}
        print_table("Seconds of one core per row", [times])
    masks, size, table = result.mask.numpy(), result.size.numpy(), []
    shares = np.array(
        [judge.shares(row, mask[None])[0] for row, mask in zip(x, masks, strict=True)]
    )
    for decision, label in enumerate(model.classes_):
        own = np.flatnonzero(result.decision.numpy() == decision)
        few = own[: arguments.optimum]
        table.append(
            {
                "decision": label,
                "rows": len(own),
                "hold to 0.01": (shares[own] >= PRECISION - SLACK).mean(),
                "hold at 0.95": (shares[own] >= PRECISION).mean(),
                "least share": shares[own].min(),
                "mean size": size[own].mean(),
                "TreeSHAP's": np.mean([judge.tree_shap(row) for row in x[own]]),
                f"first {arguments.optimum}: ours": size[few].mean(),
                "their optimum": np.mean([judge.optimum(row) for row in x[few]]),
            }
        )
    print_table("Sets that keep the decision", table)


if __name__ == "__main__":
    main()
