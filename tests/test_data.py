import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popdesign.runtime.errors import StudyError
from popdesign.study.covariates import Steps
from popdesign.study.data.files import data_frame, data_text, read_data, write_data
from popdesign.study.data.planned import design_data
from popdesign.study.data.subjects import Data
from popdesign.study.designs import Arm, Design, Dose
from popdesign.study.study import Study
from popdesign.study.timeline import timeline

STUDY = Study(
    "d/dt(depot) = -depot\nd/dt(central) = depot - k * central\nconc = central / V",
    {"k": {"value": 1, "occasion_sd": 0.1}, "V": 1, "D": 2},
    {"conc": {"additive_sd": 1, "lloq": 0.1}},
    {
        "a": {
            "subjects": 1,
            "times": [1],
            "doses": [{"amount": 1, "into": "depot", "duration": "D"}],
        }
    },
)
WEIGHED = replace(STUDY, model=STUDY.model + " * WT", designs={})
JOINT = replace(STUDY, observations={**STUDY.observations, "depot": {"distribution": "poisson"}})


def read(text, study=STUDY):
    lines = io.StringIO(text.replace(" / ", "\n"))
    return read_data(study, pd.read_csv(lines, sep=" ", dtype=str, keep_default_na=False))


def only(text, study=STUDY):
    (subject,) = read(text, study)
    return subject


def test_doses_take_their_route_from_the_study_or_from_cmt():
    subject = only(
        "ID TIME AMT CMT RATE II ADDL SS DV / 1 0 5 . . 12 2 1 . / 1 40 6 2 3 . . . . / "
        "1 41 7 depot -2 . . . . / 1 42 . . . . . . 1"
    )
    assert subject.arm.doses == (
        Dose(5, "depot", every=12, count=3, steady_state=True),
        Dose(6, "central", 40, rate=3),
        Dose(7, "depot", 41, duration="D"),
    )


def test_values_follow_the_timeline_and_rows_decide_the_side_of_a_dose():
    subject = only(
        "ID TIME AMT DVID DV / 1 0 . 2 1 / 1 0 . conc 2 / 1 0 9 . . / 1 0 . 1 3 / 1 0 . 1 4", JOINT
    )
    samples = timeline(JOINT, subject.arm).samples
    assert [
        (s.observation, s.after_dose, v) for s, v in zip(samples, subject.values, strict=True)
    ] == [
        ("conc", False, 2),
        ("depot", False, 1),
        ("conc", True, 3),
        ("conc", True, 4),
    ]


def test_cmt_names_an_observation_through_its_state():
    assert list(only("ID TIME CMT DV / 1 1 2 0.5", JOINT).arm.times) == ["conc"]


def test_values_past_a_limit_are_censored_at_it():
    subject = only("ID TIME DV CENS MDV / 1 1 . 1 0 / 1 2 0.05 0 0 / 1 3 0.5 0 0 / 1 4 9 0 1")
    assert subject.values.tolist() == [0.1, 0.1, 0.5]
    assert subject.censored.tolist() == [1, 1, 0]


def test_covariates_are_carried_forward():
    subject = only("ID TIME DV wt / 1 1 1 . / 1 2 1 60 / 1 3 1 . / 1 4 1 61 / 1 5 1 61", WEIGHED)
    assert subject.arm.covariates == {"WT": Steps([2, 4], [60, 61])}


def test_a_reset_restarts_the_clock_and_cancels_additional_doses():
    arm = only(
        "ID TIME AMT II ADDL EVID DV / 1 0 5 12 9 1 . / 1 30 . . . 0 1 / "
        "1 0 5 . . 4 . / 1 2 . . . 0 1"
    ).arm
    assert [(o.start, o.reset) for o in arm.occasions] == [(0, False), (31, True)]
    assert arm.dose_times == (0, 12, 24, 31)
    assert arm.times["conc"] == (30, 33)


@pytest.mark.parametrize(("occasion", "inside"), [(1, False), (2, True)])
def test_a_trough_stays_in_the_occasion_that_its_row_names(occasion, inside):
    arm = only(f"ID TIME AMT OCC DV / 1 0 5 1 . / 1 24 . {occasion} 1 / 1 24 5 2 .").arm
    assert arm.occasions[1].start == pytest.approx(24)
    assert (arm.occasions[1].start < 24) == inside


def test_a_time_to_event_is_its_last_row():
    study = Study("h = k", {"k": 1}, {"h": {"distribution": "time_to_event"}})
    data = read("ID TIME DV / 1 0 0 / 1 3.5 1 / 2 9 0", study)
    assert [(s.arm.times["h"], *s.values) for s in data] == [((3.5,), 1), ((9,), 0)]


def test_rows_of_a_model_without_time_each_have_their_covariates():
    study = Study("y = k * dose", {"k": 1}, {"y": {"additive_sd": 1}})
    subject = only("ID dose DV / 1 10 1 / 1 20 2", study)
    assert [s.covariates["dose"] for s in timeline(study, subject.arm).segments] == [10, 20]


def test_the_fingerprint_follows_content_not_format(tmp_path):
    data = read("ID TIME AMT DV / 1 0 5 . / 1 1.5 . 2")
    (tmp_path / "a.csv").write_text("C;id;time;amt;dv\n.;7;0;5;.\nC;7;1;.;9\n.;7;1,5;.;2\n")
    (tmp_path / "b.dat").write_text("#ID  TIME AMT DV\n  1  0.0  5   0\n  1  1.5  0   2\n")
    assert read_data(STUDY, tmp_path / "a.csv") == read_data(STUDY, tmp_path / "b.dat") == data
    assert read("ID TIME AMT DV / 1 0 5 . / 1 1.5 . 3").fingerprint != data.fingerprint


@pytest.mark.parametrize(
    ("study", "text", "message"),
    [
        (STUDY, "ID DV / 1 1", "no column 'TIME'"),
        (STUDY, "ID TIME DV / 1 2 1 / 1 1 1", "ID 1: row 2: TIME = 1 is earlier"),
        (STUDY, "ID TIME DV / 1 1 1 / 2 1 1 / 1 2 1", "ID 1 comes back"),
        (STUDY, "ID TIME DV / 1 1 BLQ", "row 1, column DV: 'BLQ'"),
        (STUDY, "ID TIME DV / 1 1 .", "No row is an observation"),
        (STUDY, "ID TIME DV CENS / 1 1 5 1", "lloq is 0.1"),
        (STUDY, "ID TIME DV AMT SS II / 1 0 . 1 2 12", "SS = 2 is not supported"),
        (STUDY, "ID TIME DV AMT RATE / 1 0 . 1 -1", "RATE = -1"),
        (STUDY, "ID TIME DV AMT CMT / 1 0 . 1 3", r"Use 1 \(depot\), 2 \(central\)"),
        (STUDY, "ID TIME DV OCC / 1 1 1 1 / 1 2 1 2 / 1 3 1 1", "resumes an earlier occasion"),
        (WEIGHED, "ID TIME DV AMT / 1 0 . 1", "column CMT"),
        (WEIGHED, "ID TIME DV / 1 1 1", "'WT' has no value"),
        (JOINT, "ID TIME DV / 1 1 1", "column DVID"),
        (JOINT, "ID TIME DV DVID / 1 1 0.5 2", "impossible for 'depot'"),
    ],
)
def test_bad_data_are_refused_with_their_row(study, text, message):
    with pytest.raises(StudyError, match=message):
        read(text, study)


def test_a_design_is_written_as_nonmem_reads_it():
    doses = [Dose("2 * WT", "depot", duration=4, every=12, count=3)]
    arm = Arm(subjects=1, times=[0, 12.5], doses=doses, covariates={"WT": 10})
    assert data_text(WEIGHED, design_data(WEIGHED, Design([arm]))).splitlines() == [
        "ID,TIME,DV,AMT,EVID,MDV,CMT,RATE,II,ADDL,CENS,ARM,WT",
        "1,0,.,.,0,0,.,.,.,.,0,1,10",
        "1,0,.,20,1,1,1,5,12,2,.,1,10",
        "1,12.5,.,.,0,0,.,.,.,.,0,1,10",
    ]


def test_steady_state_is_written_before_its_trough():
    arm = Arm(subjects=1, times=[0], doses=[Dose(1, "depot", every=8, steady_state=True)])
    frame = data_frame(STUDY, design_data(STUDY, Design([arm]))).fillna(0)
    assert frame[["TIME", "EVID", "SS"]].to_numpy().tolist() == [[-8, 1, 1], [0, 0, 0], [0, 1, 0]]


def test_drawn_covariates_depend_on_the_seed_alone():
    weight = {"distribution": "uniform", "min": 50, "max": 90}
    design = Design([Arm(subjects=5, times=[1], covariates={"WT": weight})])
    first, again, other = (data_frame(WEIGHED, design_data(WEIGHED, design, s)) for s in (0, 0, 1))
    assert first.equals(again)
    assert len({*first["WT"], *other["WT"]}) == 10


def test_written_data_read_back_as_the_same_course(tmp_path: Path):
    arm = Arm(
        subjects=2,
        times=[1, 12, {"at": [12], "side": "after"}, 24, 30, 48],
        doses=[Dose(5, "depot", duration="D", every=12, count=4), Dose(3, "central", 2, rate=1)],
        covariates={"WT": {"times": [0, 30], "values": [60, 61]}},
        occasions=[{"start": 0}, {"start": 24}, {"start": 48, "reset": True}],
    )
    study = WEIGHED.with_designs(a=[arm])
    values = np.arange(1, 7) / 3
    write_data(
        study,
        Data(tuple(replace(s, values=values) for s in design_data(study))),
        tmp_path / "d.csv",
    )
    data = read_data(study, tmp_path / "d.csv")
    assert [subject.id for subject in data] == ["1", "2"]
    assert timeline(study, data.subjects[1].arm) == timeline(study, arm)
    assert data.subjects[1].values.tolist() == values.tolist()


COLUMNS = ["AMT", "EVID", "MDV", "CMT", "RATE", "II", "ADDL", "SS", "DVID", "CENS", "OCC", "DUR"]
CELLS = st.sampled_from(
    [".", ".", "0", "0", "1", "1", "1", "2", "3", "4", "-2", "0.5", "1e299", "x"]
)


@settings(max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(COLUMNS), max_size=4, unique=True), st.data())
def test_any_rows_give_aligned_data_or_a_study_error(names, draw):
    columns = ["TIME", "DV", *names]
    rows = draw.draw(st.lists(st.tuples(*[CELLS] * len(columns)), min_size=1, max_size=4))
    try:
        (subject,) = read_data(STUDY, pd.DataFrame(rows, columns=columns).assign(ID=1))
    except StudyError:
        return
    assert len(subject.values) == len(timeline(STUDY, subject.arm).samples)


def test_data_written_under_a_workbook_name_is_a_workbook(example, tmp_path):
    study = example("warfarin")
    data = read_data(study, data_frame(study, design_data(study)).assign(DV=1.5))
    write_data(study, data, tmp_path / "data.xlsx")
    assert read_data(study, tmp_path / "data.xlsx") == data
