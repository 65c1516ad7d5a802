"""Reading estimators, boosters, modules and functions as one function from a table to scores."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

# What boosters call the columns of an array.
_PLACEHOLDER = re.compile(r"Column_\d+")


@dataclass(frozen=True)
class Scorer:
    """``score`` gives ``(rows, classes)`` scores for a classifier, and else the model's output."""

    score: Callable[[Any], Any]
    classes: list[Any] | None = None  # their labels, if the model has its own
    classifies: bool = False
    gives_logits: bool = False


def fitted_names(model: Any) -> list[str] | None:
    """The columns that an estimator, its method or a booster was fitted on, if it knows them."""
    model = getattr(model, "__self__", model)
    names = getattr(model, "feature_names_in_", None)
    if _is_booster(model):
        names = model.feature_name() if hasattr(model, "feature_name") else model.feature_names
    if names is None or all(_PLACEHOLDER.fullmatch(str(name)) for name in names):
        return None
    return [str(name) for name in names]


def read_model(model: Any, sample: Any, wants_classes: bool) -> Scorer:
    """Learn from the model's answers on a native table what it is.

    ``wants_classes`` says that whole numbers from a function are labels, and no amounts.
    """
    if _is_booster(model):
        return _booster(model, sample)
    owner = getattr(model, "__self__", model)
    if not callable(model) or getattr(model, "__name__", "") in ("predict", "predict_proba"):
        if hasattr(owner, "classes_"):
            return _classifier(owner, sample)
        if not callable(model):
            if not hasattr(model, "predict"):
                raise TypeError(
                    "model must be a fitted estimator, a PyTorch module or a function of a "
                    f"table, got {type(model).__name__}."
                )
            model = model.predict
        if hasattr(owner, "n_features_in_"):
            return Scorer(model)
    return _function(model, sample, wants_classes)


def _is_booster(model: Any) -> bool:
    return type(model).__name__ == "Booster"


def _booster(booster: Any, sample: Any) -> Scorer:
    if hasattr(booster, "inplace_predict"):  # XGBoost's, whose predict wants a DMatrix
        objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
        predict = booster.inplace_predict
    else:
        objective, predict = str(booster.params.get("objective")), booster.predict
    if objective in ("binary", "binary:logistic"):
        return Scorer(lambda table: np.stack([1 - (p := predict(table)), p], 1), classifies=True)
    if objective in ("multi:softmax", "binary:hinge"):  # labels, as floats
        return _function(lambda table: predict(table).astype(int), sample, wants_classes=True)
    return Scorer(predict, classifies=objective.startswith("multi"))


def _classifier(estimator: Any, sample: Any) -> Scorer:
    """Its decision is what ``predict`` says. A tuned threshold, for one, is not the top score."""
    labels = _array(estimator.predict(sample))
    if labels.ndim != 1:
        raise ValueError(
            "model predicts several labels for a row. Explain one of them, by a function that "
            "returns its probabilities."
        )
    classes = np.asarray(estimator.classes_)
    for method in ("predict_proba", "decision_function"):
        if hasattr(estimator, method):
            score = partial(_by_class, getattr(estimator, method))
            scores = score(sample)
            if scores.shape[1] == len(classes) and (classes[scores.argmax(1)] == labels).all():
                return Scorer(score, classes.tolist(), classifies=True)
    return _labeller(estimator.predict, classes.tolist())


def _by_class(method: Callable[[Any], Any], table: Any) -> np.ndarray:
    scores = as_numbers(method(table))
    return scores if scores.ndim == 2 else np.stack([-scores, scores], 1)


def _function(function: Callable[[Any], Any], sample: Any, wants_classes: bool) -> Scorer:
    output = function(sample)
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | dict) or (values := _array(output)).shape[:1] != (len(sample),):
        raise TypeError(
            f"model must return one output per row, as an array, a tensor or a Series. For "
            f"{len(sample)} rows it returned {output!r:.80}."
        )
    if values.ndim == 2 and values.shape[1] > 1:
        logits = not ((values >= 0) & (values <= 1)).all()
        return Scorer(function, classifies=True, gives_logits=logits)
    labels, kind = np.unique(values).tolist(), values.dtype.kind
    if kind == "b" or (kind in "iu" and set(labels) <= {0, 1}):
        return _labeller(function, [False, True] if kind == "b" else [0, 1])
    if isinstance(labels[0], str) or (wants_classes and kind in "iu"):
        # Mixed rows may get a label that no real row has.
        return _labeller(function, [*labels, "another class"], open_ended=True)
    return Scorer(function)


def _labeller(
    predict: Callable[[Any], Any], classes: list[Any], open_ended: bool = False
) -> Scorer:
    def score(table: Any) -> np.ndarray:
        labels = _array(predict(table)).reshape(-1)
        scores = np.stack([labels == label for label in classes], 1)
        if not (open_ended or scores.any(1).all()):
            raise ValueError(
                f"model returned {labels[~scores.any(1)][0]!r}, but its classes seemed to be "
                f"{classes}. If it predicts an amount, return floats."
            )
        scores[:, -1] |= ~scores.any(1)
        return scores.astype(np.float32)

    return Scorer(score, classes, classifies=True)


def _array(output: Any) -> np.ndarray:
    if not isinstance(output, Tensor):
        return np.asarray(output)
    return (output.float() if output.dtype == torch.bfloat16 else output).numpy(force=True)


def as_numbers(output: Any) -> np.ndarray:
    """A model's output as floats, at its own precision."""
    values = _array(getattr(output, "logits", output))
    return values if values.dtype.kind == "f" else values.astype(float)
