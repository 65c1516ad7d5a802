"""``text.explain_answer`` beside ContextCite and Captum, on planted facts and on SQuAD."""

import argparse
import itertools
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from answers_cases import KINDS, planted_case, squad_cases
from answers_peers import Peers
from common import print_table
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from captum_suffnec import text

ALPHAS = {"sufficient": 1, "necessary": 0}
PEERS = {"ContextCite": Peers.context_cite, "Captum": Peers.leave_one_out}
MAX_NEW_TOKENS = 32
FIRST_SEED = 2000  # the default tolerances were chosen on lower ones


class WrongAnswer(Exception):
    """Ends a call before its search."""


def clocked(function, *args, **kwargs):
    start = time.process_time()
    return function(*args, **kwargs), time.process_time() - start


def trace(model, tokenizer, case, **options):
    """Return the result, its CPU seconds, the answer's tokens, and the seconds to generate them."""
    generate, seen = model.generate, []

    def watched(**arguments):
        output, seconds = clocked(generate, **arguments)
        skipped = 1 if model.config.is_encoder_decoder else arguments["input_ids"].shape[1]
        ids = [
            one for one in output.sequences[0, skipped:].tolist() if one != tokenizer.eos_token_id
        ]
        if not case.is_answered_by(tokenizer.decode(ids)):
            raise WrongAnswer
        seen.extend([ids, seconds])
        return output

    options["max_new_tokens"] = MAX_NEW_TOKENS
    with mock.patch.object(model, "generate", watched):
        found = clocked(
            text.explain_answer, model, tokenizer, case.question, case.context, **options
        )
    return *found, *seen


def answered(cases, measure):
    """A table of the records of the cases that the model answers."""
    records, asked = [], 0
    for asked, case in enumerate(cases, 1):  # noqa: B007
        try:
            records.append(measure(case, len(records)))
        except WrongAnswer:
            continue
        print(records[-1], flush=True)
    print(f"\nThe model answers {len(records)} of {asked}.")
    return pd.DataFrame(records)


def planted(model, tokenizer, arguments):
    n = arguments.sentences

    def measure(case, number):
        record, options = {"kind": case.kind}, {}
        if arguments.no_hint:
            options["start"] = torch.rand(1, n, generator=torch.Generator().manual_seed(number))
        if arguments.span and len(case.parts) == 1:
            options["span"] = case.parts[0]
        for name, alpha in ALPHAS.items():
            result, _, ids, _ = trace(model, tokenizer, case, alpha=alpha, **options)
            record[f"{name} exact"] = case.is_exact(result.selected, alpha)
            record[f"{name} tokens"] = result.n_tokens
            if not record[f"{name} exact"]:
                print(f"{result}\nPlanted: {sorted(case.planted)}")
        peers = Peers(model, tokenizer, case, ids)
        record["ContextCite tokens"] = peers.context_cite_tokens()
        record["Captum tokens"] = peers.leave_one_out_tokens()
        for name, scores in PEERS.items() if number < arguments.peers else ():
            top = np.argsort(-scores(peers))[: len(case.planted)]  # told how many to take
            record[f"{name} exact"] = set(top.tolist()) == case.planted
        return record

    seeds = range(FIRST_SEED, FIRST_SEED + arguments.count // len(KINDS))
    table = answered((planted_case(kind, n, seed) for seed in seeds for kind in KINDS), measure)
    rows = []
    for kind, own in [*table.groupby("kind", sort=False), ("all", table)]:
        exact = own.filter(like="exact")
        row = {"fact": kind} | {one: f"{exact[one].sum()} of {exact[one].count()}" for one in exact}
        tokens = own.filter(like="tokens").mean()
        factors = tokens["ContextCite tokens"] / tokens
        rows.append(
            row | {one: f"{tokens[one]:,.0f} ({factors[one]:.1f}x)" for one in tokens.index}
        )
    print_table(f"{n} sentences; in brackets, ContextCite's tokens over these", rows)


def squad(model, tokenizer, arguments):
    def measure(case, number):
        record, results = {}, {}

        def note(method, name, chosen, seconds):
            record[method, name, "holds the sentence"] = float(case.planted <= set(chosen))
            record[method, name, "size"], record[method, name, "s"] = len(chosen), seconds

        for name, alpha in ALPHAS.items():
            results[name], seconds, ids, generating = trace(model, tokenizer, case, alpha=alpha)
            note("ours", name, results[name].selected, seconds)
        if results["sufficient"].status == ["trivial"]:
            print("It needs no context for:", case.question)
            raise WrongAnswer
        peers = Peers(model, tokenizer, case, ids)
        for method, find_scores in PEERS.items() if number < arguments.peers else ():
            scores, seconds = clocked(find_scores, peers)
            for name, result in results.items():
                note(method, name, peers.cut(scores, result), generating + seconds)
        return record

    table = answered(itertools.islice(squad_cases(arguments.squad), arguments.count), measure)
    table.columns = pd.MultiIndex.from_tuples(table.columns)
    for own in (table[["ours"]], table.dropna()):
        rows = own.mean().unstack().rename_axis(["method", "set"]).reset_index()
        print_table(f"Means over {len(own)} questions", rows.to_dict("records"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--squad", type=Path, help="squad.jsonl; without it, facts are planted")
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--count", type=int, default=40, help="the questions that are asked")
    parser.add_argument("--peers", type=int, default=0, help="answers that the peers run on too")
    parser.add_argument("--sentences", type=int, default=32)
    parser.add_argument("--span", action="store_true", help="trace only the planted word")
    parser.add_argument("--no-hint", action="store_true", help="try the sources in random order")
    arguments = parser.parse_args()
    is_causal = not AutoConfig.from_pretrained(arguments.model).is_encoder_decoder
    kind = AutoModelForCausalLM if is_causal else AutoModelForSeq2SeqLM
    model = kind.from_pretrained(arguments.model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    print(f"{arguments.model}, {torch.get_num_threads()} cores, torch {torch.__version__}")
    (squad if arguments.squad else planted)(model, tokenizer, arguments)


if __name__ == "__main__":
    main()
