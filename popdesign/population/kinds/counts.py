"""Yes or no, successes out of trials, and counts."""

from popdesign.model.graph import ONE, ZERO, Node, hold, log, sqrt, where
from popdesign.model.translate import complement
from popdesign.population.kinds.base import OUTCOME, Density, Discrete, Moments, Term, density
from popdesign.population.kinds.special import log_gamma, times_log


def _from_logarithm(logarithm: Node) -> Density:
    return Density(logarithm, ONE, logarithm)


def _log_residual(mean: Node, count: Node, dispersion: Node = ZERO) -> Node:
    return log((mean + 0.5) / (count + 0.5)) / sqrt(1 / (count + 0.5) + dispersion)


class Bernoulli(Discrete):
    def largest(self) -> float:
        return 1.0

    def density(self) -> Density:
        p = self.prediction
        return density(ZERO, where((p >= 0) & (p <= 1), where(OUTCOME, p, complement(p)), -1))

    def moments(self) -> Moments:
        return Moments(self.prediction, self.prediction * complement(self.prediction))

    def rough_residual(self) -> Node:
        return 2 * (self.prediction - OUTCOME)


class Binomial(Discrete):
    def largest(self) -> Node:
        return self.settings["trials"]

    def density(self) -> Density:
        n, y, p = self.largest(), OUTCOME, self.prediction
        ways = log_gamma(n + 1) - log_gamma(y + 1) - log_gamma(n - y + 1)
        return _from_logarithm(ways + times_log(y, p) + times_log(n - y, complement(p)))

    def moments(self) -> Moments:
        mean = self.largest() * self.prediction
        return Moments(mean, mean * complement(self.prediction))

    def rough_residual(self) -> Node:
        n, mean = self.largest(), self.moments().mean
        successes, failures = OUTCOME + 0.5, n - OUTCOME + 0.5
        odds_ratio = (mean + 0.5) * failures / ((n - mean + 0.5) * successes)
        return log(odds_ratio) / sqrt(1 / successes + 1 / failures)


class Poisson(Discrete):
    def density(self) -> Density:
        mean = self.prediction
        return _from_logarithm(times_log(OUTCOME, mean) - mean - log_gamma(OUTCOME + 1))

    def moments(self) -> Moments:
        return Moments(self.prediction, self.prediction)

    def rough_residual(self) -> Node:
        return _log_residual(self.prediction, OUTCOME)


class NegativeBinomial(Discrete):
    def _logarithm(self, mean: Node) -> Node:
        y, dispersion = OUTCOME, self.settings["dispersion"]
        size, excess = 1 / dispersion, dispersion * mean
        ways = log_gamma(y + size) - log_gamma(size) - log_gamma(y + 1)
        return ways + times_log(y, excess) - (y + size) * log(1 + excess)

    def density(self) -> Density:
        return _from_logarithm(self._logarithm(self.prediction))

    def moments(self) -> Moments:
        mean = self.prediction
        return Moments(mean, mean * (1 + self.settings["dispersion"] * mean))

    def rough_residual(self) -> Node:
        return _log_residual(self.prediction, OUTCOME, self.settings["dispersion"])

    def information(self) -> list[Term]:
        """The dispersion is orthogonal to the mean. Its squared score has no closed-form mean."""
        alone = self._logarithm(hold(self.prediction))
        return [*super().information(), Term(ONE, alone, alone)]
