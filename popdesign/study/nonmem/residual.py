"""How Y scatters, recognised from its values rather than from the way it is written."""

from typing import Any, NamedTuple

import numpy as np

from popdesign.runtime.errors import StudyError
from popdesign.study.nonmem.probes import Point, agree, outputs_at, random_points
from popdesign.study.nonmem.program import ZERO, Program
from popdesign.study.nonmem.stream import Estimate, Stream

_TERMS = ("additive", "proportional")
_STEP = 1.5  # the factor by which a THETA or a SIGMA is moved, to see what it feeds


class Residual(NamedTuple):
    keys: dict[str, Any]  # of the observation
    fixed: list[str]  # those of them that nothing estimated feeds
    sources: set[str]  # the estimated THETAs and EPSs that feed the others


class _Form(NamedTuple):
    distribution: str
    combine: str
    sds: np.ndarray  # by _TERMS


def residual_of(observed: Program, stream: Stream) -> Residual:
    """`observed` has one output, Y."""
    epsilons = [name for name in stream.sigma.names if name in observed.inputs]
    if not epsilons:
        raise StudyError("Y has no residual error (EPS), so it is not a measurement.")
    predicted = observed.bound(dict.fromkeys(epsilons, ZERO)).inputs
    thetas = [name for name in observed.inputs if name in stream.thetas and name not in predicted]
    sources = {name: stream.thetas[name] for name in thetas} | _variances(stream, epsilons)
    points = random_points(observed, stream) | {name: s.value for name, s in sources.items()}
    form = _form(observed, points, epsilons)
    if form is None:
        raise _refusal(observed, stream, predicted)
    ratios = {}
    for name, source in sources.items():
        moved = _form(observed, points | {name: source.value * _STEP}, epsilons)
        if moved is None and not source.fixed:
            raise _refusal(observed, stream, predicted)
        ratios[name] = (moved or form).sds / np.where(form.sds > 0, form.sds, np.inf)
    return _described(form, ratios, sources, thetas)


def _variances(stream: Stream, epsilons: list[str]) -> dict[str, Estimate]:
    for row, column in stream.sigma.entries:
        if row != column and {row, column} & set(epsilons):
            raise StudyError(
                f"The covariance of {column} and {row} cannot be translated. Make $SIGMA diagonal."
            )
    firsts = {name: stream.sigma.same_as.get(name, name) for name in epsilons}
    return {name: stream.sigma.entries[first, first] for name, first in firsts.items()}


def _refusal(observed: Program, stream: Stream, predicted: tuple[str, ...]) -> StudyError:
    own = [name for name in observed.inputs if name not in predicted]
    return StudyError(
        f"The residual error, made of {', '.join(own)}, cannot be translated. It must be additive, "
        "proportional, both, or exponential, and the same for all subjects and rows."
    )


def _form(observed: Program, points: Point, epsilons: list[str]) -> _Form | None:
    """`points` holds the variance of each EPS in place of its value."""
    still = {**points, **dict.fromkeys(epsilons, 0.0)}
    mean = outputs_at(observed, still)[0]
    apart = [outputs_at(observed, still | {name: 1.0})[0] for name in epsilons]
    together = outputs_at(observed, still | dict.fromkeys(epsilons, 0.37))[0]
    variances = np.array([points[name] for name in epsilons])
    with np.errstate(all="ignore"):
        slopes = np.array(apart) - mean
        if agree(together, mean + 0.37 * slopes.sum(axis=0)):
            return _fitted("normal", mean, variances @ slopes**2)
        slopes = np.log(np.array(apart) / mean)
        if agree(together, mean * np.exp(0.37 * slopes.sum(axis=0))):
            return _fitted("lognormal", mean, variances @ slopes**2)
    return None


def _fitted(distribution: str, mean: np.ndarray, variance: np.ndarray) -> _Form | None:
    # Far from 1, a slope is lost in rounding or meets a guard against a prediction of 0.
    usual = np.isfinite(variance) & (variance > 0) & (np.abs(mean) > 1e-4) & (np.abs(mean) < 1e6)
    for combine, power, kept in (("variances", 2, usual), ("sds", 1, usual & (mean > 0))):
        if kept.sum() < 20:
            continue
        columns = np.array([np.ones(kept.sum()), mean[kept] ** power]) / variance[kept] ** (
            power / 2
        )
        for used in ([0], [1], [0, 1]) if distribution == "normal" else ([0],):
            scale = columns[used].max(axis=1)
            terms = np.zeros(2)
            terms[used] = np.linalg.lstsq(columns[used].T / scale, np.ones(kept.sum()))[0] / scale
            if (terms >= 0).all() and np.allclose(terms @ columns, 1, rtol=1e-6):
                return _Form(distribution, combine, terms ** (1 / power))
    return None


def _described(
    form: _Form, ratios: dict[str, np.ndarray], sources: dict[str, Estimate], thetas: list[str]
) -> Residual:
    """A term is an SD if a THETA feeds it, unless that THETA is its variance."""
    residual = Residual({"distribution": form.distribution}, [], set())
    if form.combine == "sds":
        residual.keys["combine"] = "sds"
    for index in np.flatnonzero(form.sds):
        feeding = [name for name in sources if not np.isclose(ratios[name][index], 1)]
        as_sd = any(not np.isclose(ratios[n][index] ** 2, _STEP) for n in feeding if n in thetas)
        key = f"{_TERMS[index]}_{'sd' if as_sd else 'variance'}"
        residual.keys[key] = float(f"{form.sds[index] ** (1 if as_sd else 2):.8g}")
        estimated = {name for name in feeding if not sources[name].fixed}
        residual.sources.update(estimated)
        residual.fixed.extend([] if estimated else [key])
    return residual
