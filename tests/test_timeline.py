import numpy as np
import pytest
from scipy import stats

from popdesign.runtime.errors import StudyError
from popdesign.study.designs import Arm, Design
from popdesign.study.files import dumps, load, loads
from popdesign.study.study import Study
from popdesign.study.timeline import timeline

ERROR = {"additive_sd": 1}
KINETIC = Study("d/dt(a) = -k * a\nb = 2 * a", {"k": 1}, {"a": ERROR, "b": ERROR})
STATIC = Study("y = k * WT + AGE", {"k": 1}, {"y": ERROR})


def course(study, **keys):
    return timeline(study, study.design(Design([Arm(subjects=1, **keys)])).arms[0])


def described(samples):
    return [(s.time, s.observation, s.dose_number, s.time_after_dose) for s in samples]


def test_a_sample_at_a_dose_precedes_it_unless_it_says_otherwise():
    doses = [{"amount": 1, "into": "a", "every": 12, "count": 3}]
    times = {"b": [24, 0], "a": [{"after_dose": "last", "at": [0, 1], "side": "after"}, 24]}
    assert described(course(KINETIC, doses=doses, times=times).samples) == [
        (0, "b", 0, None),
        (24, "a", 2, 12),
        (24, "b", 2, 12),
        (24, "a", 3, 0),
        (25, "a", 3, 1),
    ]


@pytest.mark.parametrize(("every", "time"), [(0.3, 0.9), (0.1, 0.3)])
def test_times_equal_up_to_rounding_are_equal(every, time):
    doses = [{"amount": 1, "into": "a", "every": every, "count": 4}]
    times = {"a": [time, {"at": [time], "side": "after"}]}
    samples = course(KINETIC, doses=doses, times=times).samples
    assert [(s.time, s.dose_number) for s in samples] == [(time, 3), (time, 4)]


def test_a_trough_at_steady_state_follows_an_unlisted_dose():
    doses = [{"amount": 1, "into": "a", "every": 8, "steady_state": True}]
    assert described(course(KINETIC, doses=doses, times={"a": [0]}).samples) == [(0, "a", 0, 8)]


def test_a_time_to_event_has_one_sample_at_the_end_of_follow_up():
    study = Study("h = k", {"k": 1}, {"h": {"distribution": "time_to_event"}})
    assert [sample.time for sample in course(study, times=[1, 9, 4]).samples] == [9]


def test_a_model_without_time_needs_no_times():
    assert described(course(STATIC, covariates={"WT": 1, "AGE": 2}).samples) == [(0, "y", 0, None)]


def test_segments_start_at_occasions_and_at_steps():
    covariates = {"WT": {"times": [5, 10, 24], "values": [60, 61, 62]}, "AGE": 1}
    occasions = [
        {"start": 0},
        {"start": 24, "covariates": {"AGE": 2}, "reset": True},
        {"start": 48},
    ]
    result = course(STATIC, covariates=covariates, occasions=occasions)
    assert result.occasion_count == 3
    assert [
        (s.start, s.occasion, s.reset, s.starts_occasion, *s.covariates.values())
        for s in result.segments
    ] == [
        (0, 0, False, True, 60, 1),
        (10, 0, False, False, 61, 1),
        (24, 1, True, True, 62, 2),
        (48, 2, False, True, 62, 1),
    ]


@pytest.mark.parametrize(
    ("drawn", "expected"),
    [
        (
            {"distribution": "normal", "mean": 70, "sd": 10, "min": 60},
            stats.truncnorm(-1, 99, 70, 10),
        ),
        ({"distribution": "lognormal", "median": 70, "sd": 0.2}, stats.lognorm(0.2, scale=70)),
        ({"distribution": "uniform", "min": 2, "max": 6}, stats.uniform(2, 4)),
        (
            {"distribution": "categorical", "values": [1, 0], "probabilities": [0.7, 0.3]},
            stats.bernoulli(0.7),
        ),
    ],
)
def test_drawn_covariates_follow_their_inverse_distribution(drawn, expected):
    result = course(STATIC, covariates={"WT": drawn, "AGE": 1})
    uniforms = np.array([0.01, 0.25, 0.5, 0.99])
    assert np.allclose(result.drawn[0].values(uniforms)[:, 0], expected.ppf(uniforms))
    assert result.segments[0].covariates["WT"] == pytest.approx(expected.median())


@pytest.fixture
def people(tmp_path):
    path = tmp_path / "people.csv"
    path.write_text("name;wt (kg);AGE;SEX\nAl;12,5;2;M\nBo;20;5;F\nCy;20;5;F\nDi;?;30;F\n")
    return path


@pytest.mark.parametrize(
    ("where", "rows", "probabilities"),
    [
        ("AGE < 18", [[12.5, 2], [20, 5]], [1 / 3, 2 / 3]),
        ("2 <= AGE < 6 and SEX == 'F'", [[20, 5]], [1]),
        ({"SEX": "M", "AGE": [0, 10]}, [[12.5, 2]], [1]),
    ],
)
def test_a_population_draws_whole_rows_that_meet_where(people, where, rows, probabilities):
    (source,) = course(STATIC, population={"file": people, "where": where}).drawn
    assert source.names == ("WT", "AGE")
    assert source.support[0].tolist() == rows
    assert source.support[1] == pytest.approx(probabilities)
    assert source.values(np.array([0.0, 1.0])).tolist() == [rows[0], rows[-1]]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (None, r"line 5, column wt \(kg\): '\?'"),
        ("AGE > 99", "No subject"),
        ("AG > 1", "no column"),
    ],
)
def test_a_population_says_what_is_wrong(people, where, message):
    with pytest.raises(StudyError, match=message):
        course(STATIC, population={"file": people, "where": where})


def test_a_population_is_found_beside_its_study_and_saved_within_it(people):
    design = '[[designs.a]]\nsubjects = 1\npopulation = { file = "people.csv", where = "AGE < 9" }'
    people.with_name("study.toml").write_text(dumps(STATIC) + design)
    study = load(people.with_name("study.toml"))
    people.unlink()
    assert loads(dumps(study)) == study
    assert "Bo" not in dumps(study)
