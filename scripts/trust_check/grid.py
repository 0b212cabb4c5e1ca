"""Exact information on a dense grid, sharing no code with the package's models or integration.

It covers generated studies in closed form, with normal or log-normal error on one observation and
up to three random effects. The same fixed grid serves every subject.
"""

import numpy as np
from scipy.stats import norm, qmc

from trust_check.studies import DOSE

_REACH, _STEP = 5.5, 1e-5
_MOST_NODES = 120_000
_SPACING = 1.2  # posterior SDs
_REPLICATES, _SUBJECTS, _SPREAD = 8, 2**13, 1.25


def _two_compartments(p, t):
    k10, k12, k21 = p["CL"] / p["V"], p["Q"] / p["V"], p["Q"] / p["V2"]
    total = k10 + k12 + k21
    fast = (total + np.sqrt(total**2 - 4 * k10 * k21)) / 2
    rates = [fast, k10 * k21 / fast, p["ka"]]
    terms = (
        (k21 - rates[i])
        * np.exp(-rates[i] * t)
        / (rates[i - 1] - rates[i])
        / (rates[i - 2] - rates[i])
        for i in range(3)
    )
    return DOSE / p["V"] * p["ka"] * sum(terms)


def _oral(p, t):
    k = p["CL"] / p["V"]
    return DOSE / p["V"] * p["ka"] / (p["ka"] - k) * (np.exp(-k * t) - np.exp(-p["ka"] * t))


CURVES = {
    "decay": lambda p, t: p["start"] * np.exp(-p["k"] * t),
    "emax": lambda p, t: p["e0"] + p["emax"] * t / (p["et50"] + t),
    "sigmoid": lambda p, t: p["e0"] + p["emax"] / (1 + (p["et50"] / t) ** p["n"]),
    "bolus": lambda p, t: DOSE / p["V"] * np.exp(-p["CL"] / p["V"] * t),
    "oral": _oral,
    "two compartments": _two_compartments,
}


class _Arm:
    def __init__(self, study, times):
        self.study, self.times = study, np.array(times)
        self.values = {quantity.name: quantity.value for quantity in study.quantities}
        self.random = study.random_effects
        self.sds = np.sqrt(study.omega.diagonal())

    def moments(self, x, values=None):
        """The mean and variance of each sample, for standardised random effects (nodes, random)."""
        p = dict(values or self.values)
        for name, effect in zip(self.random, (x * self.sds).T, strict=True):
            p[name] = p[name] * np.exp(effect)[:, None]
        level = CURVES[self.study.title.split(",")[0]](p, self.times) + 1e-100
        if self.study.observations["y"].distribution == "lognormal":
            level = np.log(level)
        additive, proportional = p.get("additive_sd(y)", 0), p.get("proportional_sd(y)", 0)
        return level, additive**2 + (proportional * level) ** 2

    def coefficients(self, x, values=None):
        """The log-likelihood at each node is these times (y², y, 1)."""
        mean, variance = self.moments(x, values)
        constant = -0.5 * (mean**2 / variance + np.log(variance)).sum(1, keepdims=True)
        return np.hstack([-0.5 / variance, mean / variance, constant])

    def grid(self):
        """Spaced by the narrowest posteriors; None if that takes too many nodes."""
        probes = 1.5 * norm.ppf(qmc.Sobol(len(self.random), seed=0).random(256))
        mean, variance = self.moments(probes)
        axes = []
        for move in _STEP * np.eye(len(self.random)):
            slopes = (self.moments(probes + move)[0] - mean) / _STEP
            curvature = np.quantile((slopes**2 / variance).sum(1), 0.98)
            spacing = min(_SPACING / np.sqrt(1 + 1.5 * curvature), 0.4)
            axes.append(np.arange(-_REACH, _REACH, spacing))
        if np.prod([len(axis) for axis in axes]) > 2 * _MOST_NODES:
            return None
        x = np.stack(np.meshgrid(*axes), -1).reshape(-1, len(axes))
        return x[(x**2).sum(1) < _REACH**2]

    def score_tables(self, x):
        """For each quantity: a column of node scores, or coefficients like the likelihood's."""
        for name, value in self.values.items():
            owner = name.removeprefix("variance(").removesuffix(")")
            if owner in self.random:
                z, sd = x[:, [self.random.index(owner)]], self.sds[self.random.index(owner)]
                yield z / (sd * value) if owner == name else (z**2 - 1) / (2 * value)
            else:
                up, down = (self.values | {name: value * (1 + s)} for s in (_STEP, -_STEP))
                yield (self.coefficients(x, up) - self.coefficients(x, down)) / (2 * _STEP * value)

    def information(self, x, seed):
        random, tables = len(self.random), list(self.score_tables(x))
        draws = norm.ppf(qmc.Sobol(random + len(self.times), seed=seed).random(_SUBJECTS))
        effects = _SPREAD * draws[:, :random]
        weights = _SPREAD**random * np.exp(0.5 * (draws[:, :random] ** 2 - effects**2).sum(1))
        weights *= (effects**2).sum(1) < (_REACH - 0.3) ** 2
        mean, variance = self.moments(effects)
        y = mean + np.sqrt(variance) * draws[:, random:]
        features = np.hstack([y**2, y, np.ones((len(y), 1))])
        joint, stacked = self.coefficients(x), np.hstack(tables)
        joint[:, -1] -= 0.5 * (x**2).sum(1)
        averages = []
        for part in np.array_split(features, 64):
            posterior = part @ joint.T
            posterior -= posterior.max(1, keepdims=True)
            np.exp(np.maximum(posterior, -60, out=posterior), out=posterior)
            averages.append(posterior @ stacked / posterior.sum(1, keepdims=True))
        columns = np.split(np.vstack(averages), np.cumsum([t.shape[1] for t in tables])[:-1], 1)
        scores = np.column_stack([(c * features[:, -c.shape[1] :]).sum(1) for c in columns])
        return (scores.T * weights) @ scores / len(scores)


def grid_criterion(study):
    """The D-criterion and its relative 95% half-width, or None for a study out of reach."""
    structure, kind = study.title.split(", ")[:2]
    plain = kind in ("additive", "proportional", "combined", "lognormal")
    if (
        not plain
        or structure not in CURVES
        or len(study.observations) > 1
        or len(study.random_effects) > 3
    ):
        return None
    arms = [(arm.subjects, _Arm(study, arm.times)) for arm in study.design().arms]
    grids = [arm.grid() for _, arm in arms]
    if any(x is None for x in grids):
        return None
    replicates = np.array(
        [
            sum(
                n * arm.information(x, 100 * r + i)
                for i, ((n, arm), x) in enumerate(zip(arms, grids, strict=True))
            )
            for r in range(_REPLICATES)
        ]
    )
    matrix = replicates.mean(0)
    changes = np.trace(np.linalg.solve(matrix, replicates), axis1=1, axis2=2) / len(matrix)
    criterion = np.exp(np.linalg.slogdet(matrix)[1] / len(matrix))
    return criterion, 2.365 * changes.std(ddof=1) / np.sqrt(_REPLICATES)
