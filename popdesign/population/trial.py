"""A study and some arms, made ready for kernels: their records and their compiled models."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from popdesign.model import layout
from popdesign.model.compiled import CompiledModel, Readouts, compile_model
from popdesign.model.layout import Record, Solver
from popdesign.model.pulses import Pulses, pulses_of
from popdesign.model.records import build_record, route_of
from popdesign.model.structure import Structure
from popdesign.population import readouts
from popdesign.population.cases import Cases, in_every_lane, to_packs
from popdesign.population.prior import Population
from popdesign.runtime.errors import StudyError
from popdesign.runtime.memo import remembered
from popdesign.runtime.packs import LANES
from popdesign.study.designs import Arm, Design
from popdesign.study.study import Study
from popdesign.study.timeline import Timeline, timeline

_LARGEST_SECOND_ORDER = 40_000  # about twice the instructions that it would take


@remembered
def population_of(study: Study, occasions: int = 1) -> Population:
    return Population(study, occasions)


class Course:
    """What happens to a subject of one arm. Its rows are the timeline's samples, in order."""

    def __init__(self, trial: "Trial", arm: Arm) -> None:
        self.trial, self.arm = trial, arm

    @cached_property
    def timeline(self) -> Timeline:
        return timeline(self.trial.study, self.arm)

    def _record(self, sum_runs: bool) -> Record:
        return build_record(
            self.trial.study, self.arm, self.timeline, self.trial.structure, sum_runs
        )

    @cached_property
    def flexible_record(self) -> Record:
        """Holds for any sampling times."""
        return self._record(sum_runs=False)

    @cached_property
    def record(self) -> Record:
        long = len(self.arm.dose_times) > LANES and not self.trial.structure.hazards
        return self._record(True) if long and self.trial.moments.timeless else self.flexible_record

    @cached_property
    def repeats(self) -> bool:
        return bool(np.any(self.record.events["action"][:-1] >= layout.REPEAT))

    @cached_property
    def typical(self) -> Cases:
        """The typical subject, with every sample."""
        times, drawn = self.record.rows["time"], self.timeline.drawn
        names = self.trial.structure.covariates
        columns = np.array([names.index(name) for s in drawn for name in s.names], np.int64)
        covariates, inputs = self.record.covariates[0, columns], self.trial.population.inputs
        parts = times, np.ones(len(times)), covariates, inputs
        return Cases(*map(in_every_lane, parts), columns)  # type: ignore[call-arg]

    @property
    def circumstances(self) -> int:
        """How many uniform draws decide a subject's covariates, dropout and missed samples."""
        missing = len(self.timeline.samples) if self.arm.missed else 0
        return len(self.timeline.drawn) + bool(self.arm.dropout_rate) + missing

    @property
    def slots(self) -> int:
        """How many decide all of a subject: random effects, circumstances, then the rows."""
        return self.trial.population.random + self.circumstances + len(self.record.rows)

    def cases_of(self, uniforms: np.ndarray) -> Cases:
        """From (packs, slots, LANES)."""
        random = self.trial.population.random
        return self.drawn_cases(uniforms[:, random : random + self.circumstances])

    def drawn_cases(self, uniforms: np.ndarray, times: np.ndarray | None = None) -> Cases:
        """One subject for each lane of (packs, circumstances, LANES)."""
        cases, drawn = self.typical, self.timeline.drawn
        times, present = cases.times if times is None else times, cases.present
        if drawn:
            values = [source.values(uniforms[:, i].ravel()) for i, source in enumerate(drawn)]
            cases = cases._replace(covariates=to_packs(np.hstack(values)))
        followed = self.record.rows["restarts"][:, None] == 1
        if self.arm.missed:
            present = present * (followed | (uniforms[:, -len(followed) :] >= self.arm.missed))
        if self.arm.dropout_rate:
            leaves = -np.log(uniforms[:, len(drawn), None]) / self.arm.dropout_rate
            present = present * (followed | (times <= leaves))
            times = np.where(followed, np.minimum(times, leaves), times)
        return cases._replace(times=times, present=present)

    @cached_property
    def _pulses(self) -> Pulses:
        study, structure, record = self.trial.study, self.trial.structure, self.record
        values = {name: parameter.value for name, parameter in study.parameters.items()}
        values |= zip(structure.covariates, record.covariates.max(0), strict=False)
        length = record.rows["time"].max(initial=0.0) or 1.0
        return pulses_of(study.equations, structure.hazards, values, length)

    def solver(self, model: CompiledModel) -> Solver:
        if self.repeats:
            model.allow_repeats()
        solver = model.solver(len(self.record.rows), len(self.record.covariates))
        if model.has_clock:
            solver["pulse_step"], solver["pulses_until"] = self._pulses
        if model.needs_covariance:
            solver["covariance"] = self.trial.population.covariance.ctypes.data
        return solver

    def integration_solvers(self, tolerance: float = 1e-5) -> tuple[Solver, ...]:
        """For the mode search, its restarts, the nodes, and simulated subjects."""
        models = [self.trial.curvature] * 2 + [self.trial.likelihood] * 2
        solvers = tuple(map(self.solver, models))
        if not self.trial.likelihood.linear:
            rough = min(10 * tolerance, 1e-3)  # a search only shapes a proposal
            for solver, own in zip(solvers, (rough, rough, tolerance, tolerance), strict=True):
                solver["tolerance"] = own
        return solvers


class Trial:
    """The arms share one structure, so each model is compiled once for all of them."""

    def __init__(self, study: Study, arms: Sequence[Arm]) -> None:
        self.study = study
        self.population = population = population_of(
            study, max(len(a.occasions) or 1 for a in arms)
        )
        if not population.names:
            raise StudyError("fixed: every quantity is fixed. Leave at least one to estimate.")
        observed = population.observed
        self.structure = Structure(
            study.model,
            population.bindings,
            len(population.inputs),
            tuple(dict.fromkeys(name for arm in arms for name in study.covariates_of(arm))),
            tuple(dict.fromkeys(route_of(dose) for arm in arms for dose in arm.doses)),
            tuple(name for one in observed for name in one.variables),
            tuple(one.variables[0] for one in observed if one.distribution == "time_to_event"),
        )
        self.courses = [Course(self, arm) for arm in arms]

    def compiled(self, readout: Readouts, first: range, second: range = range(0)) -> CompiledModel:
        return compile_model(self.structure, (first, second), readout, self.population.observed)

    @cached_property
    def likelihood(self) -> CompiledModel:
        return self.compiled(readouts.likelihood, self.population.direct)

    @cached_property
    def curvature(self) -> CompiledModel:
        return self.compiled(readouts.curvature, range(self.population.random))

    @cached_property
    def moments(self) -> CompiledModel:
        return self.compiled(readouts.moments, range(self.population.differentiated))

    @cached_property
    def second_moments(self) -> CompiledModel:
        population, first = self.population, self.moments
        if first.may_kink or first.instructions * population.random > _LARGEST_SECOND_ORDER:
            return first.differenced(population.random, readouts.GRADIENTS)
        return self.compiled(
            readouts.moments, range(population.differentiated), range(population.random)
        )


@remembered
def _last_trial(_design: Design) -> list[Trial | None]:
    """Only one is kept, as a design may be tried under any number of studies."""
    return [None]


def prepare(study: Study, design: Design) -> Trial:
    """Of a design that the study has checked."""
    (trial,) = last = _last_trial(design)
    if trial is None or trial.study is not study:
        trial = last[0] = Trial(study, design.arms)
    return trial
