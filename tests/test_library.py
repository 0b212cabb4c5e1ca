from itertools import product
from pathlib import Path

import numpy as np
import pytest

import popdesign
from popdesign.cli import studies
from popdesign.runtime.errors import StudyError
from popdesign.study.files import load, loads
from popdesign.study.library import library_parts, new_study_text

*KINETIC_PARTS, RESPONSES = library_parts().values()
KINETICS = list(map("_".join, product(*KINETIC_PARTS)))
NAMES = [*KINETICS, *map("+".join, product(KINETICS, RESPONSES))]

# Parts only add equations to each other, so a few models that hold every part stand for all.
COVERING = [
    "bolus_1cpt+emax",
    "infusion_2cpt+sigmoid_emax",
    "oral_3cpt+effect_compartment",
    "transit_1cpt+inhibit_production",
    "oral_1cpt_mm+inhibit_loss",
    "bolus_2cpt_tmdd+stimulate_production",
    "bolus_1cpt_linear+stimulate_loss",
]


def test_every_library_model_is_a_distinct_study_with_no_covariate_to_fill_in():
    loaded = [loads(new_study_text(name)) for name in NAMES]
    assert len(set(loaded)) == len(NAMES) == 288
    assert not any(study.covariates for study in loaded)


def test_the_covering_models_hold_every_part():
    parts = [part for kind in library_parts().values() for part in kind]
    assert [part for part in parts if part not in " ".join(COVERING)] == []


@pytest.mark.parametrize("name", COVERING)
def test_example_designs_estimate_everything(name):
    result = popdesign.information(loads(new_study_text(name)), method="fo-block")
    assert np.isfinite(result.rse).all()


def test_parts_that_a_name_leaves_out_are_the_simplest():
    assert new_study_text("Sigmoid-Emax") == new_study_text("bolus_1cpt_linear+sigmoid_emax")


@pytest.mark.parametrize(
    ("name", "message"),
    [("orl_1cpt", "Did you mean 'oral'"), ("oral_bolus", "both oral and bolus")],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(StudyError, match=message):
        new_study_text(name)


def test_new_and_export_write_files_but_replace_none_unasked(tmp_path: Path, capsys):
    path = tmp_path / "study.toml"
    studies.new("oral_1cpt", path)
    with pytest.raises(StudyError, match="--force"):
        studies.new("bolus_1cpt", path)
    assert "ka" in load(path).parameters
    studies.export(path)
    assert capsys.readouterr().out.splitlines()[:2] == [
        "ID,TIME,DV,AMT,EVID,MDV,CMT,ARM",
        "1,0,.,100,1,1,1,1",
    ]
