"""DistilBERT on tweets: searches against the optimum and peers, and two tables of Bharti et al."""

import argparse
import itertools
import math
import random
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from captum.attr import GradientShap, LayerIntegratedGradients, Lime
from common import load_tweets, print_table, timed

from captum_suffnec import NecessaryMask, UnifiedMask, metrics, text

ALPHAS = {"sufficient": 1.0, "necessary": 0.0, "unified": 0.5}
LIME_SAMPLES = 200
MOST_PROVED = 4  # words; no exhaustive search goes further
SHARES = (0.35, 0.3, 0.25, 0.2)


class Tweet:
    """One tweet's problem: its predicted class, with [MASK] as the fill."""

    def __init__(self, model, tokenizer, ids):
        self.model, self.ids = model, ids
        fixed = (ids == tokenizer.cls_token_id) | (ids == tokenizer.sep_token_id)
        self.blank = ids.where(fixed, tokenizer.mask_token_id)
        self.target = int(model(ids).logits.argmax())
        self.options = {"baselines": self.blank, "target": self.target, "fixed": fixed}
        self._known = {}

    def cached_logits(self, rows):
        """The model, run once per distinct row: the sets of one size recur at the next."""
        keys = list(map(tuple, rows.tolist()))
        new = [key for key in dict.fromkeys(keys) if key not in self._known]
        if new:
            self._known.update(zip(new, self.model(torch.tensor(new)).logits, strict=True))
        return torch.stack([self._known[key] for key in keys])

    def optima(self, size):
        method = UnifiedMask(self.cached_logits, activation="softmax")
        sweep = method.sweep(
            self.ids, size=size, solver="exhaustive", internal_batch_size=96, **self.options
        )
        return {name: sweep[alpha] for name, alpha in ALPHAS.items()}

    def scores(self):
        """Token scores of the peers, on the word embeddings."""
        layer = self.model.get_input_embeddings()

        def from_ids(ids):
            return self.model(ids).logits.softmax(1)

        def from_embeddings(embeddings):
            return self.model(inputs_embeds=embeddings).logits.softmax(1)

        ig = LayerIntegratedGradients(from_ids, layer).attribute(self.ids, self.blank, self.target)
        shap = GradientShap(from_embeddings).attribute(
            layer(self.ids), layer(self.blank), n_samples=50, target=self.target
        )
        return {"IG": ig.sum(2).detach(), "GradientShap": shap.sum(2).detach()}


def beam_against_optimum(tweets):
    records = defaultdict(list)
    for tweet in tweets:
        optima, ig = tweet.optima(4), tweet.scores()["IG"]
        for name, alpha in ALPHAS.items():
            options = {"size": 4, **tweet.options}
            exhaustive = UnifiedMask(tweet.cached_logits, alpha=alpha, activation="softmax")
            passes = exhaustive.explain(tweet.ids, solver="exhaustive", **options).n_evaluations
            method = UnifiedMask(tweet.model, alpha=alpha, activation="softmax")
            beam, seconds = timed(method.explain, tweet.ids, solver="beam", **options)
            peer = metrics.unified_gap(
                tweet.model, tweet.ids, ig, alpha=alpha, activation="softmax", **options
            )
            close = optima[name].unified_gap + 0.01
            record = (beam.unified_gap <= close, peer <= close, beam.n_evaluations, passes, seconds)
            records[name].append(list(map(float, record)))
    rows = []
    for name, values in records.items():
        beam, peer, ours, passes, seconds = torch.tensor(values).mean(0).tolist()
        rows.append(
            {
                "problem": name,
                "beam within 0.01": f"{beam:.0%}",
                "IG within 0.01": f"{peer:.0%}",
                "passes": f"{ours:.0f} of {passes:.0f} (1/{passes / ours:.1f})",
                "s per tweet": f"{seconds:.1f}",
            }
        )
    print_table(f"{len(values)} tweets of 15 or 16 tokens, size=4", rows)


def flip_sizes(tweet, tokenizer, sentence):
    """The words to mask until the label changes; infinity where a method finds none."""
    encoded = tokenizer(sentence)
    words = torch.tensor([[0 if word is None else word for word in encoded.word_ids()]])
    fixed, n = tweet.options["fixed"], int(words.max()) + 1

    def logits(kept):
        return tweet.cached_logits(tweet.ids.where(kept.bool()[:, words[0]] | fixed, tweet.blank))

    def cut(scores):
        ranks = scores.flatten().argsort(descending=True).argsort()
        flips = (k for k in range(1, n + 1) if logits(ranks[None] >= k).argmax() != tweet.target)
        return next(flips, math.inf)

    def probabilities(ids):
        return tweet.model(ids).logits.softmax(1)

    method = LayerIntegratedGradients(probabilities, tweet.model.get_input_embeddings())
    ig = method.attribute(tweet.ids, tweet.blank, tweet.target).sum(2).detach() * ~fixed
    with torch.no_grad():
        lime = Lime(lambda kept: logits(kept).softmax(1)).attribute(
            torch.ones(1, n), target=tweet.target, n_samples=LIME_SAMPLES, perturbations_per_eval=50
        )
        sizes = {"LayerIntegratedGradients": cut(torch.zeros(n).index_add(0, words[0], ig[0]))}
        sizes["LIME"] = cut(lime)
    ours = text.explain(tweet.model, tokenizer, sentence, alpha=0, goal="decision")
    sizes["text.explain"] = math.inf if ours.status == ["unmet"] else int(ours.size)
    least = min(sizes.values())
    for size in range(1, min(least - 1, MOST_PROVED - (least == math.inf)) + 1):
        options = {"goal": "decision", "size": size, "solver": "exhaustive"}
        best = NecessaryMask(logits).explain(torch.ones(1, n), **options)
        if best.removed_decision != tweet.target:
            least = size
            break
    trivial = bool(logits(torch.zeros(1, n)).argmax() == tweet.target)
    counts = {"words": n, "passes": int(ours.n_evaluations), "trivial": trivial}
    return sizes | {"optimum": least} | counts


def flips(model, tokenizer, encoded):
    records = []
    for ids in encoded:
        sentence = tokenizer.decode(ids[0], skip_special_tokens=True)
        tweet = Tweet(model, tokenizer, tokenizer(sentence, return_tensors="pt").input_ids)
        records.append(flip_sizes(tweet, tokenizer, sentence))
        print(records[-1], flush=True)
    sizes = {name: np.array([one[name] for one in records]) for name in records[0]}
    words, passes, possible = sizes.pop("words"), sizes.pop("passes"), sizes["optimum"] < math.inf
    print(f"\n{sizes.pop('trivial').sum()} keep their label with every word masked.")
    everywhere = np.isfinite(list(sizes.values())).all(0)
    rows = [
        {
            "method": name,
            "flips": int(np.isfinite(own).sum()),
            "median": np.median(own[possible]),
            f"mean of the {everywhere.sum()} that all flip": own[everywhere].mean(),
            "at the optimum": int((own == sizes["optimum"])[possible].sum()),
        }
        for name, own in sizes.items()
    ]
    title = f"{len(records)} tweets; median {np.median(words)} words, {np.median(passes)} passes"
    print_table(title, rows)


def jaccard(a, b):
    return float((a & b).sum() / (a | b).sum()) if (a | b).any() else 1.0


def agreement(tweets, minutes):
    deadline, values, count = time.monotonic() + 60 * minutes, defaultdict(dict), 0
    for tweet in itertools.takewhile(lambda _: time.monotonic() < deadline, tweets):
        scores, count = tweet.scores(), count + 1
        for share in SHARES:
            sets = {name: result.mask for name, result in tweet.optima(share).items()}
            pairs = list(itertools.combinations(sets, 2))
            size = -(-(tweet.ids.shape[1] - 2) * round(100 * share) // 100)
            for peer, score in scores.items():
                top = score.masked_fill(tweet.options["fixed"], -torch.inf).topk(size).indices
                sets[peer] = torch.zeros_like(score, dtype=torch.bool).scatter_(1, top, True)
                pairs += [(peer, name) for name in ALPHAS]
            for a, b in pairs:
                values[f"{a}, {b}"].setdefault(share, []).append(jaccard(sets[a], sets[b]))

    def interval(samples):
        samples = torch.tensor(samples)
        return f"{samples.mean():.2f} ± {1.96 * samples.std() / len(samples) ** 0.5:.2f}"

    rows = [
        {"sets": pair} | {f"size={share}": interval(by_share[share]) for share in sorted(SHARES)}
        for pair, by_share in values.items()
    ]
    print_table(f"Jaccard index with 95% intervals, {count} tweets", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["beam", "agreement", "flips"])
    parser.add_argument("tweets", type=Path, help="label<TAB>text lines, after a header")
    parser.add_argument("--minutes", type=float, default=20, help="for the agreement tables")
    parser.add_argument("--most-tokens", type=int, default=14, help="for all parts but beam")
    parser.add_argument("--count", type=int, default=20, help="for flips")
    arguments = parser.parse_args()
    model, tokenizer, encoded = load_tweets(arguments.tweets)
    random.Random(0).shuffle(encoded)
    torch.manual_seed(0)
    np.random.seed(0)

    def of_length(lengths):
        return (Tweet(model, tokenizer, ids) for ids in encoded if ids.shape[1] - 2 in lengths)

    if arguments.part == "beam":
        beam_against_optimum(of_length((15, 16)))
    elif arguments.part == "agreement":
        agreement(of_length(range(arguments.most_tokens + 1)), arguments.minutes)
    else:
        short = [ids for ids in encoded if ids.shape[1] - 2 <= arguments.most_tokens]
        flips(model, tokenizer, short[: arguments.count])


if __name__ == "__main__":
    main()
