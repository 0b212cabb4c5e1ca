# ruff: noqa: E501
import copy
import pickle
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popdesign.runtime.errors import StudyError
from popdesign.study.designs import Arm, Design
from popdesign.study.files import dumps, load, loads, save
from popdesign.study.study import Study

DESIGNS = Path(__file__).parents[1] / "designs"
WARFARIN = (DESIGNS / "warfarin.toml").read_text()
FULL = '''
title = "Every key, with \\"quotes\\" and ü"
model = """
d/dt(depot) = -ka * depot   # a \\\\ in a comment
d/dt(central) = ka * depot - CL * (WT / 70)^0.75 * (1 + fed * SEX) / V * central
conc = central / V
p1 = expit(conc)
p2 = expit(conc - 1)
"""
fixed = ["covariance(V, CL)", "ka"]
covariances = [{ between = ["CL", "V"], value = 0.01 }, { between = ["ka", "V"], correlation = 0.2 }]

[parameters]
ka = { value = 1, sd = 0.5, occasion_sd = 0.1 }
V = { value = 8, variance = 0.02 }
CL = { value = 0.15, variance = 0.07 }
D = { value = 0.5, variance = 0, distribution = "logitnormal" }

[observations.conc]
additive_sd = 0.1
proportional_sd = 0.1
combine = "sds"
autocorrelation = 0.5

[observations.grade]
distribution = "ordinal"
at_least = ["p1", "p2"]

[derived]
half_life = "log(2) * V / CL"

[designs."two arms"]
subjects = 10
covariates = { fed = 0, SEX = { distribution = "categorical", values = [0, 1], probabilities = [0.4, 0.6] } }
doses = [{ amount = "2 * WT", into = "depot", duration = "D", every = 24, count = 3 }]
search = { time_range = [0, 72], windows = [{ between = [0, 2], count = 2 }] }

[[designs."two arms".arms]]
name = "drawn"
covariates = { WT = { distribution = "lognormal", median = 70, sd = 0.2, min = 40 } }
times = { conc = [1, { after_dose = "last", at = [0, 2], side = "after" }], grade = [4] }
occasions = [{ start = 0 }, { start = 48, covariates = { fed = 1 }, reset = true }]
missed = 0.1

[[designs."two arms".arms]]
subjects = 2.5
population = { table = { WT = [60, 80.5], other = [1, nan] } }
covariates = { fed = { times = [0, 10], values = [0, 1] } }
times = [1, 2]
dropout_rate = 0.01
'''


@pytest.mark.parametrize("path", sorted(DESIGNS.glob("*.toml")), ids=lambda path: path.stem)
def test_example_studies_survive_saving(path):
    study = load(path)
    assert loads(dumps(study)) == study


def test_every_key_survives_saving_pickling_and_replacing(tmp_path):
    study = loads(FULL)
    save(study, tmp_path / "study.toml")
    copies = [load(tmp_path / "study.toml"), pickle.loads(pickle.dumps(study)), replace(study)]
    assert copies == [study] * 3
    assert {hash(each) for each in copies} == {hash(study)}


def test_what_is_cached_on_a_study_is_not_pickled():
    study = loads(WARFARIN)
    study.__dict__["compiled"] = lambda: None
    assert "compiled" not in pickle.loads(pickle.dumps(study)).__dict__


def test_quantities_are_named_and_ordered_as_typed():
    study = loads(FULL)
    assert " ".join(quantity.name for quantity in study.quantities) == (
        "ka V CL D sd(ka) variance(V) variance(CL) covariance(CL,V) correlation(ka,V) "
        "occasion_sd(ka) proportional_sd(conc) additive_sd(conc) autocorrelation(conc)"
    )
    assert [q.name for q in study.quantities if q.fixed] == ["ka", "covariance(CL,V)"]
    assert study.random_effects == ("ka", "V", "CL")
    shared = 0.2 * 0.5 * 0.02**0.5
    assert np.allclose(study.omega, [[0.25, shared, 0], [shared, 0.02, 0.01], [0, 0.01, 0.07]])


def test_studies_with_parameters_in_another_order_differ():
    study = loads(WARFARIN)
    assert replace(study, parameters=dict(reversed(study.parameters.items()))) != study


def test_values_change_on_the_scale_they_were_typed():
    changes = {"sd(ka)": 0.3, "covariance(V,CL)": 0.02, "additive_sd(conc)": 1, "V": 9}
    study = loads(FULL).with_values(changes)
    assert {name: study.quantity(name).value for name in changes} == changes
    with pytest.raises(StudyError, match=r"variance\(V\).*negative"):
        study.with_values({"variance(V)": -1})


def test_arms_inherit_shared_keys_and_merge_covariates():
    design = loads(FULL).design()
    assert [arm.subjects for arm in design.arms] == [10, 2.5]
    assert list(design.arms[0].covariates) == ["fed", "SEX", "WT"]
    assert design.search.windows[0].between == (0, 2)


def test_studies_are_built_from_plain_python():
    arm = Arm(subjects=np.int64(5), times=np.arange(1, 4))
    study = Study("y = a * t", {"a": {"value": 1}}, {"y": {"additive_sd": 1}}, {"one": [arm]})
    assert study.design().arms[0].times == (1.0, 2.0, 3.0)
    assert list(study.with_designs(two=Design([arm, arm])).designs) == ["one", "two"]
    with pytest.raises(TypeError):
        study.parameters["b"] = 2
    with pytest.raises(StudyError, match="'z' is not observed"):
        study.design(Design([replace(arm, times={"z": [1]})]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("variance = 0.6", "varience = 0.6", "parameters.ka.*Did you mean 'variance'"),
        ("variance = 0.6", "omega = 0.6", "variance or an SD"),
        ("proportional_variance", "sigma", "variance or an SD"),
        ("variance = 0.6", "variance = -0.6", "parameters.ka.*negative"),
        ("variance = 0.6", "variance = nan", "not finite"),
        ("variance = 0.6", "variance = 0.6, sd = 1", "Both variance and sd"),
        ("value = 1.0", "value = -1.0", "lognormal"),
        ("value = 1.0", 'value = "1.0"', "not a number"),
        ("- CL / V", "- Cl / V", "'Cl' is used on line 2.*Did you mean 'CL'"),
        ("observations.conc", "observations.cnoc", "Did you mean 'conc'"),
        ("proportional_variance = 0.01", "", "no residual error"),
        ("= 0.01", '= 0.01\ndistribution = "lognormal"', "does not apply"),
        ("= 0.01", "= 0.01\nautocorrelation = 0.5\nlloq = 1", "cannot be combined"),
        ("[1, 24, 120]", '[1, 24, 120]\nfixed = ["ka"]', "move 'fixed' to the top"),
        ("[observations", 'fixed = ["ka"]\n[observations', "move 'fixed' to the top"),
        ("model =", 'fixed = ["sd(ka)"]\nmodel =', r"fixed: 'sd\(ka\)' is not a quantity"),
        ("model =", 'covariances = [{between=["V","CL"], value=1}]\nmodel =', "not positive def"),
        ('"depot" }', '"gut" }', "designs.rich: arm 1: dose 1: into = 'gut'"),
        ('"depot" }', '"depot", every = 12 }', "Add count"),
        ('"depot" }', '"depot", every = 1, count = 1000000000 }', "limit is 100,000"),
        ("amount = 70", 'amount = "conc"', "depends on the state"),
        ("amount = 70", 'amount = "2 * WT"', "'WT' is used in a dose"),
        ("[1, 24, 120]", "[-1]", "designs.sparse.*negative"),
        ("[1, 24, 120]", "[]", "no sampling times"),
        ("[1, 24, 120]", "[{ after_dose = 2, at = [0] }]", "has 1 dose time"),
        ("[1, 24, 120]", "[1]\ncovariates = { V = 1 }", "already defined"),
        ("[1, 24, 120]", "[1]\noccasions = [{ start = 24 }]", "List every occasion"),
        ("[1, 24, 120]", "[" * 5000, "nested too deeply"),
        ("subjects = 32", "", "'subjects' is missing"),
        ("subjects = 32", "subjects = ", "not valid TOML.*line"),
    ],
    ids=lambda value: value[:25],
)
def test_refusals_name_the_place_and_the_cause(old, new, message):
    with pytest.raises(StudyError, match=message):
        loads(WARFARIN.replace(old, new, 1))


def test_occasions_count_towards_the_limit_on_random_effects():
    study = loads(FULL)
    arm = replace(study.design().arms[1], occasions=[{"start": hour} for hour in range(38)])
    with pytest.raises(StudyError, match="41 random effects"):
        study.design(Design([arm]))


def test_unreadable_files_are_named(tmp_path):
    (tmp_path / "latin.toml").write_bytes(b"title = '\xe9'")
    for name, message in [("absent.toml", "Cannot read"), ("latin.toml", "UTF-8")]:
        with pytest.raises(StudyError, match=f"{name}.*{message}"):
            load(tmp_path / name)


def test_loading_imports_nothing_heavy():
    script = (
        "import sys; from popdesign.study.files import load; load(sys.argv[1]);"
        "print(*{'pandas', 'scipy', 'pyarrow', 'tomlkit'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, DESIGNS / "hcv.toml"]
    assert subprocess.check_output(command, text=True).strip() == ""


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


DOCUMENT = tomllib.loads(FULL)
WORDS = st.sampled_from(["value", "at", "times", "arms", "conc", "CL", "last", "normal", "", "t"])
JUNK = st.recursive(
    st.booleans() | st.integers() | st.floats() | WORDS | st.sampled_from([0, 10**400, 1e299]),
    lambda part: st.lists(part, max_size=3) | st.dictionaries(WORDS, part, max_size=2),
    max_leaves=4,
)


@settings(max_examples=400, deadline=None)
@given(st.integers(0, len(list(slots(DOCUMENT))) - 1), JUNK)
def test_any_value_anywhere_gives_a_study_or_a_study_error(position, junk):
    document = copy.deepcopy(DOCUMENT)
    holder, key = list(slots(document))[position]
    holder[key] = junk
    try:
        study = Study(**document)
    except StudyError:
        return
    assert dumps(loads(dumps(study))) == dumps(study)
