"""Predictions by scipy alone, one dose at a time, to hold the compiled solvers against."""

import math
from itertools import count

import numba
import numpy as np
from scipy.integrate import solve_ivp

from popdesign.language.evaluate import evaluate_all
from popdesign.language.parser import parse_expression
from popdesign.model.frame import bind, rows, run
from popdesign.population.cases import from_packs, load_case, to_packs
from popdesign.population.predictions import predict
from popdesign.population.readouts import GRADIENTS
from popdesign.runtime.packs import LANES, as_packs, copy

ZERO, ONE = parse_expression("0"), parse_expression("1")


class Subject:
    """`values` holds each parameter's values, one for all occasions or one for each."""

    def __init__(self, course, values=(), past=60, rtol=1e-10):
        self.course, self.past, self.rtol = course, past, rtol
        study = course.trial.study
        self.equations, self.states = study.equations, list(study.equations.rates)
        self.values = {name: [p.value] for name, p in study.parameters.items()} | dict(values)

    def evaluate(self, trees, time, segment, states=()):
        known = {name: v[min(segment.occasion, len(v) - 1)] for name, v in self.values.items()}
        known |= dict(zip(self.states, states, strict=False)) | {**segment.covariates, "t": time}
        return np.array(evaluate_all(trees, known, self.equations.variables))

    def segment_at(self, time):
        segments = self.course.timeline.segments
        return [segments[0], *(s for s in segments if s.start <= time)][-1]

    def initial(self, time):
        trees = [self.equations.initial.get(name, ZERO) for name in self.states]
        return self.evaluate(trees, time, self.segment_at(time))

    def deliveries(self):
        """(given, start, end, state, amount)"""
        for dose in self.course.arm.doses:
            earlier = range(1, self.past + 1) if dose.steady_state else ()
            for time in [*dose.times, *(dose.time - k * dose.every for k in earlier)]:
                trees = [parse_expression(str(x or 0)) for x in (dose.amount, dose.duration)]
                trees += [self.equations.lags.get(dose.into, ZERO)]
                trees += [self.equations.bioavailability.get(dose.into, ONE)]
                amount, duration, lag, share = self.evaluate(trees, time, self.segment_at(time))
                duration = amount * share / dose.rate if dose.rate else duration
                state = self.states.index(dose.into)
                yield time, time + lag, time + lag + duration, state, amount * share

    def advance(self, states, start, end, deliveries):
        inflow, middle = np.zeros(len(states)), (start + end) / 2
        for _, first, last, state, amount in deliveries:
            if first < middle < last:
                inflow[state] += amount / (last - first)
        rates, segment = self.equations.rates.values(), self.segment_at(middle)

        def slopes(elapsed, states):
            inside = min(
                max(start + elapsed, math.nextafter(start, end)), math.nextafter(end, start)
            )
            return self.evaluate(rates, inside, segment, states) + inflow

        accuracy = {"rtol": self.rtol, "atol": 1e-30, "first_step": 1e-9 * (end - start)}
        solution = solve_ivp(slopes, (0, end - start), states, "LSODA", **accuracy)
        assert solution.success, solution.message
        return solution.y[:, -1].copy()

    def predictions(self, breaks=()):
        """`breaks` are the times at which rates jump."""
        timeline, deliveries = self.course.timeline, list(self.deliveries())
        resets = [segment.start for segment in timeline.segments if segment.reset]
        times = {0.0, *breaks, *(time for d in deliveries for time in d[1:3])}
        times = sorted(
            times | {s.time for s in timeline.samples} | {s.start for s in timeline.segments}
        )
        states, found = self.initial(times[0]), {}
        for k in count():
            now = times[k]
            if now in resets:
                states, deliveries = self.initial(now), [d for d in deliveries if d[0] >= now]
            found[now, False] = states.copy()
            for _, first, last, state, amount in deliveries:
                states[state] += amount if first == last == now else 0
            found[now, True] = states.copy()
            if now >= timeline.samples[-1].time:
                return np.array([self.read(sample, found) for sample in timeline.samples])
            states = self.advance(states, now, times[k + 1], deliveries)

    def read(self, sample, found):
        segment = self.segment_at(sample.time)
        if segment.starts_occasion and not (segment.reset or sample.after_dose):
            segment = self.segment_at(math.nextafter(sample.time, -1))
        tree, states = parse_expression(sample.observation), found[sample.time, sample.after_dose]
        return self.evaluate([tree], sample.time, segment, states)[0]


def predicted(course, inputs):
    """The compiled model's predictions, for a subject in each row of `inputs`."""
    return predict(course, course.typical._replace(inputs=to_packs(inputs)), len(inputs))


def random_inputs(course, subjects, seed=0, spread=1.0):
    population = course.trial.population
    inputs = np.tile(population.inputs, (subjects, 1))
    draws = np.random.default_rng(seed).normal(size=(subjects, population.random))
    inputs[:, : population.random] += spread * draws @ population.prior.root.T
    return inputs


def by_scipy(course, inputs, breaks=(), **settings):
    values = course.trial.population.parameters_at(inputs)
    return Subject(course, values, **settings).predictions(breaks)


@numba.njit  # uncached: the cache follows only the package's own sources
def _rows(solver, record, cases, table):
    bind(solver, record)
    for pack in range(len(table)):
        load_case(solver, cases, pack)
        run(solver, 0)
        for j in range(table.shape[1]):
            copy(rows(solver)[j], as_packs(table)[pack, j])


def jets(course, inputs, tolerance=1e-10):
    """Means (subjects, samples), their gradients, and the gradients' own by the random effects."""
    population, model = course.trial.population, course.trial.second_moments
    cases, solver = course.typical._replace(inputs=to_packs(inputs)), course.solver(model)
    solver["tolerance"] = tolerance
    table = np.empty((cases.packs, len(course.record.rows), model.row_size, LANES))
    _rows(solver, course.record, cases, table)
    table = from_packs(table, len(inputs))
    shape = (*table.shape[:2], 2 + population.random, population.differentiated)
    parts = table[..., GRADIENTS : GRADIENTS + shape[2] * shape[3]].reshape(shape)
    return table[..., GRADIENTS - 3], parts[:, :, 0], parts[:, :, 2:]


def derivative_errors(course, inputs, step=1e-4, tolerance=1e-10):
    """Of first and second derivatives against central differences, as shares of their size."""
    population = course.trial.population
    moves = step * np.eye(len(inputs))[: population.differentiated]
    mean, first, second = jets(
        course, np.vstack([inputs, inputs + moves, inputs - moves]), tolerance
    )
    slopes, bends = (np.subtract(*np.split(part[1:], 2)) / (2 * step) for part in (mean, first))
    size = np.abs(mean[0]) + np.abs(first[0]).max(1) + np.abs(second[0]).max((1, 2)) + 1e-200
    return (
        (np.abs(slopes.T - first[0]).max(1) / size).max(),
        (np.abs(bends[: population.random].swapaxes(0, 1) - second[0]).max((1, 2)) / size).max(),
    )
