"""The keywords that each attribution class takes, and those that it refuses with a cure."""

from typing import Annotated, Any

from captum_suffnec.core.constraints import DEFAULT_SIZE
from captum_suffnec.interface.keywords import (
    CaptumKeywords,
    ExplainKeywords,
    GameKeywords,
    Keyword,
    MaskKeywords,
    PoolKeywords,
    SearchKeywords,
    SizeKeywords,
    StartKeywords,
)

NO_SIZE = {
    "size": ValueError("alternatives needs a test of sufficiency: pass atol or rtol, not size.")
}
NO_TOLERANCE = dict.fromkeys(
    ("atol", "rtol"),
    ValueError("FANS takes a size, not atol or rtol: the full set always scores 1."),
)
NO_START = {
    "start": TypeError("start is for UnifiedMask: an AmortizedMask starts from its network.")
}
NO_SINGLE_SIZE = {
    "size": TypeError("One fit serves a range of sizes: pass sizes=(low, high), not size.")
}


class SweepKeywords(CaptumKeywords, ExplainKeywords, total=False):
    """Every argument of ``explain`` after the inputs."""


class AlternativesKeywords(CaptumKeywords, MaskKeywords, StartKeywords, total=False):
    """The same, less ``size``."""


class ScoreKeywords(CaptumKeywords, PoolKeywords, GameKeywords, total=False):
    """The problem and the pool."""


class FANSKeywords(PoolKeywords, GameKeywords, SearchKeywords, total=False):
    """The keywords of ``FANSAttribution.explain``."""

    size: Annotated[
        int | float | None,
        Keyword("At most this many features (int), or this fraction, rounded up.", DEFAULT_SIZE),
    ]
    robust: Annotated[
        bool | None,
        Keyword(
            "Whether to keep the set to a few compact regions, and report on it under other fills "
            "and views. Default: yes for float inputs with ``smooth_dims``."
        ),
    ]


class FitKeywords(CaptumKeywords, GameKeywords, total=False):
    """The problem that a network is trained for."""

    robust: Annotated[
        bool | None,
        Keyword(
            "Whether steps take turns among the reference and the other fills and views that a "
            "robust set must stand. Default: yes for float inputs with ``smooth_dims``."
        ),
    ]
    device: Annotated[Any, Keyword("Where batches go. Default: to the model's parameters.")]
    distributed: Annotated[
        bool | None,
        Keyword(
            "Under ``torchrun``, whether every process makes this call. Default: work alone "
            "unless all of them make it within 20 seconds."
        ),
    ]


class ProposalKeywords(SizeKeywords, MaskKeywords, total=False):
    """The keywords of ``AmortizedMask.explain``."""

    refine: Annotated[
        int,
        Keyword(
            "Gradient steps on each example, from the proposal. Or name a ``solver`` to run from "
            'it: under ``"auto"``, none does.',
            0,
        ),
    ]
