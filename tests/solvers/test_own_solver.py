"""The public contract, tried with the solver that the manual shows."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from toys import A, B, chosen, needs_either, randn

from captum_suffnec import FANSAttribution, SufficientMask, UnifiedMask, references, solvers

WEIGHTS = torch.tensor([0.1, 5.0, 0.1, 3.0, 0.2, 0.1])


def linear(x):
    return x @ WEIGHTS


@pytest.fixture(scope="module")
def greedy():
    page = Path(__file__).parents[2] / "docs" / "own-solver.md"
    names = {"__name__": __name__}
    exec(re.search(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[1], names)
    return names["Greedy"]()


@dataclass
class Always(solvers.Solver):
    """Answers with one set, whatever is asked."""

    features: list[int]

    def solve(self, objective, advance):
        sets = torch.zeros_like(objective.allowed)
        sets[:, self.features] = True
        return solvers.Solution.from_sets(objective, sets, WEIGHTS.expand_as(sets))


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        ({}, {1, 3}),
        ({"size": 3}, {1, 3, 4}),
        ({"size": 1, "fixed": torch.arange(6) == 1}, {3}),
        ({"reference": references.Marginal(randn(500, 6))}, {1, 3}),
    ],
)
def test_it_works_through_explain(greedy, options, answer):
    result = UnifiedMask(linear).explain(torch.ones(2, 6), solver=greedy, **options)
    assert [chosen(result.mask, i) for i in range(2)] == [answer] * 2
    assert result.solver == ["Greedy"] * 2 and result.status == ["found"] * 2


def test_it_works_through_a_sweep(greedy):
    sweep = UnifiedMask(needs_either).sweep(torch.ones(1, 6), alphas=[0.5, 1], solver=greedy)
    assert chosen(sweep[0.5].mask) == {A, B} and chosen(sweep[1].mask) in ({A}, {B})


def test_it_works_through_fans(greedy):
    result = FANSAttribution(lambda x: x[:, 2]).explain(3 + randn(1, 6), size=1, solver=greedy)
    assert chosen(result.mask) == {2} and result.solver == ["Greedy"]


def test_a_set_that_misses_the_tolerance_grows_along_its_ranking():
    result = SufficientMask(linear).explain(torch.ones(1, 6), solver=Always([0]))
    assert chosen(result.mask) == {0, 1, 3} and result.status == ["found"]


@pytest.mark.parametrize("cls", [SufficientMask, FANSAttribution])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 1}, "more features than objective.max_size"),
        ({"size": 2, "fixed": torch.arange(6) == 1}, "features outside objective.allowed"),
    ],
)
def test_a_set_that_breaks_its_constraint_is_refused(cls, options, message):
    with pytest.raises(ValueError, match=f"solver Always gave example 0 a set with {message}"):
        cls(linear).explain(torch.ones(1, 6), solver=Always([1, 3]), **options)


@pytest.mark.parametrize(
    "answer", [None, torch.ones(1, 6) > 0, solvers.Solution(torch.arange(6), torch.tensor([2]))]
)
def test_an_answer_of_the_wrong_shape_is_refused(answer):
    class Careless(solvers.Solver):
        def solve(self, objective, advance):
            return answer

    with pytest.raises(TypeError, match="Careless must return a Solution for 1 examples of 6"):
        SufficientMask(linear).explain(torch.ones(1, 6), solver=Careless())
