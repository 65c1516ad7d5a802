"""How a set is searched for. Pass a name or a configured object as ``solver=``."""

from captum_suffnec.solvers.base import Solver
from captum_suffnec.solvers.beam import Beam
from captum_suffnec.solvers.exhaustive import Exhaustive
from captum_suffnec.solvers.gumbel import Gumbel, PenalizedGumbel
from captum_suffnec.solvers.penalized import Penalties
from captum_suffnec.solvers.swap import Swap

__all__ = ["Beam", "Exhaustive", "Gumbel", "PenalizedGumbel", "Penalties", "Solver", "Swap"]
