"""A report's first section: which design, how precise, and whether first order would have done."""

import math

from popdesign.design.sensitivity_result import in_words
from popdesign.fisher.directions import combination
from popdesign.report.findings import Findings
from popdesign.report.page import Point, Section
from popdesign.runtime.tables import cell
from popdesign.study.designs import Design
from popdesign.study.study import Study
from popdesign.study.timeline import timeline


def verdict(findings: Findings) -> Section:
    return Section("Verdict", answers(findings))


def answers(findings: Findings) -> list[Point]:
    return [_choice(findings), _precision(findings), _trust(findings), *_robustness(findings)]


def size_of(study: Study, design: Design) -> tuple[float, float]:
    """Its subjects, and its samples in all."""
    samples = sum(arm.subjects * len(timeline(study, arm).samples) for arm in design.arms)
    return sum(arm.subjects for arm in design.arms), samples


def _choice(findings: Findings) -> Point:
    question, name, ranking = "Which design?", findings.name, findings.ranking
    subjects, samples = size_of(findings.study, findings.design)
    size = f"{cell(subjects)} subjects, {cell(samples)} samples in all"
    if ranking is None:
        return Point(question, f"This report is about one design, “{name}”: {size}.")
    among = f"{len(ranking):,} candidates"
    if not ranking["criterion"][0] > 0:
        answer = f"None of the {among} can estimate all that is asked. “{name}” is shown: {size}."
        return Point(question, answer, "warning")
    answer = (
        f"“{name}” ({size}) is the best of {among} by criterion {findings.settings.criterion}. "
    )
    if tied := [f"“{other}”" for other in ranking["candidate"][ranking["rank"] == 1][1:]]:
        answer += f"Within numerical error it ties with {in_words(tied)}: choose on other grounds."
    else:
        second, share = ranking["candidate"][1], ranking["efficiency"][1]
        cost = size_of(findings.study, findings.design_of(second))[1]
        other_size = f", with {cell(cost)} samples" if cost != samples else ""
        answer += f"The next, “{second}”, is {share:.1%} as efficient{other_size}."
    return Point(question, answer)


def _span(rses: dict[str, float], what: str) -> str:
    if not rses:
        return ""
    worst = max(rses, key=rses.__getitem__)
    low = f"{min(rses.values()):.3g}% to " if len(rses) > 1 else ""
    return f"{what}: relative standard errors of {low}{rses[worst]:.3g}% ({worst})."


def _precision(findings: Findings) -> Point:
    comparison = findings.comparison
    exact, limit = comparison.exact, comparison.thresholds.weak
    rses = {name: rse for name, rse in exact.rse.items() if math.isfinite(rse)}
    typical = {name: rse for name, rse in rses.items() if name in findings.study.parameters}
    spreads = {name: rse for name, rse in rses.items() if name not in typical}
    lines = [_span(typical, "Typical values"), _span(spreads, "Variability and residual error")]
    weakest = comparison.found[0]
    if lost := [name for name, se in exact.se.items() if math.isinf(se)]:
        lines.insert(0, f"The design cannot estimate {in_words(lost, 6)}.")
    elif weakest.se_exact > limit:
        mix = combination(exact.names, weakest.loadings)
        lines.append(
            f"It is weak on {mix}, whose relative standard error is {weakest.se_exact:.0%}."
        )
    else:
        lines.append("No quantity, and no combination of them, is poorly informed.")
    if not exact.converged:
        lines.append("The tolerance was not met, so take these figures as rough.")
    good = weakest.se_exact <= limit and exact.converged
    return Point("How precise?", " ".join(filter(None, lines)), "good" if good else "warning")


def _trust(findings: Findings) -> Point:
    question, comparison = "Could first order be trusted?", findings.comparison
    methods = [method for method in comparison.results if method != "exact"]
    if not methods:
        return Point(
            question, "It does not apply: an outcome is not continuous. All here is exact."
        )
    picks = {} if findings.ranking is None else findings.ranking.attrs["picks"]
    wrong_picks = {method: pick for method, pick in picks.items() if pick["rank"] > 1}
    unsafe = {d.method for d in comparison.found if d.disagrees} | set(wrong_picks)
    lines = ["No." if len(unsafe) == len(methods) else "Only in part." if unsafe else "Yes."]
    if not unsafe and not comparison.exact.converged:
        lines = ["Perhaps."]
    for method in methods:
        said = next(line for line in comparison.sentences if line.startswith(f"{method} "))
        lines.append(said.removesuffix(" Plan on the exact figures."))
        if pick := wrong_picks.get(method):
            lines.append(
                f"It would have picked “{pick['candidate']}”, and lost {pick['loss']:.1%}."
            )
    lines.append("Every other figure in this verdict is by exact information.")
    return Point(question, " ".join(lines), "good" if lines[0] == "Yes." else "warning")


def _robustness(findings: Findings) -> list[Point]:
    result = findings.sensitivity
    if result is None or not (lines := [*result.standing(), *result.precision()]):
        return []
    if result.shortlist:
        lines.append("Only leading candidates were ranked again.")
    if failed := int((result.scenarios["error"] != "").sum()):
        lines.append(f"{failed} of the scenarios could not be evaluated.")
    tone = "warning" if not result.stays_winner else "plain" if findings.ranking is None else "good"
    return [Point("What if the assumptions are wrong?", " ".join(lines), tone)]
