"""Each shared argument's type, default and description, written once.

A callable takes a group as ``**options: Unpack[Group]``, which type checkers read, and
``signatures.public`` shows it to ``help``. A keyword that joins a group reaches them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from torch import nn

from captum_suffnec.core.arguments import TensorOrTuple
from captum_suffnec.core.distance import DistanceFunction
from captum_suffnec.core.model.decision import ClassNames
from captum_suffnec.core.model.readout import Activation
from captum_suffnec.references import Reference
from captum_suffnec.solvers import Solver

Dims = int | Sequence[int | Sequence[int] | None] | None


@dataclass(frozen=True)
class Keyword:
    """A keyword's description, and the default of the function that finally receives it."""

    description: str
    default: Any = None


class OutputKeywords(TypedDict, total=False):
    """How the model's output is read."""

    activation: Annotated[
        Activation,
        Keyword(
            'None explains the output as it is. ``"softmax"`` and ``"sigmoid"`` say that it '
            "holds logits, and explain the probability. A callable is applied to it."
        ),
    ]
    distance: Annotated[
        DistanceFunction | None,
        Keyword(
            "rho; takes two batches of predictions and returns one value per row. "
            "Default: ``|a - b|``, or the Euclidean norm for a vector."
        ),
    ]


class ModelKeywords(OutputKeywords, total=False):
    """What the attribution classes take when constructed."""

    layer: Annotated[
        nn.Module | None, Keyword("A module whose output holds the features, such as an embedding.")
    ]


class CaptumKeywords(TypedDict, total=False):
    """What Captum's own methods take after the inputs."""

    baselines: Annotated[Any, Keyword("What replaces a removed feature, as in Captum. Default: 0.")]
    target: Annotated[
        Any,
        Keyword(
            'The output to explain, as in Captum, or ``"all"`` for the whole of it. Default: the '
            'predicted class with ``activation="softmax"`` and no ``distance``, else the whole.'
        ),
    ]
    additional_forward_args: Annotated[
        Any,
        Keyword(
            "Passed after the inputs and never masked. A tensor, array or list with one entry per "
            "example follows its example, also inside a dict."
        ),
    ]
    feature_mask: Annotated[
        Any, Keyword("Integer ids that group elements into features, as in Captum.")
    ]


class FeatureKeywords(TypedDict, total=False):
    """What the features are, and how one is removed."""

    reference: Annotated[
        Reference | tuple[Reference | None, ...] | None,
        Keyword(
            "An object from ``captum_suffnec.references``, instead of ``baselines``. "
            "For a tuple of inputs, one per input."
        ),
    ]
    fixed: Annotated[
        Any,
        Keyword(
            "Bool, broadcast to the input: always kept, never chosen or counted. "
            "For a tuple of inputs, one per input."
        ),
    ]
    layout: Annotated[
        str | tuple[str | None, ...] | None,
        Keyword(
            "A letter for each dimension: B (batch), T (time), C (channels) and D, H, W (space), "
            'as in ``"BTC"`` or ``"BCT"`` for a series and ``"BTCHW"`` for a video. It sets the '
            "defaults of the next two. For a tuple of inputs, one per input."
        ),
    ]
    shared_dims: Annotated[
        Dims,
        Keyword(
            "Dimensions that one feature spans. Default: the channels of a 4-D or 5-D input. "
            "For a tuple of inputs, one entry per input."
        ),
    ]
    smooth_dims: Annotated[
        Dims,
        Keyword(
            "Dimensions in space or time. Default: all others of a 4-D or 5-D input. "
            "For a tuple of inputs, one entry per input."
        ),
    ]


class DrawKeywords(TypedDict, total=False):
    """How often a sampled reference is drawn from."""

    n_samples: Annotated[
        int | None,
        Keyword(
            "Draws from a sampled reference; a search takes as many again to validate, and to "
            "report. For FANS, the noisy copies in the default pool."
        ),
    ]


class ProgressKeywords(TypedDict, total=False):
    """What is shown during a call. ``public`` acts on it, so no function receives it."""

    show_progress: Annotated[
        bool | None,
        Keyword(
            "Whether to show a bar that counts the model's passes. Default: in a terminal or "
            "notebook, from two seconds into the call until its end."
        ),
    ]


class RunKeywords(ProgressKeywords, total=False):
    """How the model is run."""

    internal_batch_size: Annotated[
        int | None, Keyword("The most rows in one forward pass. The default bounds memory.")
    ]
    seed: Annotated[int, Keyword("Of a private generator: global random state is untouched.", 0)]


class GameKeywords(FeatureKeywords, DrawKeywords, RunKeywords, total=False):
    """The problem, less Captum's arguments and those of a class's constructor."""


class ProblemKeywords(CaptumKeywords, ModelKeywords, GameKeywords, total=False):
    """The whole problem, for ``open_game``."""


class ToleranceKeywords(TypedDict, total=False):
    """When a set is good enough."""

    atol: Annotated[
        float | None,
        Keyword("A set passes if its gap is at most ``atol + rtol * rho(f(x), f_empty)``."),
    ]
    rtol: Annotated[float | None, Keyword("See ``atol``. Default: 0.1 if neither is given.")]


class GoalKeywords(TypedDict, total=False):
    """What counts as success."""

    goal: Annotated[
        str,
        Keyword(
            '``"match"``: keeping the set gives f(x), and removing it gives f_empty. ``"reach"``: '
            'they may also go past those. ``"decision"``: keeping it keeps the model\'s own '
            "decision, whatever the ``target``, and removing it changes that. A decision takes no "
            "tolerance, and an ``alpha`` between 0 and 1 asks for both.",
            "match",
        ),
    ]
    boundary: Annotated[
        float | None,
        Keyword(
            "The decision is whether the one explained output is above this. Default: 0.5 under "
            "a sigmoid, and otherwise the decision is the largest output."
        ),
    ]
    rival: Annotated[
        Any,
        Keyword(
            "The class that removing the set must change the decision to: an index or a name, or "
            "one for each example. Default: any other."
        ),
    ]
    precision: Annotated[
        float | None,
        Keyword(
            "The share of a sampled reference's draws on which the decision must stay. To count "
            "as changed, it must change on most. Default: 0.95."
        ),
    ]


class SizeKeywords(TypedDict, total=False):
    """How large a set may be."""

    size: Annotated[
        int | float | None,
        Keyword(
            "Find the best set of at most this many features (int), or of this fraction, "
            "rounded up (float). Default: find the smallest set that meets the tolerance."
        ),
    ]


class BudgetKeywords(TypedDict, total=False):
    """What a search may cost."""

    max_evaluations: Annotated[
        int | None,
        Keyword(
            "The most rows that the model is given for one example, those of the report included. "
            'A search that reaches it returns its best set so far, never as ``"optimal"``.'
        ),
    ]


class SearchKeywords(BudgetKeywords, total=False):
    """How a set is searched for, and named."""

    solver: Annotated[
        str | Solver,
        Keyword(
            '``"auto"``, ``"gumbel"``, ``"swap"``, ``"beam"``, ``"halving"``, ``"exhaustive"`` or '
            "an object from ``captum_suffnec.solvers``.",
            "auto",
        ),
    ]
    feature_names: Annotated[
        Sequence[str] | None,
        Keyword("One name per feature, for the printed result. Named columns are matched to them."),
    ]
    class_names: Annotated[
        ClassNames | None,
        Keyword(
            "One name per class, or a dict from index to name, for plots. Default: the "
            "``id2label`` of a Hugging Face model's config."
        ),
    ]


class StartKeywords(TypedDict, total=False):
    """Where a search begins."""

    start: Annotated[
        TensorOrTuple | None,
        Keyword(
            "Any attribution, or a bool set, for the search to start from. The result is no "
            "worse than its top features."
        ),
    ]


class RobustKeywords(TypedDict, total=False):
    """Whether a set must stand the checks."""

    robust: Annotated[
        bool | None,
        Keyword(
            "Whether the set must also work under other fills and views, so that it is evidence "
            "and no artefact of masking. Default: yes for float inputs with ``smooth_dims``. "
            "False asks about the given reference alone."
        ),
    ]


class MaskKeywords(
    RobustKeywords, GoalKeywords, ToleranceKeywords, GameKeywords, SearchKeywords, total=False
):
    """What every search for a sufficient or necessary set takes."""


class ExplainKeywords(SizeKeywords, MaskKeywords, StartKeywords, total=False):
    """The keywords of ``UnifiedMask.explain``."""


class RankKeywords(TypedDict, total=False):
    """How scores become a ranking."""

    absolute: Annotated[bool, Keyword("Rank by magnitude, not by signed score.", False)]


class TopKeywords(RankKeywords, total=False):
    """How a ranking becomes a set."""

    size: Annotated[
        int | float | None,
        Keyword(
            "The set is this many top features (int), or this fraction, rounded up (float). "
            "Default: 0.1."
        ),
    ]


class CutKeywords(TopKeywords, total=False):
    """How scores become a set, by rank or by value."""

    threshold: Annotated[
        float | None, Keyword("Instead of ``size``: the set is the features that score above it.")
    ]
    normalize: Annotated[
        bool, Keyword("Apply ``threshold`` where the top 1% of non-zero scores are 1.", False)
    ]


class RankingKeywords(RankKeywords, ProblemKeywords, total=False):
    """The keywords of a metric of a ranking."""


class SetKeywords(CutKeywords, ProblemKeywords, total=False):
    """The keywords of a metric of one set: what ``open_sets`` takes."""


class PoolKeywords(TypedDict, total=False):
    """The samples on which FANS tests a set."""

    samples: Annotated[
        Any,
        Keyword(
            "The pool: ``(n, ...)`` rows, or ``(B, n, ...)`` for one per example. The input is "
            "added unless it is among them. Default: ``n_samples`` (32) noisy copies of the input."
        ),
    ]
    noise: Annotated[
        float | None,
        Keyword(
            "Of those copies, relative to the input's distance from the baseline (default 0.2). "
            "For integer and binary inputs, the chance of a swap to the baseline (default 0.05)."
        ),
    ]
    radius: Annotated[
        float | None,
        Keyword("b, of both neighbourhoods. Default: chosen from Scott's rule upward."),
    ]
    threshold: Annotated[
        float | None,
        Keyword(
            "c, the least move of the output that counts as a change. Default: chosen from the "
            "level of faint noise upward."
        ),
    ]
    resample_size: Annotated[
        int | None, Keyword("Evaluate only this many samples per neighbourhood; 10 or more.")
    ]


# A parameter that is spelt out in a signature takes its description from these two.
DESCRIBED_BY = (ExplainKeywords, ProblemKeywords, RankKeywords)
ARGUMENTS = {
    "forward_func": "The model, or any function of the inputs with one output per row.",
    "inputs": "A tensor or a tuple of tensors, batch first.",
    "attributions": "Scores that broadcast to the inputs; a feature's score is the sum over its "
    "elements, or the value that they repeat. Signed effects are negated where f(x) is below "
    "f_empty, so that its evidence ranks first. Where one set is judged, bool tensors are "
    "that set, and are not cut.",
    "alpha": "The weight of sufficiency, from 0 (necessary only) to 1 (sufficient only).",
    "return_stderr": "Also return the standard error under a sampled reference.",
    "sizes": "Rising counts (int) or fractions (float) of the features. Default: 0, 5%, ..., 100%.",
    "max_sets": "The most supersets to try. If there are more, as many are sampled, evenly over "
    "their sizes.",
    "mean": "With ``std``, the normalisation to undo, to get back to [0, 1]. Without them, the "
    "image is stretched to its own range.",
    "std": "See ``mean``.",
}

# What every callable that takes a group may raise, because each of them runs the model.
ERRORS = {
    "TypeError": "A keyword is unknown, or an argument or the model's output has the wrong type.",
    "ValueError": "An argument is out of range or does not fit the inputs; or the model returns "
    "NaN or infinity, is not deterministic, or depends on its batch.",
    "RuntimeError": "The model fails on the inputs.",
}
