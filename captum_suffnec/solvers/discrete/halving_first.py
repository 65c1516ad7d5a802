"""The default for many features, dear passes and no gradient."""

from dataclasses import dataclass, replace

from captum_suffnec.core.objective import Objective
from captum_suffnec.solvers.base import Advance, Solution, Solver, best_of, silently
from captum_suffnec.solvers.discrete.halving import Halving

_FEW = 8  # features in a smallest set
_GOOD_ENOUGH = 0.03  # a gap under a size, as a share of the empty set's


@dataclass(frozen=True)
class HalvingFirst(Solver):
    """Halving, and ``then`` a dearer search where the evidence proves to be spread out."""

    name = Halving.name
    then: Solver

    def solve(self, objective: Objective, advance: Advance) -> Solution:
        found = Halving().solve(objective, advance)
        if objective.minimises_size:
            open_ = found.size > _FEW
        else:
            gaps = objective.gaps(found.sets.unsqueeze(1))
            open_ = (gaps > _GOOD_ENOUGH * objective.goal.scale)[:, 0]
        if open_.any():
            part, old = objective[open_], found[open_]
            new = self.then.solve(replace(part, start=old.ranks), silently)
            found[open_] = best_of(part, old, new)
        return found
