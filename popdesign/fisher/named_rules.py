"""Exact information by a textbook rule, for comparison and teaching."""

import numpy as np

from popdesign.population.marginal import integrate
from popdesign.population.rules import named_rule
from popdesign.population.simulation import simulate_subjects
from popdesign.population.trial import Trial
from popdesign.runtime.draws import pack_numbers, stream
from popdesign.runtime.limits import at_most
from popdesign.runtime.packs import LANES
from popdesign.runtime.threads import run_all
from popdesign.study import values as check

_JOB_SUBJECTS = 256
_MOST_SUBJECTS = 10_000_000


def by_rule(
    trial: Trial, rule: str, nodes: int, subjects: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean squared score, and the mean posterior variance of the complete-data score.

    Monte Carlo uses independent subjects; the other rules use scrambled Sobol points.
    """
    subjects = check.counting_number(subjects, "subjects")
    at_most(_MOST_SUBJECTS, subjects, "simulated subjects", "Use fewer, or the default rule.")

    def run(job: tuple[int, int]) -> np.ndarray:
        arm, first = job
        course, count = trial.courses[arm], min(_JOB_SUBJECTS, subjects - first)
        table = named_rule(rule, nodes, trial.population.random, stream(seed, arm, first))
        packs = pack_numbers(1, first, first + count + -count % LANES)[0]
        simulated = simulate_subjects(course, stream(seed, arm), packs, plain=rule == "monte-carlo")
        found = integrate(course, *simulated, count, table)
        squares = found.scores.T @ found.scores
        missing = found.squares.sum(0) - squares
        return np.array([squares, missing]) * (course.arm.subjects / subjects)

    arms, firsts = range(len(trial.courses)), range(0, subjects, _JOB_SUBJECTS)
    squares, missing = sum(run_all(run, [(a, first) for a in arms for first in firsts], rule))  # type: ignore[misc]
    return squares, missing
