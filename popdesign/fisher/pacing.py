"""What a simulation should do next: add subjects, give each of them more work, or stop."""

import math
from typing import NamedTuple

import numpy as np

from popdesign.fisher.bracket import STUDENT, Errors
from popdesign.fisher.first_order import REPLICATES
from popdesign.fisher.plans import LAST_STAGE

FIRST_SUBJECTS = 32  # of each replicate
_SETTLED = 512  # subjects, with fewer of whom the regression may be all noise
_CONVERGENCE = 1.6  # subjects grow as this power of the precision; 2 for plain draws
_STAGE_COST = 2  # against the stage before
_BUSY = 0.4  # the rechecks' share of the work, beyond which everybody had better get more
_SWAMPED = 3.0  # the same for the gap before rechecks, over the information along any direction
_MOST_TEMPERED = 1.6  # times its own noise, since early rounds can be wild
_THINNING_GAIN = 3  # in work, as a rule
_WORTH_A_GUESS = 36  # packs
_LONG = 3e7  # work from which a round too many costs more than a look too many
# Shares of the limit on work, and how many times the limit may still seem needed after each.
_HOPES = (0.03, 5.0), (0.1, 2.5), (0.3, 1.5)


class Progress(NamedTuple):
    errors: Errors
    stage: int
    subjects: int  # of each replicate and arm
    arms: int
    rate: float  # the share of them that is integrated
    work: float
    subject_cost: float
    packs: float  # of nodes, for each subject
    rechecking: float  # its share of this stage's work
    first_gap: float  # over the information, along the worst direction

    @property
    def noises(self) -> np.ndarray:
        """The SD that one integrated subject gives the criterion and each SE, relative."""
        count = REPLICATES * self.subjects * self.arms * self.rate
        return self.errors.outer * (math.sqrt(count) / STUDENT)

    @property
    def noise(self) -> float:
        """The same for the information along the direction that decides the work."""
        return min(self.noises[0] * (len(self.noises) - 1), 2 * self.noises[1:].max())


class Step(NamedTuple):
    stage: int
    subjects: int
    thin: bool = False


def round_size(subjects: float) -> int:
    """The next power of two, or one and a half times one: Sobol points are even at those sizes."""
    power = 1 << math.ceil(math.log2(subjects))
    return 3 * power // 4 if subjects <= 3 * power // 4 else power


def _is_hopeless(now: Progress, growth: float, work_limit: float) -> bool:
    needed = (now.work + (growth - 1) * now.subjects * now.subject_cost) / work_limit
    hopes = _HOPES if now.subjects * now.arms * now.rate >= _SETTLED * 0.9 else _HOPES[-1:]
    return any(now.work > share * work_limit and needed > most for share, most in hopes)


def _next_stage_pays(now: Progress, inner: float, outer: float, growth: float) -> bool:
    """Inner error adds to the outer noise too, so long runs want less of it."""
    if not now.stage:
        return inner > (0.7 if growth < 2.5 else 0.15)
    if growth > 4 and now.rechecking > _BUSY:
        return True
    if now.subjects * now.rate < 0.9 * (_SETTLED // 4 if now.errors.low else _SETTLED):
        return False
    bearable = max(0.6 if growth < 2.5 else 0.25, 0.25 * outer)
    return inner > bearable or (growth > 4 and now.first_gap > _SWAMPED)


def _thinning_pays(now: Progress, subjects: float) -> bool:
    """For a long run to these subjects, unless Sobol points already take away most of the noise."""
    ready = now.stage and now.rate == 1 and now.subjects >= _SETTLED // min(2 * now.arms, 4)
    long = subjects > 4 * now.subjects and subjects * now.subject_cost > _LONG
    return bool(ready and long and now.noise > 2 and now.packs > _WORTH_A_GUESS)


def _grown(now: Progress, growth: float) -> int:
    """Long runs take smaller steps, lest the last one be far too large."""
    if now.work < _LONG or growth > 12:
        return round_size(now.subjects * min(max(growth, 1.2), 4))
    return math.ceil(now.subjects * min(max(growth, 1.25), 2))


def next_step(now: Progress, tolerance: float, work_limit: float) -> Step | None:
    """None if the limit leaves no hope of the tolerance."""
    allowed = np.append(tolerance, np.full(len(now.errors.outer) - 1, 4 * tolerance))
    inner, outer = now.errors.inner / allowed, now.errors.outer / allowed
    growth = (outer / np.maximum(1 - inner, 0.7 if now.stage else 0.4)).max() ** _CONVERGENCE
    affordable = (work_limit - now.work) / now.subject_cost
    thin = _thinning_pays(now, min(growth * now.subjects, affordable))
    if _is_hopeless(now, growth / (_THINNING_GAIN if thin else 1), work_limit):
        return None
    room = now.stage < LAST_STAGE and affordable > _STAGE_COST * now.subjects
    if room and _next_stage_pays(now, inner.max(), outer.max(), growth):
        return Step(now.stage + 1, max(now.subjects // 2, FIRST_SUBJECTS))
    if thin:
        return Step(now.stage, now.subjects, thin)
    subjects = min(_grown(now, growth), now.subjects + int(affordable))
    worthwhile = subjects > now.subjects * min(max(growth, 1.02), 1.19)
    return Step(now.stage, subjects) if worthwhile else None


def tempered(errors: Errors, before: Errors, growth: float) -> Errors:
    """A run stops at its first narrow interval, which favours those that are narrow by luck.

    So the criterion's noise is pooled with what the round before promised, if that is more.
    """
    found, promised = errors.outer[0], before.outer[0] * growth ** (-1 / _CONVERGENCE)
    if not promised > found:
        return errors
    extra = min(math.hypot(found, promised) / math.sqrt(2), _MOST_TEMPERED * found) - found
    outer = np.append(found + extra, errors.outer[1:])
    return errors._replace(low=max(errors.low - extra, 0.0), high=errors.high + extra, outer=outer)
