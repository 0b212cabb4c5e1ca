"""Time to an event. The row's time is the event's, or the end of follow-up if the outcome is 0."""

from popdesign.model.graph import NAN, ONE, Node, log, where
from popdesign.model.layout import TIME
from popdesign.model.programs import FLAG, Program
from popdesign.model.system import row
from popdesign.population.kinds.base import (
    DRAW,
    OUTCOME,
    SCRATCH,
    Density,
    Kind,
    Moments,
    Term,
    density,
)

_PRECISION = 1e-7


class Event(Kind):
    def _exposure(self) -> Node:
        return self.system.integral(self.observed.variables[0])

    def density(self) -> Density:
        hazard = self.prediction
        return density(-self._exposure(), where(hazard >= 0, where(OUTCOME, hazard, ONE), NAN))

    def draw(self) -> Program:
        """Bisection on the integrated hazard, starting from the end of follow-up."""
        time, (low, high) = row(TIME), SCRATCH
        passed = self._exposure() > -log(DRAW)
        happened = OUTCOME | passed
        low, high = where(passed, low, time), where(passed, time, high)
        more = happened & (high - low > _PRECISION * high) & (high > 1e-100)
        return {
            OUTCOME.payload: happened,
            time.payload: where(more, 0.5 * (low + high), time),
            SCRATCH[0].payload: low,
            SCRATCH[1].payload: high,
            FLAG: more,
        }

    def moments(self) -> Moments:
        return Moments(self._exposure(), self._exposure())

    def rough_residual(self) -> Node:
        return log((self._exposure() + 0.5) / (OUTCOME + 0.5))

    def information(self) -> list[Term]:
        logarithm = where(OUTCOME, log(self.prediction), 0)
        return [Term(ONE, logarithm, logarithm)]
