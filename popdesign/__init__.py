"""Design of population studies by exact and first-order Fisher information.

Each name is imported on first use, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "runtime.errors": ("ModelError", "StudyError"),
    "study.study": ("Study",),
    "study.parameters": ("Covariance", "Parameter"),
    "study.observations": ("Observation",),
    "study.designs": ("Arm", "Design", "Dose", "Occasion"),
    "study.files": ("dumps", "load", "loads", "save"),
    "study.candidates": ("Candidates", "read_candidates", "subsets"),
    "study.data.files": ("read_data", "write_data"),
    "study.library": ("new_study_text",),
    "study.nonmem": ("import_nonmem",),
    "study.tables.results": ("read_results", "write_results"),
    "fisher.result": ("Information",),
    "fisher.evaluation": ("convergence", "information"),
    "fisher.comparison": ("Comparison", "compare"),
    "fisher.one_subject": ("marginal",),
    "design.ranking": ("rank",),
    "design.optimization": ("optimize",),
    "design.weights": ("optimal_weights",),
    "design.questions.subjects_needed": ("sample_size",),
    "design.questions.wald": ("power",),
    "design.questions.paediatric": ("paediatric_precision",),
    "design.questions.individual": ("shrinkage",),
    "design.questions.windows": ("sampling_windows",),
    "design.questions.curve": ("efficiency_curve",),
    "study.search": ("Search",),
    "design.what_if.analysis": ("sensitivity",),
    "design.scenarios": ("scenario_grid",),
    "design.batches.run": ("batch",),
    "design.profiles": ("profiles",),
    "estimation.trials.simulation": ("simulate",),
    "estimation.objectives": ("Objective", "objective"),
    "estimation.fitting": ("Fit", "ascent", "fit"),
    "estimation.contrasts": ("Contrast", "contrast"),
    "estimation.repeats": (
        "design_reproducibility",
        "objective_reproducibility",
        "reproducibility",
    ),
    "estimation.trials.validation": ("Validation", "validate"),
    "report.validation": ("plot_validation", "validation_section"),
    "report.document": ("write_report",),
    "report.profile_plot": ("plot_profiles",),
    "report.precision_plots": ("plot_loadings", "plot_rse", "plot_spectrum"),
    "report.choice_plots": ("plot_first_order", "plot_ranks", "plot_sensitivity"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'popdesign' has no attribute '{name}'")
    value = getattr(import_module(f"popdesign.{_HOMES[name]}"), name)
    if not isinstance(value, type):
        value = import_module("popdesign.study.arguments").guarded(value)
    return globals().setdefault(name, value)


def __dir__() -> list[str]:
    return __all__
