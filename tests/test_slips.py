"""A newcomer's slips get a remedy, and results say what they mean."""

import re

import numpy as np
import pytest

import popdesign
from popdesign import StudyError
from popdesign.fisher.directions import combination
from popdesign.report.verdict import answers
from popdesign.study.slips import likely_slips

STUDY = """
model = '''
d/dt(depot) = -ka * depot
d/dt(central) = ka * depot - CL / V * central
conc = central / V
'''
[parameters]
ka = { value = 1.0, variance = 0.3 }
V = { value = 8.0, variance = 0.02 }
CL = { value = 0.15, variance = 0.07 }
[observations.conc]
proportional_sd = 0.1
[[designs.planned]]
subjects = 32
doses = [{ amount = 70, into = "depot" }]
times = [0.5, 2, 24, 72]
"""


def changed(old, new):
    assert old in STUDY
    return popdesign.loads(STUDY.replace(old, new, 1))


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("value = 1.0", "value = 1.0, fixed = true", 'fixed = ["ka"'),
        ("variance = 0.3", "cv = 30", "log(1 + CV^2)"),
        ("amount = 70", "amount = 70, ADDL = 3", "'count', which includes the first dose"),
        ("[0.5,", "[.5,", "a digit on each side"),
        ("subjects = 32", "subjects =\xa032", "a special space"),
        ('"depot"', "“depot”", "straight quotes"),
        ("[0.5, 2, 24, 72]", "c(1, 2)", "square brackets"),
        ("amount = 70", "amount = 70, steady_state = TRUE", "lower case"),
        ("central / V", "central / V * exp(-TIME)", "'t', which is time"),
        ("amount = 70", 'amount = "2 * WT"', "of this arm. Add it"),
    ],
)
def test_a_refusal_gives_the_remedy(old, new, advice):
    with pytest.raises(StudyError, match=re.escape(advice)):
        changed(old, new)


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("central / V", "central / V; half = 0.5; F1 = half", "uses it: half, F1."),
        ("subjects = 32", "subjects = 32\ncovariates = { WT = 70 }", "uses it: WT."),
        ("variance = 0.3", "sd = 30", "If 30% was meant, write 0.3."),
        ("variance = 0.3", "variance = 30", "If 30% was meant, write 0.09."),
        ("proportional_sd = 0.1", "proportional_sd = 10", "If 10% was meant, write 0.1."),
        ("variance = 0.3", "occasion_variance = 0.3", "no arm lists two `occasions`"),
    ],
)
def test_a_likely_slip_is_noted(old, new, note):
    assert note in popdesign.information(changed(old, new), method="fo").notes[-1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("variance = 0.3", 'sd = 30, distribution = "normal"'),
        ("proportional_sd = 0.1", "additive_sd = 10"),
        ('70, into = "depot" }]', '"WT", into = "depot" }]\ncovariates = { WT = 70 }'),
    ],
)
def test_what_is_ordinary_is_not_noted(old, new):
    study = changed(old, new)
    assert likely_slips(study, study.design()) == []


def test_the_trough_of_a_later_steady_state_is_one_interval_after_a_dose():
    steady = {"amount": 70, "into": "depot", "every": 12, "steady_state": True}
    arm = {"subjects": 1, "doses": [steady, steady | {"time": 100}], "times": [0, 1, 100]}
    found = popdesign.information(popdesign.loads(STUDY), [arm | {"missed": 0.1}], "fo")
    assert found.samples.time_after_dose.tolist() == [12, 1, 12]
    assert str(found).splitlines()[0] == (
        "Arm 1: 1 subject, 3 samples each; conc at 0 (steady-state trough), 1 (dose 1 + 1), "
        "100 (steady-state trough); chance of a missed sample 0.1"
    )


def test_a_model_without_time_is_restated_without_times():
    arms = [{"subjects": 5, "covariates": {"DOSE": dose}} for dose in (0, 1)]
    study = popdesign.Study("y = a + b * DOSE", {"a": 1, "b": 2}, {"y": {"additive_sd": 1}})
    lines = str(popdesign.compare(study, arms)).splitlines()
    assert lines[0] == "Arm 1: 5 subjects, 1 sample each; y"
    assert not any("e-1" in line or "95% interval" in line for line in lines)


def test_a_bare_name_is_that_quantity_alone():
    assert combination(("CL", "V"), np.array([1.0, 0.0])) == "CL"
    assert combination(("CL", "V"), np.array([0.99, 0.14])) == "a combination that is mostly CL"


def test_a_verdict_explains_a_weak_sd_and_a_singular_runner_up(tmp_path):
    study = changed("proportional_sd = 0.1", "proportional_sd = 0.1\nadditive_sd = 0.05")
    candidates = [[0.5, 2, 6, 24, 72], [0]]  # before the dose, only the error is seen
    found = popdesign.write_report(study, tmp_path / "r.html", candidates, 0.1, sensitivity="none")
    choice, precision, *_ = (point.answer for point in answers(found))
    assert choice.endswith("No other can estimate all that is asked.")
    assert "(an SD counts as its variance)" in precision


def test_without_random_effects_no_information_is_missing():
    study = popdesign.Study(
        "h = a * t^b", {"a": 0.1, "b": 0.5}, {"h": {"distribution": "time_to_event"}}
    )
    found = popdesign.compare(study, [{"subjects": 50, "times": [12]}], 0.05)
    assert found.rse["complete"].tolist() == found.rse["exact"].tolist()
    assert "h followed up to 12" in str(found)


def notes_on(study, times, method="fo-block", **arm):
    arm = {"subjects": 20, "doses": [{"amount": 70, "into": "depot"}], "times": times} | arm
    return "\n".join(popdesign.information(study, [arm], method, 0.5, effort=1e-6).notes)


@pytest.mark.parametrize(
    ("lag", "method", "time", "note"),
    [
        ("{ value = 1, variance = 0.1 }", "fo-block", 1, "for the typical subject. First order"),
        ("{ value = 1, variance = 0.1 }", "exact", 1, None),
        ("{ value = 1, variance = 0.1 }", "fo-block", 1.001, None),
        ("1", "fo-block", 1, "Its information is one-sided"),
        ("1", "exact", 1, "Its information is one-sided"),
    ],
)
def test_a_sample_on_a_kink_is_noted(lag, method, time, note):
    text = STUDY.replace("conc = ", "lag(depot) = tlag; conc = ").replace(
        "proportional", "additive"
    )
    study = popdesign.loads(text.replace("[parameters]", f"[parameters]\ntlag = {lag}"))
    notes = notes_on(study, [time, 2, 6, 24, 72], method)
    assert (note in notes and "conc at 1 falls exactly" in notes) if note else "kink" not in notes


@pytest.mark.parametrize("error", ["proportional_sd", 'distribution = "lognormal"\nadditive_sd'])
def test_a_prediction_that_fades_away_is_not_called_certain(error):
    study = changed("proportional_sd", error)
    notes = notes_on(study, [0, 1, 24, 1e6])
    assert "conc at 0 is certain to be zero" in notes
    assert "conc at 1e+06 is too small to tell from zero" in notes
    washed_out = notes_on(
        study, [1, 24, 60], occasions=[{"start": 0}, {"start": 50, "reset": True}]
    )
    assert "conc at 60 is certain to be zero" in washed_out


def test_crowded_samples_bring_advice():
    study = changed("proportional_sd = 0.1", "proportional_sd = 0.1\nautocorrelation = 0.5")
    crowded, apart = (
        popdesign.optimize(study, None, "fo-block", samples=6, starts=2, min_spacing=spacing)
        for spacing in (None, 0.25)
    )
    assert np.diff(crowded.design.arms[0].times).min() < 0.005
    assert "apart. Set min_spacing" in str(crowded) and "min_spacing" not in str(apart)


def test_an_uncertain_autocorrelation_stays_in_range():
    study = changed("proportional_sd = 0.1", "proportional_sd = 0.1\nautocorrelation = 0.3")
    ranking = popdesign.rank(study, None, "fo-block", uncertain={"autocorrelation(conc)": 80})
    assert ranking["criterion"][0] > 0
