"""The explainer that is trained once."""

from collections.abc import Callable
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from typing_extensions import Unpack

from captum_suffnec.amortized.files import load_network, save_network
from captum_suffnec.amortized.fitting import Fitting, check_network
from captum_suffnec.amortized.layout import Layout
from captum_suffnec.amortized.loss import Recipe
from captum_suffnec.amortized.networks import default_network
from captum_suffnec.amortized.proposal import Proposal
from captum_suffnec.amortized.removal import FittedRemoval
from captum_suffnec.attr.base import SetAttribution, logged
from captum_suffnec.attr.keywords import NO_SINGLE_SIZE, NO_START, FitKeywords, ProposalKeywords
from captum_suffnec.core.arguments import TensorOrTuple, format_inputs
from captum_suffnec.core.distance import DistanceFunction
from captum_suffnec.core.explanation import Explanation
from captum_suffnec.core.model.calling import borrowed
from captum_suffnec.core.model.readout import Activation
from captum_suffnec.core.sides import check_alpha
from captum_suffnec.interface.signatures import public
from captum_suffnec.solvers import Gumbel, Penalties, Solver
from captum_suffnec.solvers.auto import read_solver
from captum_suffnec.validation import check_count

# Arguments that hold code, which no file stores.
_CODE = ("network", "activation", "distance", "layer")


@public()
class AmortizedMask(SetAttribution):
    """Trains a network to propose sets, so that each explanation takes one pass of it.

    The network is told the target and the size, so one fit serves them all. Every set is
    verified on the model, like those of :class:`UnifiedMask`.

    Args:
        forward_func: The model. Training needs its gradients, and leaves it unchanged.
        network: Your own module, which :meth:`fit` trains in place. It is called with the
            inputs and a :class:`Condition`, and returns scores that broadcast to the inputs.
            Default: a small U-Net along ``smooth_dims``, or else an MLP.

    Attributes:
        history: The ``step`` and ``validation_gap`` of each validation in the last fit.

    Raises:
        TypeError: ``network`` has no parameters to train, or does not take a condition.
        ValueError: ``alpha`` is outside [0, 1], or ``activation`` is unknown.

    Example:
        >>> explainer = AmortizedMask(model, activation="softmax").fit(training_images)
        >>> result = explainer.explain(x, target=3, size=0.1)
    """

    def __init__(
        self,
        forward_func: Callable[..., Any],
        *,
        alpha: float = 0.5,
        network: nn.Module | None = None,
        activation: Activation = None,
        distance: DistanceFunction | None = None,
        layer: nn.Module | None = None,
    ) -> None:
        super().__init__(forward_func, activation=activation, distance=distance, layer=layer)
        check_network(network)
        self.alpha, self.network, self._own_network = check_alpha(alpha), network, network
        self.history: list[dict[str, float]] = []
        self._layout: Layout | None = None
        self._removal = FittedRemoval()

    @public(refuses=NO_SINGLE_SIZE)
    def fit(
        self,
        data: Any,
        *,
        steps: int | None = None,
        epochs: int | None = None,
        batch_size: int = 32,
        learning_rate: float = 3e-3,
        sizes: tuple[float, float] = (0.025, 0.4),
        leak_penalty: float = 1.0,
        penalties: Penalties | None = None,
        validation: Any = None,
        checkpoint: str | PathLike[str] | None = None,
        **options: Unpack[FitKeywords],
    ) -> "AmortizedMask":
        """Train the network. Under ``torchrun``, the processes share each batch.

        Args:
            data: A tensor, a tuple of tensors, a ``Dataset``, a ``DataLoader`` or a list of
                batches. Labels are ignored.
            steps: Gradient steps. Default: 12,000 with ``smooth_dims``, else 2,000.
            epochs: Passes over the data, instead of ``steps``.
            batch_size: Examples per step, over all processes. A loader's own is not used.
            learning_rate: AdamW's highest rate.
            sizes: The least and the greatest fraction of features to train on.
            leak_penalty: Along ``smooth_dims``, the weight against sets whose shape alone
                gives the prediction on other inputs. 0 turns it off.
            penalties: Train the paper's L1 and TV form, in place of an area budget.
            validation: Data to validate on. Default: a tenth of ``data``, up to 256 examples.
            checkpoint: A file that keeps the run. The same call resumes from it.
            seed: For the first weights, the batches and the noise.
            target: One target trains for that output alone. Default: any output is served.

        Returns:
            This object, with the weights that validated best.

        Raises:
            ValueError: The model has no gradient to its inputs, or ``checkpoint`` holds
                another run.
        """
        problem: dict[str, Any] = dict(options)
        seed = problem.pop("seed", 0)
        recipe = Recipe(self.alpha, sizes, leak_penalty, penalties)
        fitting = Fitting(self.forward_func, self._model_options, problem, recipe, seed)
        self.network, self._layout, self._removal, self.history = fitting.run(
            self._own_network,
            (data, validation),
            (steps, epochs, batch_size, learning_rate),
            None if checkpoint is None else Path(checkpoint),
        )
        return self

    @logged
    @public(refuses=NO_START)
    def attribute(
        self,
        inputs: TensorOrTuple,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        **options: Unpack[ProposalKeywords],
    ) -> TensorOrTuple:
        """Return the ``attributions`` of :meth:`explain`, and warn where its status is a caveat.

        Returns:
            Float tensors shaped like the inputs, in [0, 1]. They rank the features, and
            exceed 0.5 exactly on the chosen set.
        """
        return self._attributions(
            self.explain(
                inputs, baselines, target, additional_forward_args, feature_mask, **options
            )
        )

    @public(refuses=NO_START)
    def explain(
        self,
        inputs: TensorOrTuple,
        baselines: Any = None,
        target: Any = None,
        additional_forward_args: Any = None,
        feature_mask: Any = None,
        **options: Unpack[ProposalKeywords],
    ) -> Explanation:
        """Propose each example's set, and verify it on the model.

        ``baselines``, ``reference``, ``fixed`` and ``feature_mask`` default to those of
        :meth:`fit`. The network does not see ``additional_forward_args``, and a group's score is
        the mean of its elements'.

        Args:
            inputs: Shaped like the training data.

        Returns:
            Each example's set, with its gaps as measured on the model and its status.

        Raises:
            ValueError: This object is not fitted, or was fitted on other shapes; both ``refine``
                and ``solver`` are given; or an argument of :meth:`fit` is left out that differed
                by example, or that the loaded file could not hold.
        """
        network, layout = self._fitted()
        tensors = format_inputs(inputs)
        if self.layer is None:  # before the model fails on them less clearly
            layout.check_shapes([x.shape for x in tensors], "inputs")
        given: dict[str, Any] = dict(options)
        if given.get("shared_dims") is None and given.get("smooth_dims") is None:
            given["shared_dims"] = tuple(layout.shared_dims)
            given["smooth_dims"] = tuple(layout.smooth_dims)
        refiner = _refiner(given.pop("refine", 0), options.get("solver", "auto"))
        given |= {
            "baselines": baselines,
            "target": target,
            "additional_forward_args": additional_forward_args,
            "feature_mask": feature_mask,
            "solver": Proposal(network, layout, refiner),
        }
        given = self._removal.complete(given)
        device = tensors[0].device
        with self._call(inputs, **given) as call, borrowed(network.to(device), device):
            layout.check(call.game, "inputs")
            return call.present(*call.find([self.alpha]))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the network and its settings to a versioned ``.npz`` archive, without pickle.

        It includes the ``baselines``, ``fixed`` and ``feature_mask`` of :meth:`fit`, if they suit
        any example. A ``reference`` is not stored: pass it to each call of a loaded explainer.

        Args:
            path: The file to write.

        Raises:
            ValueError: This object is not fitted.
        """
        network, layout = self._fitted()
        named = self.activation if isinstance(self.activation, str) else None
        given = self._model_options | {"network": self._own_network}
        settings = {
            "alpha": self.alpha,
            "activation": named,
            "needs": [name for name in _CODE if not isinstance(given[name], str | None)],
            "layout": asdict(layout),
            "history": self.history,
        }
        save_network(Path(path), settings, network, self._removal)

    @classmethod
    @public()
    def load(
        cls,
        path: str | PathLike[str],
        forward_func: Callable[..., Any],
        *,
        network: nn.Module | None = None,
        activation: Activation = None,
        distance: DistanceFunction | None = None,
        layer: nn.Module | None = None,
    ) -> "AmortizedMask":
        """Read what :meth:`save` wrote.

        A file holds no code: pass whichever of ``network``, ``distance``, ``layer`` and a
        callable ``activation`` the saved object was constructed with.

        Args:
            path: The file.
            forward_func: The model, which the file does not hold.
            network: A module built like the saved object's own.
            activation: Default: the saved one, if it had a name.

        Returns:
            A fitted explainer.

        Raises:
            ValueError: The file is not a saved network of a known version, code that it needs
                is missing, or ``network`` does not match its weights.
        """
        settings, weights, removal = load_network(Path(path))
        activation = settings["activation"] if activation is None else activation
        code: dict[str, Any] = dict(zip(_CODE, (network, activation, distance, layer), strict=True))
        missing = [name for name in settings["needs"] if code[name] is None]
        if missing:
            raise ValueError(
                f"{path} was saved with its own {' and '.join(missing)}, and a file holds no "
                "code: pass the same to load."
            )
        explainer = cls(forward_func, alpha=settings["alpha"], **code)
        layout = Layout(**settings["layout"])
        network = default_network(layout) if network is None else network
        _fill(network, weights, path)
        explainer.network, explainer._layout = network, layout
        explainer.history, explainer._removal = settings["history"], removal
        return explainer

    def _fitted(self) -> tuple[nn.Module, Layout]:
        if self.network is None or self._layout is None:
            raise ValueError(
                "This AmortizedMask is not fitted: call fit(data) first, or use "
                "AmortizedMask.load(path, model)."
            )
        return self.network, self._layout


def _refiner(refine: int, solver: str | Solver) -> Solver | None:
    check_count(refine, "refine", least=0)
    chosen = read_solver(solver)
    if refine and chosen:
        raise ValueError("Pass refine or solver, not both: refine=n is solvers.Gumbel(steps=n).")
    return Gumbel(steps=refine) if refine else chosen


def _fill(network: nn.Module, weights: dict[str, Tensor], path: str | PathLike[str]) -> None:
    def shapes(values: dict[str, Tensor]) -> dict[str, Any]:
        return {name: getattr(value, "shape", None) for name, value in values.items()}

    if shapes(network.state_dict()) != shapes(weights):
        raise ValueError(f"network does not match the weights in {path}: pass one built alike.")
    network.load_state_dict(weights)
