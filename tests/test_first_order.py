"""The first-order kernel against the textbook formula, with V differentiated by differences."""

import numpy as np
import pytest

import popdesign
from popdesign.population.predictions import predict
from popdesign.population.trial import prepare

STUDY = """
model = "y = a * exp(-k * t) + b * t^g; z = a + k * t"
covariances = [{{ between = ["a", "k"], correlation = 0.4 }}]

[parameters]
g = {{ value = 0.7 }}
a = {{ value = 5, sd = 0.4 }}
k = {{ value = 0.3, variance = 0.1, occasion_variance = 0.05 }}
b = {{ value = 0.5, variance = 0.2, distribution = "normal" }}

[observations.y]
additive_sd = 0.2
proportional_sd = 0.1
{more}

[observations.z]
additive_variance = 0.3

[[designs.d]]
subjects = 1
occasions = [{{ start = 0 }}, {{ start = 3 }}]
times = {{ y = {times}, z = [1, 5] }}
"""


def mean_and_covariance(study):
    course = prepare(study, study.design()).courses[0]
    found, population = predict(course, course.typical, 1), course.trial.population
    rows, jacobian = course.record.rows, found.gradient[0, :, : population.random]
    both = np.outer(rows["observation"] == 0, rows["observation"] == 0)
    apart = np.abs(rows["time"][:, None] - rows["time"])
    correlation = np.where(both, (study.observations["y"].autocorrelation or 0) ** apart, 0)
    np.fill_diagonal(correlation, 1)
    residual = np.outer(found.sd[0], found.sd[0]) * correlation
    return found.mean[0], jacobian @ population.covariance @ jacobian.T + residual


def slopes(study, quantity, step=1e-5):
    moved = (study.with_values({quantity.name: quantity.value + move}) for move in (step, -step))
    return [(a - b) / (2 * step) for a, b in zip(*map(mean_and_covariance, moved), strict=True)]


@pytest.mark.parametrize("samples", [5, 40])
@pytest.mark.parametrize("more", ["", "autocorrelation = 0.6"])
@pytest.mark.parametrize("method", ["fo", "fo-block"])
def test_every_kind_of_quantity(method, more, samples):
    study = popdesign.loads(STUDY.format(more=more, times=np.geomspace(0.5, 8, samples).tolist()))
    inverse = np.linalg.inv(mean_and_covariance(study)[1])
    means, changes = map(np.array, zip(*(slopes(study, q) for q in study.quantities), strict=True))
    if method == "fo-block":
        changes[[quantity.kind == "value" for quantity in study.quantities]] = 0
    solved = inverse @ changes
    expected = means @ inverse @ means.T + 0.5 * np.einsum("aij,bji->ab", solved, solved)
    found = popdesign.information(study, method=method).array
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8)
