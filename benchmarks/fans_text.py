"""The rows and the PNS of FANS's default search on sentences of 20 tokens, beside a full search."""

import argparse
from pathlib import Path

import torch
from common import Logits, load_tweets, print_table
from torch import nn

from captum_suffnec import FANSAttribution

LENGTH = 20


class SmallTransformer(nn.Module):
    """One layer, so that trying every set takes seconds."""

    def __init__(self, words, width=32):
        super().__init__()
        self.embedding, self.head = nn.Embedding(words, width), nn.Linear(width, 2)
        self.layer = nn.TransformerEncoderLayer(width, 2, 64, 0.0, batch_first=True)

    def forward(self, ids):
        return self.head(self.layer(self.embedding(ids)).mean(1))


def train_small(tweets, labels, tokenizer):
    """Fit the tweets' labels while tokens are masked at random."""
    torch.manual_seed(0)
    ids = nn.utils.rnn.pad_sequence([one[0] for one in tweets], batch_first=True)
    model = SmallTransformer(len(tokenizer))
    optimiser = torch.optim.Adam(model.parameters(), 5e-3, fused=True)
    for batch in torch.randint(len(ids), (200, 32)):
        masked = torch.rand(ids[batch].shape) < 0.5 * torch.rand(32, 1)
        optimiser.zero_grad()
        logits = model(ids[batch].masked_fill(masked, tokenizer.mask_token_id))
        nn.functional.cross_entropy(logits, labels[batch]).backward()
        optimiser.step()
    return model.eval()


def measure(model, layer, x, mask_token, size, solver):
    ends = torch.arange(LENGTH) % (LENGTH - 1) == 0
    method = FANSAttribution(model, activation="softmax", layer=layer)
    result = method.explain(x, baselines=mask_token, fixed=ends, size=size, solver=solver)
    rows = result.n_evaluations
    return {"mean rows": int(rows.float().mean()), "most rows": int(rows.max())} | {
        "PNS": result.pns.mean().item()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tweets", type=Path, help="a file of label<TAB>text lines, with a header")
    parser.add_argument("--count", type=int, default=12)
    parser.add_argument("--size", type=int, default=2)
    parser.add_argument("--distilbert", action="store_true", help="in place of a small model")
    parser.add_argument("--solvers", nargs="+", default=["auto", "exhaustive"])
    parser.add_argument("--on", nargs="+", default=["ids", "embeddings"])
    arguments = parser.parse_args()
    network, tokenizer, tweets = load_tweets(arguments.tweets)
    x = torch.cat([ids for ids in tweets if ids.shape[1] == LENGTH][: arguments.count])
    model, embedding = Logits(network).eval(), network.get_input_embeddings()
    if not arguments.distilbert:
        names = [line.split("\t")[0] for line in arguments.tweets.read_text().splitlines()[1:]]
        model = train_small(tweets, torch.tensor([n == names[0] for n in names]).long(), tokenizer)
        embedding = model.embedding
    layers, mask_token = {"ids": None, "embeddings": embedding}, tokenizer.mask_token_id
    rows = [
        {"on": on, "solver": solver}
        | measure(model, layers[on], x, mask_token, arguments.size, solver)
        for on in arguments.on
        for solver in arguments.solvers
    ]
    print_table(f"{len(x)} tweets of {LENGTH} tokens, size {arguments.size}", rows)


if __name__ == "__main__":
    main()
