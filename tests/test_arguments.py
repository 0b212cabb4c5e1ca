"""An argument of the wrong type gets a StudyError that says what to give."""

import inspect
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import popdesign
from popdesign import StudyError

FUNCTIONS = [name for name in popdesign.__all__ if name.islower()]


def required(name):
    parameters = inspect.signature(getattr(popdesign, name)).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if required(name)[0] == "study"])
def test_a_path_in_place_of_a_study(name):
    function, others = getattr(popdesign, name), dict.fromkeys(required(name)[1:], "x")
    with pytest.raises(StudyError, match=r"study is 'a.toml'.*popdesign.load"):
        function("a.toml", **others)
    with pytest.raises(StudyError, match="study is of type dict"):
        function(study={}, **others)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda study: popdesign.load(study), "the path of a file"),
        (lambda study: popdesign.save(study, None), "the path of a file"),
        (lambda study: popdesign.loads(Path("a.toml")), "is not text"),
        (lambda study: popdesign.plot_rse(study), "popdesign.compare"),
        (lambda study: popdesign.compare(study, weak="50%"), "positive relative SE"),
        (lambda study: popdesign.marginal(study, "sparse", "5, 5, 1"), "list of numbers"),
        (lambda study: popdesign.design_reproducibility(study, criterion="A"), "not a function"),
        (lambda study: study.with_values([0.2]), "not a table"),
    ],
)
def test_other_wrong_types(example, call, advice):
    with pytest.raises(StudyError, match=advice):
        call(example("warfarin"))


def test_a_series_serves_as_values_and_an_array_as_a_range(example):
    study = example("warfarin")
    data, values = popdesign.simulate(study), {"CL": 0.2, "V": 9.0}
    found = [popdesign.objective(study, data, "fo", values=v) for v in (values, pd.Series(values))]
    assert found[0] == found[1] != popdesign.objective(study, data, "fo")
    span = np.array([0.25, 130])
    windows = popdesign.sampling_windows(study, "four", method="fo-block", time_range=span)
    assert windows.table["latest"].max() == 130


def test_public_functions_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(popdesign.information)) is popdesign.information
