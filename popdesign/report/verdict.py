"""A report's first section: which design, how precise, and whether first order would have done."""

import math
from collections.abc import Iterator

import numpy as np

from popdesign.fisher.comparison import Comparison
from popdesign.fisher.directions import Direction
from popdesign.report.findings import Findings
from popdesign.report.page import Point, Section
from popdesign.runtime.tables import cell
from popdesign.runtime.words import in_words, percent
from popdesign.study.candidate_set import listed
from popdesign.study.designs import Design
from popdesign.study.study import Study
from popdesign.study.timeline import timeline

_KNOWN_AS = {"fo": "NONMEM's default (fo)", "fo-block": "PopED's and PFIM's default (fo-block)"}
_NAMED_LOADING = 0.3
_NEARLY = 0.8


def verdict(findings: Findings) -> Section:
    return Section("Verdict", answers(findings))


def answers(findings: Findings) -> list[Point]:
    return [_choice(findings), _precision(findings), _trust(findings), *_robustness(findings)]


def size_of(study: Study, design: Design) -> tuple[float, float]:
    """Its subjects, and its samples in all."""
    samples = sum(arm.subjects * len(timeline(study, arm).samples) for arm in design.arms)
    return sum(arm.subjects for arm in design.arms), samples


def _described(findings: Findings) -> str:
    subjects, samples = size_of(findings.study, findings.design)
    arms = len(findings.design.arms)
    times = cell(tuple(listed(findings.candidates.times[findings.row_of(findings.name)])))
    where = f" in {arms:,} arms" if arms > 1 else f" sampled at {times}" * (0 < len(times) < 80)
    return f"{cell(subjects)} subjects{where * (times != findings.name)}; {cell(samples)} samples"


def _choice(findings: Findings) -> Point:
    question, ranking = "Which design?", findings.ranking
    chosen = f"“{findings.name}” ({_described(findings)})"
    if ranking is None:
        return Point(question, f"This report is about one design, {chosen}.")
    among = f"{len(ranking):,} candidates"
    if not ranking["criterion"][0] > 0:
        answer = f"None of the {among} can estimate all that is asked. The report shows {chosen}."
        return Point(question, answer, "warning")
    answer = f"{chosen} is the best of {among}, by criterion {findings.settings.criterion}. "
    if tied := [f"“{other}”" for other in ranking["candidate"][ranking["rank"] == 1][1:]]:
        answer += f"Within numerical error it ties with {in_words(tied)}: choose on other grounds."
    elif not ranking["criterion"][1] > 0:
        answer += "No other can estimate all that is asked."
    else:
        second, share = ranking["candidate"][1], ranking["efficiency"][1]
        cost = size_of(findings.study, findings.design_of(second))[1]
        answer += f"The next, “{second}”, is {share:.1%} as efficient, with {cell(cost)} samples."
    return Point(question, answer)


def _span(rses: dict[str, float], what: str) -> Iterator[str]:
    if rses:
        worst = max(rses, key=rses.__getitem__)
        ends = dict.fromkeys(map(percent, (min(rses.values()), rses[worst])))
        yield f"{' to '.join(ends)} for {what} (largest: {worst})"


def _mix(comparison: Comparison, direction: Direction) -> str:
    sizes, names = np.abs(direction.loadings), comparison.exact.names
    named = [names[i] for i in np.argsort(-sizes) if sizes[i] >= min(_NAMED_LOADING, sizes.max())]
    if len(named) > 1:
        return f"a combination of {in_words(named)}"
    return named[0] if sizes.max() > 0.999 else f"a combination that is mostly {named[0]}"


def _weakness(comparison: Comparison) -> str:
    weakest = comparison.found[0]
    if lost := [name for name, se in comparison.exact.se.items() if math.isinf(se)]:
        return f"The design cannot estimate {in_words(lost, 6)}."
    if weakest.se_exact <= comparison.thresholds.weak:
        return "No quantity, and no combination of them, is poorly informed."
    error = percent(100 * weakest.se_exact) + comparison.scale_remark(weakest)
    return f"It is weak on {_mix(comparison, weakest)}: a relative standard error of {error}."


def _precision(findings: Findings) -> Point:
    comparison, exact = findings.comparison, findings.comparison.exact
    rses = {name: rse for name, rse in exact.rse.items() if math.isfinite(rse)}
    typical = {name: rse for name, rse in rses.items() if name in findings.study.parameters}
    spreads = {name: rse for name, rse in rses.items() if name not in typical}
    spans = ", and ".join([*_span(typical, "typical values"), *_span(spreads, "variability")])
    lines = [f"Expect relative standard errors of {spans}."] * bool(spans) + [_weakness(comparison)]
    if not exact.converged:
        lines.append("The tolerance was not met, so take these figures as rough.")
    good = comparison.found[0].se_exact <= comparison.thresholds.weak and exact.converged
    return Point("How precise?", " ".join(lines), "good" if good else "warning")


def _fault(comparison: Comparison, method: str) -> str:
    """Its worst error: on a single quantity where that is nearly as bad, since it is plainer."""
    errors = {_mix(comparison, d): d.se_ratio for d in comparison.found if _wrong(d, method)}
    if not errors:
        return "gives about the right standard errors"
    ratios = (comparison.results[method].se / comparison.exact.se).dropna()
    limit = max(_NEARLY * max(map(_factor, errors.values())), comparison.thresholds.disagreement)
    errors = {name: ratio for name, ratio in ratios.items() if _factor(ratio) > limit} or errors
    what, ratio = max(errors.items(), key=lambda item: _factor(item[1]))
    if _factor(ratio) == math.inf:
        return f"wrongly finds that {what} {'cannot' if ratio else 'can'} be estimated"
    size = "large" if ratio > 1 else "small"
    return f"makes the standard error of {what} {_factor(ratio):,.1f} times too {size}"


def _wrong(direction: Direction, method: str) -> bool:
    return direction.method == method and direction.disagrees


def _factor(ratio: float) -> float:
    return max(ratio, 1 / ratio) if ratio else math.inf


def _trust(findings: Findings) -> Point:
    question, comparison = "Could first order be trusted?", findings.comparison
    methods = [method for method in comparison.results if method != "exact"]
    if not methods:
        return Point(question, "It is not defined here, because an outcome is not continuous.")
    picks = {} if findings.ranking is None else findings.ranking.attrs["picks"]
    wrong_picks = {method: pick for method, pick in picks.items() if pick["rank"] > 1}
    unsafe = {d.method for d in comparison.found if d.disagrees} | set(wrong_picks)
    sure = "Yes." if comparison.exact.converged else "Yes, as far as rough exact figures can tell."
    lines = ["No." if len(unsafe) == len(methods) else "Only in part." if unsafe else sure]
    for method in methods:
        lines.append(f"{_KNOWN_AS[method]} {_fault(comparison, method)}.")
        if pick := wrong_picks.get(method):
            lines.append(f"It would have picked “{pick['candidate']}”, losing {pick['loss']:.1%}.")
    lines.append("The two answers above rest on exact information instead.")
    return Point(question, " ".join(lines), "good" if lines[0] == "Yes." else "warning")


def _robustness(findings: Findings) -> list[Point]:
    result = findings.sensitivity
    if result is None or not (lines := [*result.standing(), *result.precision()]):
        return []
    if result.method != "exact":
        lines.append(f"This answer is by the approximation {result.method}, not exact information.")
    if result.shortlist:
        lines.append("Only leading candidates were ranked again.")
    if failed := int((result.scenarios["error"] != "").sum()):
        lines.append(f"{failed} of the scenarios could not be evaluated.")
    tone = "warning" if not result.stays_winner else "plain" if findings.ranking is None else "good"
    return [Point("What if the assumptions are wrong?", " ".join(lines), tone)]
