"""A design's arms as a table that a clinic could read."""

from popdesign.runtime.tables import Table, cell
from popdesign.runtime.words import MOST_LISTED, listed
from popdesign.study.covariates import Covariate, Steps
from popdesign.study.designs import Arm, Design
from popdesign.study.study import Study
from popdesign.study.timeline import timeline


def arms_table(study: Study, design: Design) -> Table:
    """Without the columns that no arm fills."""
    arms = design.arms[:MOST_LISTED]
    columns = {
        "arm": design.arm_names[:MOST_LISTED],
        "subjects": [arm.subjects for arm in arms],
        "doses": [listed([dose.in_words for dose in arm.doses], "; ") for arm in arms],
        "sampling times": [_times(study, arm) for arm in arms],
        "conditions": [listed(_conditions(arm), "; ") for arm in arms],
    }
    return Table.of_columns({name: column for name, column in columns.items() if any(column)})


def _times(study: Study, arm: Arm) -> str:
    by_name: dict[str, list[str]] = {}
    for sample in timeline(study, arm).samples if not study.static else ():
        side = " (after the dose)" * sample.after_dose
        by_name.setdefault(sample.observation, []).append(f"{sample.time:g}{side}")
    return "; ".join(f"{name} at {listed(times)}" for name, times in by_name.items())


def _covariate(name: str, covariate: Covariate) -> str:
    if isinstance(covariate, float | int):
        return f"{name} = {covariate:g}"
    return f"{name} changes with time" if isinstance(covariate, Steps) else f"{name} is drawn"


def _conditions(arm: Arm) -> list[str]:
    others = {
        "covariates from a table of subjects": arm.population,
        f"{len(arm.occasions)} occasions": len(arm.occasions) > 1,
        f"{100 * arm.missed:.3g}% of samples missed": arm.missed,
        f"dropout at rate {cell(arm.dropout_rate)}": arm.dropout_rate,
    }
    covariates = [_covariate(name, covariate) for name, covariate in arm.covariates.items()]
    return covariates + [text for text, applies in others.items() if applies]
