"""A quick guess at each simulated subject's score, from a normal posterior about its mode."""

import numpy as np

from popdesign.fisher.exact_kernel import Subjects, simulate_pack
from popdesign.model.frame import copy_subject
from popdesign.model.layout import Record, Solver
from popdesign.population.efforts import Effort
from popdesign.population.modes import find_modes
from popdesign.population.nodes import VOLUME, WEIGHT, average_score, weigh_rule
from popdesign.population.posterior import Integrator, new_integrator, turn_to
from popdesign.population.prior import Prior
from popdesign.population.readouts import FINE
from popdesign.population.search import POSITION, descend
from popdesign.runtime.jit import inlined, kernel
from popdesign.runtime.packs import LANES, Packs, as_packs, fill, where, with_lane


@inlined
def _guess(integrator: Integrator, prior: Prior, rule: Packs, index: int, work: Packs) -> None:
    """Into `work[0]`. Equal weights keep the guess smooth, which matters more than its bias."""
    nodes = integrator.nodes
    turn_to(integrator, index, 1.0)
    weigh_rule(nodes, prior, integrator.proposal, rule)
    for pack in range(len(rule)):
        used = nodes.table[pack, VOLUME] > 0.0
        nodes.table[pack, WEIGHT] = where(used, 1.0 / (len(rule) * LANES), 0.0)
    average_score(nodes, prior, len(rule), work[0], work, 0.0)


@kernel
def guess_scores(
    solvers: tuple[Solver, Solver, Solver, Solver],
    record: Record,
    prior: Prior,
    effort: Effort,
    generators: np.ndarray,
    rule: np.ndarray,
    subjects: Subjects,
    found: np.ndarray,
    report: np.ndarray,
) -> None:
    """Fills (packs, 1 + quantities, LANES) with each subject's weight, then its guess."""
    integrator = new_integrator(solvers, record, prior, effort, generators, report)
    search, guesses = integrator.search, as_packs(found)
    truth = as_packs(np.empty((len(prior.root), LANES)))
    work = as_packs(np.empty((1, prior.quantities, LANES)))
    for pack in range(len(guesses)):
        guesses[pack, 0] = simulate_pack(solvers[3], prior, subjects, pack, truth, report)
        copy_subject(solvers[3], np.int64(-1), search.solver)
        fill(search.best[POSITION], 0.0)
        find_modes(search, prior)
        descend(search, prior, np.int64(FINE), 1e-3, np.int64(6))
        for index in range(LANES):
            _guess(integrator, prior, as_packs(rule), index, work)
            for a in range(prior.quantities):
                guesses[pack, 1 + a] = with_lane(guesses[pack, 1 + a], index, work[0, a])
