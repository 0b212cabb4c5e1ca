"""Each subject's own parameters: the conditional modes."""

import numpy as np
import pandas as pd

from popdesign.estimation.likelihood.approximations import SCORING, Approximation
from popdesign.estimation.likelihood.cohort import Cohort
from popdesign.estimation.likelihood.coordinates import typical_point

_MODES_OF = {"fo": "foce", "foce": "foce", "foce-lb": "foce", "focei": "focei"}


def individual_estimates(cohort: Cohort, method: str) -> pd.DataFrame:
    """Each random parameter on its own scale, and its random effect `eta`, by occasion if any."""
    population = cohort.population
    approximation = Approximation(cohort, _MODES_OF.get(method, SCORING))
    modes = approximation.modes(typical_point(population))
    latents = np.where(np.isfinite(modes.joint[0, :, None]), modes.centres[0], np.nan).T
    natural, etas = {}, {}
    for name, values in population.parameters_at(latents).items():
        places = population.latents[name]
        for occasion, place in enumerate(places):
            label = name if len(places) == 1 else f"{name}[{occasion + 1}]"
            natural[label] = values[occasion]
            etas[f"eta({label})"] = latents[place] - population.inputs[place]
    return pd.DataFrame(natural | etas, pd.Index(cohort.ids, name="ID"))
