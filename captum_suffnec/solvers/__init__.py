"""How a set is searched for. Pass a name or a configured object as ``solver=``."""

from captum_suffnec.core.objective import Objective
from captum_suffnec.solvers.base import Solution, Solver
from captum_suffnec.solvers.discrete.beam import Beam
from captum_suffnec.solvers.discrete.exhaustive import Exhaustive
from captum_suffnec.solvers.discrete.halving import Halving
from captum_suffnec.solvers.discrete.swap import Swap
from captum_suffnec.solvers.gradient.gumbel import Gumbel, PenalizedGumbel
from captum_suffnec.solvers.gradient.penalized import Penalties

__all__ = [
    "Beam",
    "Exhaustive",
    "Gumbel",
    "Halving",
    "Objective",
    "PenalizedGumbel",
    "Penalties",
    "Solution",
    "Solver",
    "Swap",
]
