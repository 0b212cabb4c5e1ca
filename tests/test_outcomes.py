"""Exact information of each kind of observation, against a sum over all outcomes.

Each case has one random effect and two samples. A sample is a function that gives the chance of
each outcome (rows) at each value of the random parameter (columns).
"""

import numpy as np
import pytest
from numpy.polynomial.legendre import leggauss
from scipy import stats
from scipy.special import expit

import popdesign
from popdesign import Study, StudyError

TIMES = [1, 3]
TOLERANCE = 0.004


def gauss(*edges, nodes=8):
    """Points and weights, as columns, for the pieces between these edges."""
    x, w = leggauss(nodes)
    middle, half = np.convolve(edges, [0.5, 0.5], "valid"), np.diff(edges) / 2
    return (middle + np.outer(x, half)).reshape(-1, 1), np.outer(w, half).reshape(-1, 1)


GRID = gauss(*np.linspace(-2.5, 2.5, 21))


def summed(study, joint, grid=GRID):
    """`joint(q, a, weights)` is the chance of every outcome, given the quantities q."""
    values = {quantity.name: quantity.value for quantity in study.quantities}
    x, w = (part.ravel() for part in grid)

    def chances(q):
        weights = w * stats.norm.pdf(x, np.log(q["a"]), np.sqrt(q["variance(a)"]))
        return joint(q, np.exp(x), weights).ravel()

    centre = chances(values)
    assert centre.sum() == pytest.approx(1, abs=1e-4)
    slopes = [
        (chances(values | {name: v + 1e-5}) - chances(values | {name: v - 1e-5})) / 2e-5
        for name, v in values.items()
    ]
    scaled = np.array(slopes) / np.sqrt(np.maximum(centre, 1e-200))
    return scaled @ scaled.T


def independent(first, second=None, times=TIMES):
    return lambda q, a, w: (first(q, a, times[0]) * w) @ (second or first)(q, a, times[1]).T


def agrees(study, expected, tolerance=TOLERANCE):
    found = popdesign.information(study, tolerance=tolerance)
    assert found.converged
    assert found.d_criterion == pytest.approx(
        np.linalg.det(expected) ** (1 / len(expected)), rel=1.5 * tolerance
    )
    np.testing.assert_allclose(found.se, np.sqrt(np.linalg.inv(expected).diagonal()), 4 * tolerance)


def study_of(model, observations, more=(), **arm):
    parameters = {"a": {"value": 1, "variance": 0.2}, "b": {"value": 0.3}, **dict(more)}
    return Study(model, parameters, observations, {"d": [{"subjects": 1, "times": TIMES, **arm}]})


MEAN, CHANCE = "y = a * exp(b * t)", "y = expit(4 * log(a) + b * t)"


def mean(q, a, t):
    return a * np.exp(q["b"] * t)


def chance(q, a, t):
    return expit(4 * np.log(a) + q["b"] * t)


def continuous(sd, low=None, high=None, scale=lambda y: y):
    stretch = np.arcsinh([scale(low) if low else -14, scale(high) if high else 60])
    y, w = gauss(*np.sinh(np.linspace(*stretch, 25)))

    def sample(q, a, t):
        f = scale(mean(q, a, t))
        law = stats.norm(f, sd(q, f))
        tails = [side(scale(limit)) for side, limit in ((law.cdf, low), (law.sf, high)) if limit]
        return np.vstack([law.pdf(y) * w, *tails])

    return sample


def additive(q, _):
    return q["additive_sd(y)"]


def counted(law):
    return lambda q, a, t: law(q, a, t).pmf(np.arange(90)[:, None])


def ordinal(q, a, t):
    at_least = [0 * a + 1, chance(q, a, t), expit(4 * np.log(a) + q["b"] * t - q["gap"]), 0 * a]
    return -np.diff(at_least, axis=0)


def negative_binomial(q, a, t):
    return stats.nbinom(1 / q["dispersion(y)"], 1 / (1 + q["dispersion(y)"] * mean(q, a, t)))


BOTH = {"additive_sd": 0.4, "proportional_sd": 0.2}
ADDITIVE, PLAIN = {"additive_sd": 0.4}, continuous(additive)
KINDS = {
    "additive": (MEAN, ADDITIVE, PLAIN),
    "proportional": (
        MEAN,
        {"proportional_variance": 0.09},
        continuous(lambda q, f: f * q["proportional_variance(y)"] ** 0.5),
    ),
    "variances": (
        MEAN,
        BOTH,
        continuous(lambda q, f: np.hypot(additive(q, f), q["proportional_sd(y)"] * f)),
    ),
    "sds": (
        MEAN,
        BOTH | {"combine": "sds"},
        continuous(lambda q, f: additive(q, f) + q["proportional_sd(y)"] * f),
    ),
    "lognormal": (
        MEAN,
        ADDITIVE | {"distribution": "lognormal"},
        continuous(additive, scale=np.log),
    ),
    "limits": (
        MEAN,
        {"proportional_sd": 0.3, "lloq": 1, "uloq": 3},
        continuous(lambda q, f: f * q["proportional_sd(y)"], 1, 3),
    ),
    "lognormal limit": (
        MEAN,
        ADDITIVE | {"distribution": "lognormal", "uloq": 2.5},
        continuous(additive, high=2.5, scale=np.log),
    ),
    "bernoulli": (
        CHANCE,
        {"distribution": "bernoulli"},
        counted(lambda *x: stats.bernoulli(chance(*x))),
    ),
    "binomial": (
        CHANCE,
        {"distribution": "binomial", "trials": 6},
        counted(lambda *x: stats.binom(6, chance(*x))),
    ),
    "poisson": (MEAN, {"distribution": "poisson"}, counted(lambda *x: stats.poisson(mean(*x)))),
    "negative binomial": (
        MEAN,
        {"distribution": "negative_binomial", "dispersion": 0.3},
        counted(negative_binomial),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind(kind):
    model, observation, sample = KINDS[kind]
    study = study_of(model, {"y": observation})
    agrees(study, summed(study, independent(sample)))


def test_ordinal():
    model = f"{CHANCE}; z = expit(4 * log(a) + b * t - gap)"
    observations = {"grade": {"distribution": "ordinal", "at_least": ["y", "z"]}}
    study = study_of(model, observations, {"gap": 1.2})
    agrees(study, summed(study, independent(ordinal)))


@pytest.mark.parametrize("trials", [None, 3])
def test_chances_that_round_to_zero_and_one(trials):
    kind = (
        {"distribution": "binomial", "trials": trials} if trials else {"distribution": "bernoulli"}
    )
    model = "y = 1 - exp(-t^(2 * b) * a^3)"
    study, short = (study_of(model, {"y": kind}, times=times) for times in ([0, 1, 9], [1, 9]))
    sample = counted(
        lambda q, a, t: stats.binom(trials or 1, -np.expm1(-(t ** (2 * q["b"])) * a**3))
    )
    agrees(study, summed(short, independent(sample, times=[1, 9])))


def test_a_count_beside_a_measurement():
    observations = {"y": ADDITIVE, "n": {"distribution": "poisson"}}
    study = study_of(f"{MEAN}; n = y", observations, times={"y": [1], "n": [3]})
    agrees(study, summed(study, independent(PLAIN, KINDS["poisson"][2])))


def event(exposure, hazard, dropout=0.0):
    """The times of an event, then those of leaving, then lasting to the end."""

    def sample(q, a, end):
        t, w = gauss(0, *np.geomspace(1e-14, 0.3, 30) * end, 0.6 * end, end, nodes=6)
        alive, last = (np.exp(-exposure(q, a, s) - dropout * s) for s in (t, end))
        return np.vstack([hazard(q, a, t) * alive * w, dropout * alive * w, last])

    return sample


@pytest.mark.parametrize(("shape", "dropout"), [(0.4, 0), (1, 0), (2.5, 0), (1.5, 0.3)])
def test_an_event_beside_a_baseline_measurement(shape, dropout):
    study = study_of(
        "y = a * exp(b * t); h = a * b * g * (b * t)^(g - 1)",
        {"y": ADDITIVE, "h": {"distribution": "time_to_event"}},
        {"g": shape},
        times={"y": [0], "h": [4]},
        dropout_rate=dropout,
    )
    sample = event(
        lambda q, a, t: a * (q["b"] * t) ** q["g"],
        lambda q, a, t: a * q["b"] * q["g"] * (q["b"] * t) ** (q["g"] - 1),
        dropout,
    )
    agrees(study, summed(study, independent(PLAIN, sample, [0, 4])), 0.01)


def test_a_hazard_driven_by_a_dose():
    study = study_of(
        "d/dt(x) = -a * x; h = b * x",
        {"x": ADDITIVE, "h": {"distribution": "time_to_event"}},
        times={"x": [1], "h": [4]},
        doses=[{"amount": 4, "into": "x"}],
    )
    y, w = gauss(*np.linspace(-3, 7, 11))
    sample = event(
        lambda q, a, t: -4 * q["b"] * np.expm1(-a * t) / a,
        lambda q, a, t: 4 * q["b"] * np.exp(-a * t),
    )

    def measured(q, a, t):
        return stats.norm.pdf(y, 4 * np.exp(-a * t), q["additive_sd(x)"]) * w

    agrees(study, summed(study, independent(measured, sample, [1, 4])), 0.01)


def test_correlated_residuals():
    study = study_of(MEAN, {"y": {"proportional_sd": 0.3, "autocorrelation": 0.7}})
    y, w = gauss(*np.sinh(np.linspace(-2, 4, 15)))

    def joint(q, a, weights):
        sd, rho = q["proportional_sd(y)"], q["autocorrelation(y)"] ** 2
        early, late = mean(q, a, 1), mean(q, a, 3)
        first = stats.norm.pdf(y, early, sd * early) * w * weights
        z = (y / late - 1 - rho * (y / early - 1)[:, None]) / (sd * np.sqrt(1 - rho**2))
        second = np.exp(-0.5 * z * z) * w / (sd * late * np.sqrt(2 * np.pi * (1 - rho**2)))
        return np.einsum("ia,ija->ij", first, second)

    expected = summed(study, joint, gauss(*np.linspace(-2.2, 2.2, 9)))
    found = popdesign.information(study)  # one correlation stands for both sources: singular
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    np.testing.assert_allclose(found.array / scale, expected / scale, atol=0.015)


def test_correlated_residuals_of_a_linear_model_by_every_method():
    t, effect = (
        np.array([0, 0.5, 2, 3, 7]),
        {"a": {"value": 1, "variance": 0.2, "distribution": "normal"}},
    )
    study = study_of(
        "y = a + b * t", {"y": ADDITIVE | {"autocorrelation": 0.6}}, effect, times=t.tolist()
    )
    apart, line = np.abs(t - t[:, None]), np.array([t**0, t])
    inverse = np.linalg.inv(0.2 + 0.16 * 0.6**apart)
    changes = [inverse @ d for d in (apart**0, 0.8 * 0.6**apart, 0.16 * apart * 0.6 ** (apart - 1))]
    expected = np.zeros((5, 5))
    expected[:2, :2] = line @ inverse @ line.T
    expected[2:, 2:] = 0.5 * np.einsum("aij,bji->ab", changes, changes)
    agrees(study, expected)
    for method in ("fo", "fo-block"):
        np.testing.assert_allclose(
            popdesign.information(study, method=method).array, expected, atol=1e-9
        )


def alone(sample, time):
    return lambda q, a, w: sample(q, a, time) @ w


@pytest.mark.parametrize(("missed", "dropout"), [(0.3, 0), (0, 0.2), (0.2, 0.1)])
def test_missed_samples_and_dropout(missed, dropout):
    study = study_of(MEAN, {"y": ADDITIVE}, missed=missed, dropout_rate=dropout)
    first, last = np.exp(-dropout * np.array(TIMES)) * (1 - missed)
    shares = last * (1 - missed), first - last * (1 - missed), last * missed
    joints = independent(PLAIN), alone(PLAIN, 1), alone(PLAIN, 3)
    agrees(study, sum(share * summed(study, j) for share, j in zip(shares, joints, strict=True)))
    parts = [study_of(MEAN, {"y": ADDITIVE}, times=times) for times in (TIMES, [1], [3])]
    for method in ("fo", "fo-block"):
        matrices = [popdesign.information(part, method=method).array for part in parts]
        found = popdesign.information(study, method=method).array
        np.testing.assert_allclose(found, np.tensordot(shares, matrices, 1), atol=1e-9)


@pytest.mark.parametrize(
    ("drawn", "values", "shares"),
    [
        (
            {"distribution": "categorical", "values": [0, 2], "probabilities": [0.3, 0.7]},
            [0, 2],
            [0.3, 0.7],
        ),
        (
            {"distribution": "uniform", "min": 0, "max": 1},
            *(part.ravel() for part in gauss(0, 1, nodes=4)),
        ),
    ],
)
def test_drawn_covariates(drawn, values, shares):
    model = "y = a * exp(b * t * x / 2)"
    study = study_of(model, {"y": ADDITIVE}, covariates={"x": drawn})
    parts = [summed(study, independent(PLAIN, times=[x / 2, 3 * x / 2])) for x in values]
    agrees(study, np.tensordot(shares, parts, 1))
    arms = [
        {"subjects": share, "times": TIMES, "covariates": {"x": x}}
        for x, share in zip(values, shares, strict=True)
    ]
    found, expected = (popdesign.information(study, design, "fo") for design in (None, arms))
    np.testing.assert_allclose(found.array, expected.array, 1e-3, 1e-9)


def test_occasions():
    """On the log scale the model is linear, so first order is exact."""
    varied = {"a": {"value": 1, "variance": 0.2, "occasion_variance": 0.1}}
    times, occasions = [1, 2, 3, 4, 5], [{"start": 0}, {"start": 2}, {"start": 4.5}]
    study = study_of(MEAN, {"y": KINDS["lognormal"][1]}, varied, times=times, occasions=occasions)
    same, line = np.equal.outer(*[[0, 0, 1, 1, 2]] * 2), np.array([[1] * 5, times])
    inverse = np.linalg.inv(0.2 + 0.1 * same + 0.16 * np.eye(5))
    changes = [inverse @ d for d in (np.ones((5, 5)), same, 0.8 * np.eye(5))]
    expected = np.zeros((5, 5))
    expected[:2, :2] = line @ inverse @ line.T
    expected[2:, 2:] = 0.5 * np.einsum("aij,bji->ab", changes, changes)
    np.testing.assert_allclose(popdesign.information(study, method="fo").array, expected, atol=1e-9)
    agrees(study, expected)


def lagged(error):
    model = "d/dt(gut) = -b * gut; d/dt(y) = b * gut; lag(gut) = a"
    return study_of(model, {"y": error}, times=[1.1, 2], doses=[{"amount": 10, "into": "gut"}])


def absorbed(q, a, t):
    return -10 * np.expm1(-q["b"] * np.maximum(t - a, 0))


def around_the_kinks():
    near = (np.log(t) - np.geomspace(1e-7, 0.3, 30) for t in (1.1, 2))
    return gauss(*np.unique([*np.linspace(-2.5, 2.5, 31), *np.log([1.1, 2]), *np.hstack([*near])]))


def test_a_random_lag_under_additive_error():
    study, (y, w) = lagged(ADDITIVE), gauss(*np.linspace(-3, 8, 15))

    def sample(q, a, t):
        return stats.norm.pdf(y, absorbed(q, a, t), q["additive_sd(y)"]) * w

    agrees(study, summed(study, independent(sample, times=[1.1, 2]), around_the_kinks()))


def test_a_random_lag_under_proportional_error():
    study, (y, w) = lagged({"proportional_sd": 0.15}), gauss(*np.geomspace(1e-7, 12, 60))

    def sample(q, a, t):
        f = absorbed(q, a, t)
        law = stats.norm(f, q["proportional_sd(y)"] * np.maximum(f, 1e-30))
        return np.vstack([law.pdf(y) * w, f == 0])

    agrees(study, summed(study, independent(sample, times=[1.1, 2]), around_the_kinks()))


@pytest.mark.parametrize("kind", ["bernoulli", "poisson"])
def test_first_order_is_refused_by_name_and_left_out_by_default(kind):
    study = study_of(KINDS[kind][0], {"y": KINDS[kind][1]})
    with pytest.raises(StudyError, match=f"observations.y.*{kind}.*'exact'"):
        popdesign.information(study, method="fo")
    assert list(popdesign.compare(study, tolerance=0.05).results) == ["exact"]


def test_first_order_labels_its_treatment_of_limits(example):
    notes = popdesign.information(example("warfarin_loq"), method="fo-block").notes
    assert any("approximated" in note for note in notes)
