"""The exact likelihood near one point, from nodes drawn there once.

The nodes follow each subject's posterior as the parameters move it. The integration error then
hardly changes with them, so differences stay accurate even where nearly all information is
missing, as it is for a covariate's effect or a variance near zero.
"""

from functools import cached_property

import numpy as np

from popdesign.estimation.likelihood.cohort import Cohort
from popdesign.estimation.likelihood.coordinates import Nearby, Points
from popdesign.estimation.likelihood.expansion import Plan, expand
from popdesign.estimation.likelihood.posterior_nodes import (
    PLACE,
    WEIGHT,
    Changes,
    Nodes,
    Placement,
    draw_nodes,
    weigh_nodes,
)
from popdesign.population.efforts import effort_of
from popdesign.population.readouts import FINE

_THINNEST = 10.0


def _subject_sums(nodes: Nodes, values: np.ndarray) -> np.ndarray:
    """Posterior means of (packs, ..., LANES)."""
    by_pack = np.einsum("p...l,pl->p...", values, nodes.table[:, WEIGHT])
    return np.add.reduceat(by_pack, nodes.firsts[:-1])


def _relative_to(nodes: Nodes, centres: np.ndarray, roots: np.ndarray) -> np.ndarray:
    owners = nodes.owners
    return np.linalg.inv(roots)[owners] @ (nodes.table[:, PLACE:] - centres[owners, :, None])


class Sample:
    """Each subject's posterior at `point`. Samples with one key have common random numbers."""

    def __init__(self, cohort: Cohort, point: Points, stage: int, key: int) -> None:
        self.cohort, self.point, self.random = cohort, point, cohort.population.random
        effort = effort_of(self.random, stage)
        self._runs = 8 << effort.level
        self.nodes = cohort.each(
            lambda number: draw_nodes(cohort.groups[number], point, effort, key), self._runs
        )
        for nodes in self.nodes:
            position = nodes.table[:, PLACE:]
            position[:] = point.roots[0] @ position + point.inputs[0, : self.random, None]
        self.objectives = -2 * cohort.joined([nodes.log_density for nodes in self.nodes])

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's posterior mean and covariance of the latent variables."""
        means, covariances = [], []
        for nodes in self.nodes:
            position = nodes.table[:, PLACE:]
            means.append(_subject_sums(nodes, position))
            offset = position - means[-1][nodes.owners, :, None]
            weighted = (offset * nodes.table[:, None, WEIGHT]) @ offset.transpose(0, 2, 1)
            covariances.append(np.add.reduceat(weighted, nodes.firsts[:-1]))
        return self.cohort.joined(means), self.cohort.joined(covariances)

    def based(self, placement: Placement) -> list[Nodes]:
        """The nodes in coordinates that this placement maps back to where they were drawn."""
        copies = []
        for group, nodes in zip(self.cohort.groups, self.nodes, strict=True):
            copies.append(nodes._replace(table=nodes.table.copy()))
            own = (part[0, group.places] for part in placement)
            copies[-1].table[:, PLACE:] = _relative_to(nodes, *own)
        self.weighed(copies, self.point, placement, as_base=True)
        return copies

    def weighed(
        self, nodes: list[Nodes], points: Points, placement: Placement, as_base: bool = False
    ) -> Changes:
        groups = self.cohort.groups
        parts = self.cohort.each(
            lambda i: weigh_nodes(groups[i], nodes[i], points, placement, as_base),
            self._runs * len(points.inputs),
        )
        return Changes(*self.cohort.joined(parts, axis=2))

    def objectives_at(self, nodes: list[Nodes], points: Points, placement: Placement) -> np.ndarray:
        """Infinite where too few nodes still count: one stray node could promise anything."""
        changes = self.weighed(nodes, points, placement)
        found = self.objectives - 2 * changes.log_likelihood
        return np.where(changes.thinning < _THINNEST, found, np.inf)

    def in_place(self, count: int) -> Placement:
        """For nodes that keep their latent variables, at this many points."""
        shape = count, len(self.cohort), self.random
        return Placement(np.zeros(shape), np.broadcast_to(np.eye(self.random), (*shape, shape[2])))


class NearbyLikelihood:
    """-2 log L of each subject, as a smooth function of the parameters.

    Following the mode harms a posterior with several modes or a curved ridge. So each subject's
    nodes follow it or stay, whichever keeps their weights more even at some nearby `probes`.
    """

    def __init__(self, sample: Sample, probes: Points) -> None:
        self.sample, self._cohort = sample, sample.cohort
        self._modes = self._expanded(sample.point, sample.moments[0][None], search=True).centres
        first = self._expanded(sample.point, self._modes)
        usable = (np.diagonal(first.roots[0], 0, 1, 2) > 0).all(1)
        usable &= np.isfinite(first.centres[0]).all(1)
        moved, unevenness = self._expanded(probes, self._modes), []
        for follows in (np.zeros_like(usable), usable):
            nodes = sample.based(self._mixed(first, follows))
            changes = sample.weighed(nodes, probes, self._mixed(moved, follows))
            unevenness.append(np.nan_to_num(changes.thinning.sum(0), nan=np.inf))
        self._follows = usable & (unevenness[1] < unevenness[0])
        same = np.array_equal(self._follows, usable)
        self._nodes = nodes if same else sample.based(self._mixed(first, self._follows))

    def _expanded(self, points: Points, starts: np.ndarray, search: bool = False) -> Placement:
        model, plan = self._cohort.trial.curvature, Plan(False, FINE, search)
        return Placement(*expand(self._cohort, model, points, plan, starts)[2:])

    def _mixed(self, moved: Placement, follows: np.ndarray) -> Placement:
        still = self.sample.in_place(len(moved.centres))
        return Placement(
            np.where(follows[:, None], moved.centres, still.centres),
            np.where(follows[:, None, None], moved.roots, still.roots),
        )

    def __call__(self, points: Points) -> np.ndarray:
        placement = self._mixed(self._expanded(points, self._modes), self._follows)
        return self.sample.objectives_at(self._nodes, points, placement)


def nearby_likelihood(sample: Sample, probes: Points) -> Nearby:
    """Where predictions jump, all nodes stay: one that crossed the jump would leave a step."""
    if not sample.cohort.jumps:
        return NearbyLikelihood(sample, probes)
    nodes = sample.based(sample.in_place(1))
    return lambda points: sample.objectives_at(nodes, points, sample.in_place(len(points.inputs)))
