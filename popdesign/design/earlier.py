"""Information from an earlier study, to be added to that of each design."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from popdesign.fisher.evaluation import information
from popdesign.fisher.precision import split_space
from popdesign.fisher.result import Information
from popdesign.population.trial import population_of
from popdesign.runtime.errors import StudyError
from popdesign.study import values as check
from popdesign.study.designs import Design
from popdesign.study.files import read_text
from popdesign.study.study import Study


def _checked(names: Sequence[str], raw: Any) -> np.ndarray:
    try:
        matrix = np.array(raw, float).reshape(len(names), len(names))
    except (TypeError, ValueError):
        raise StudyError("It is not a square matrix of numbers, one row a quantity.") from None
    size = np.sqrt(np.abs(matrix.diagonal())) + 1e-300
    with np.errstate(all="ignore"):
        scaled = matrix / size / size[:, None]
    sound = np.isfinite(scaled).all() and np.allclose(scaled, scaled.T, atol=1e-6)
    if not sound or np.linalg.eigvalsh(scaled).min(initial=0) < -1e-6:
        raise StudyError("It is not symmetric and positive semidefinite, as information must be.")
    return matrix


def _aligned(study: Study, names: Sequence[str], raw: Any) -> np.ndarray:
    """What this study lacks was a nuisance to the earlier one, and is integrated out."""
    matrix, estimated = _checked(names, raw), population_of(study).names
    known = {quantity.name for quantity in study.quantities}
    shared = [i for i, name in enumerate(names) if name in estimated]
    if not shared:
        raise StudyError(f"It has none of this study's quantities, {', '.join(estimated)}.")
    others = [i for i, name in enumerate(names) if name not in known]
    lost = matrix[np.ix_(shared, others)] @ split_space(matrix[np.ix_(others, others)])[0]
    places, result = [estimated.index(names[i]) for i in shared], np.zeros((len(estimated),) * 2)
    result[np.ix_(places, places)] = matrix[np.ix_(shared, shared)] - lost @ lost.T
    return result


def _from_errors(study: Study, errors: Mapping[str, float]) -> np.ndarray:
    names = [study.quantity(name).name for name in errors]
    variances = [check.positive(se, f"The SE of {name}") ** 2 for name, se in errors.items()]
    return _aligned(study, names, np.diag(np.reciprocal(variances)))


def _from_fit(study: Study, covariance: Any) -> np.ndarray:
    """What the fit gave no standard error for is left out."""
    names = [name for name in covariance.columns if 0 < covariance.at[name, name] < np.inf]
    axes = split_space(_checked(names, covariance.loc[names, names]))[0]
    return _aligned(study, names, axes @ axes.T)


def _from_json(study: Study, path: Any) -> np.ndarray:
    try:
        stored = json.loads(check.within(str(path), read_text, path))
        if "matrix" not in stored:
            return _from_errors(study, stored.get("se", stored))
        return _aligned(study, list(stored["quantities"]), stored["matrix"])
    except (json.JSONDecodeError, RecursionError, AttributeError, KeyError, TypeError):
        raise StudyError(
            f"{path} holds neither the output of `evaluate --method M --json`, nor a table of SEs."
        ) from None


def _matrix(study: Study, prior: Any, method: str, seed: int) -> np.ndarray:
    named = isinstance(prior, str) and (prior in study.designs or not Path(prior).suffix)
    if named or isinstance(prior, Design):
        return information(study, prior, method, seed=seed).array
    if isinstance(prior, str | os.PathLike):
        return _from_json(study, prior)
    if hasattr(prior, "covariance") and hasattr(prior, "estimates"):
        return _from_fit(study, prior.covariance)
    if isinstance(prior, Information):
        return _aligned(study, prior.names, prior.array)
    if hasattr(prior, "columns"):
        if list(prior.index) != list(prior.columns):
            raise StudyError("Label its rows and its columns with the same quantities, in order.")
        return _aligned(study, list(prior.columns), prior)
    if hasattr(prior, "items"):
        return _from_errors(study, dict(prior.items()))
    raise StudyError(
        f"{check.shown(prior)} is not understood. Give a design, an Information, a fit, a "
        "labelled information matrix, or a table of SEs."
    )


def prior_matrix(study: Study, prior: Any, method: str, seed: int) -> np.ndarray | None:
    """From a design of the study, an Information, a labelled matrix, SEs, or a JSON file."""
    return None if prior is None else check.within("prior", _matrix, study, prior, method, seed)
