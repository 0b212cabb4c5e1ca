# ruff: noqa: E501
import math

import pytest

from popdesign.language.evaluate import evaluate
from popdesign.language.parser import parse_expression
from popdesign.runtime.errors import StudyError
from popdesign.study.designs import Dose
from popdesign.study.files import loads
from popdesign.study.nonmem import import_nonmem, nonmem_study_text

pytest.importorskip("pharmpy")

PARTS = {
    "subroutines": "ADVAN2 TRANS2",
    "pk": "CL = THETA(1) * EXP(ETA(1))\nV = THETA(2) * EXP(ETA(2))\nKA = THETA(3)\nS2 = V",
    "error": "Y = F * (1 + EPS(1))",
    "theta": "(0, 2) (0, 30) 1.5 FIX 0.2 0.1",
    "omega": "BLOCK(2) 0.09 0.01 0.04",
    "sigma": "0.01 0.25",
    "more": "",
}
TEMPLATE = """$PROBLEM A test ; of importing
$INPUT ID TIME AMT CONC=DV WT SEX OCC DVID CMT
$DATA data.csv ignore=I
$SUBROUTINES {subroutines}
$PK
{pk}
$ERROR
{error}
$THETA {theta}
$OMEGA {omega}
$SIGMA {sigma}
{more}
$ESTIMATION METHOD=1 INTERACTION
"""


@pytest.fixture
def stream(tmp_path):
    def write(**parts):
        (tmp_path / "run1.mod").write_text(TEMPLATE.format(**PARTS | parts))
        return tmp_path / "run1.mod"

    return write


def values(study):
    return {quantity.name: quantity.value for quantity in study.quantities}


def value_of(study, tree, **inputs):
    return float(evaluate(tree, values(study) | inputs, study.equations.variables))


def rates(study, **states):
    return [value_of(study, rate, **states) for rate in study.equations.rates.values()]


def test_a_plain_model_arrives_under_its_own_names(stream):
    study = import_nonmem(stream())
    assert values(study) == {
        **{"CL": 2, "V": 30, "KA": 1.5, "variance(CL)": 0.09, "variance(V)": 0.04},
        **{"covariance(CL,V)": 0.01, "proportional_variance(Y)": 0.01},
    }
    assert study.fixed == ("KA",)
    assert rates(study, depot=10, central=60) == pytest.approx([-15, 11])
    assert value_of(study, parse_expression("Y"), central=60) == 2
    assert loads(nonmem_study_text(stream())) == study


def test_final_estimates_replace_initial_ones(stream):
    path = stream(theta="2 30 1.5", sigma="0.01")
    names = "THETA1 THETA2 THETA3 SIGMA(1,1) OMEGA(1,1) OMEGA(2,1) OMEGA(2,2) OBJ"
    rows = " 0 2 30 1.5 0.01 0.09 0.01 0.04 9\n -1000000000 2.5 31 1.4 2E-2 0.1 0.02 0.05 8\n"
    path.with_suffix(".ext").write_text(f"TABLE NO. 1: FOCE\n ITERATION {names}\n{rows}")
    assert list(values(import_nonmem(path)).values()) == [2.5, 31, 1.4, 0.1, 0.05, 0.02, 0.02]


@pytest.mark.parametrize(
    ("error", "sigma", "keys", "fixed"),
    [
        ("Y = F + F*EPS(1) + ERR(2)", "0.01 0.25 FIX", {"proportional_variance": 0.01, "additive_variance": 0.25}, ["additive_variance(Y)"]),
        ("W = THETA(4) * F\nIF (W.EQ.0) W = 1\nY = F + W*EPS(1)", "1 FIX", {"proportional_sd": 0.2}, []),
        ("W = SQRT(THETA(4)**2 + (THETA(5)*F)**2)\nY = F + W*EPS(1)", "1 FIX", {"additive_sd": 0.2, "proportional_sd": 0.1}, []),
        ("Y = F + SQRT(THETA(4) + THETA(5)*F*F)*EPS(1)", "1 FIX", {"additive_variance": 0.2, "proportional_variance": 0.1}, []),
        ("Y = F + (THETA(4) + THETA(5)*F)*EPS(1)", "4 FIX", {"additive_sd": 0.4, "proportional_sd": 0.2, "combine": "sds"}, []),
        ("Y = F * EXP(EPS(1))", "0.01", {"distribution": "lognormal", "additive_variance": 0.01}, []),
        ("Y = LOG(F) + THETA(4)*EPS(1)", "1 FIX", {"additive_sd": 0.2}, []),
    ],
)  # fmt: skip
def test_residual_error_is_recognised_however_it_is_coded(stream, error, sigma, keys, fixed):
    study = import_nonmem(stream(error=error, sigma=sigma))
    (observation,) = study.observations.values()
    assert observation == type(observation)(**keys)
    assert (list(study.parameters), list(study.fixed)) == (["CL", "V", "KA"], ["KA", *fixed])


@pytest.mark.parametrize(
    ("code", "distribution", "clearance"),
    [
        ("MU_1 = LOG(THETA(1))\nCL = EXP(MU_1 + ETA(1))", "lognormal", 0.5),
        ("TVCL = THETA(1) * (WT/70)**0.75\nCL = TVCL * EXP(ETA(1))", "lognormal", 0.5 * 2**0.75),
        ("CL = EXP(THETA(1) + ETA(1))", "normal", math.exp(0.5)),
        ("X = LOG(THETA(1)/(1-THETA(1))) + ETA(1)\nCL = 1/(1 + EXP(-X))", "logitnormal", 0.5),
    ],
)
def test_an_eta_joins_the_theta_that_it_varies(stream, code, distribution, clearance):
    study = import_nonmem(stream(pk=f"{code}\nV = 1\nKA = 1", theta="0.5"))
    (parameter,) = study.parameters.values()
    assert (parameter.value, parameter.variance, parameter.distribution) == (
        0.5,
        0.09,
        distribution,
    )
    assert rates(study, depot=0, central=1, WT=140)[1] == pytest.approx(-clearance)


@pytest.mark.parametrize(
    "code",
    [
        "CL = THETA(1) * (1 + ETA(1))",
        "CL = THETA(1)\nIF (SEX.EQ.2) CL = THETA(2)\nCL = CL*EXP(ETA(1))",
    ],
)
def test_an_eta_that_belongs_to_no_one_theta_stands_alone(stream, code):
    study = import_nonmem(stream(pk=f"{code}\nV = 1\nKA = 1", theta="1 1"))
    assert study.random_effects == study.fixed == ("eta_CL",)


def test_nested_branches_and_reassignments_keep_their_meaning(stream):
    pk = """V = 1\nKA = 1\nCL = THETA(1)
        IF (SEX.EQ.1.AND.WT.LT.200) THEN
          CL = CL * 2
          IF (WT.GT.70) CL = CL + 1
          CL = CL * 10
        ELSE IF (.NOT.WT.GT.70) THEN
          CL = -2**2 + 5
        ENDIF
        TAD = TAN(TIME)"""
    study = import_nonmem(stream(pk=pk))
    cases = [(1, 80), (1, 60), (0, 60), (0, 80)]
    assert [-rates(study, depot=0, central=1, SEX=s, WT=w)[1] for s, w in cases] == [50, 40, 1, 2]


@pytest.mark.parametrize(
    ("subroutines", "pk"),
    [
        ("ADVAN3", "K = THETA(1)\nK12 = 3\nK21 = 1"),
        ("ADVAN3 TRANS3", "CL = THETA(1)\nV = 1\nQ = 3\nVSS = 4"),
        ("ADVAN3 TRANS4", "CL = THETA(1)\nV1 = 1\nQ = 3\nV2 = 3"),
        ("ADVAN3 TRANS6", "ALPHA = 3 + SQRT(7)\nBETA = THETA(1) / ALPHA\nK21 = 1"),
        ("ADVAN5\n$MODEL COMP=(CENTRAL) COMP=(PERIPHERAL)", "K10 = THETA(1)\nK12 = 3\nK2T1 = 1"),
        (
            "ADVAN13 TOL=9\n$MODEL COMP=(CENTRAL) COMP=(PERIPHERAL)",
            "K = THETA(1)\n$DES\nX = 3*A(1) - A(2)\nDADT(1) = -K*A(1) - X\nDADT(2) = X",
        ),
    ],
)
def test_each_way_to_state_two_compartments_gives_the_same_rates(stream, subroutines, pk):
    study = import_nonmem(stream(subroutines=subroutines, pk=pk))
    assert rates(study, central=10, peripheral=7) == pytest.approx([-43, 23])


def test_dosing_variables_become_dosing_statements(stream):
    study = import_nonmem(stream(pk=PARTS["pk"] + "\nALAG1 = THETA(4)\nF1 = 0.8\nD1 = THETA(5)"))
    assert value_of(study, study.equations.lags["depot"]) == 0.2
    assert value_of(study, study.equations.bioavailability["depot"]) == 0.8
    assert study.design().arms[0].doses == (Dose(100, "depot", duration="D1"),)


@pytest.mark.parametrize(
    ("code", "more"),
    [
        ("IF (OCC.EQ.1) IOV = ETA(2)\nIF (OCC.EQ.2) IOV = ETA(3)", ""),
        ("IOV = ETA(OCC_CL)", "$ABBR REPLACE ETA(OCC_CL)=ETA(2,3)"),
    ],
)
def test_same_blocks_become_variability_between_occasions(stream, code, more):
    pk = f"{code}\nCL = THETA(1) * EXP(ETA(1) + IOV)\nV = 1\nKA = 1"
    omega = "0.09\n$OMEGA BLOCK(1) 0.02\n$OMEGA BLOCK(1) SAME"
    study = import_nonmem(stream(pk=pk, omega=omega, more=more))
    assert (study.parameters["CL"].occasion_variance, study.covariates) == (0.02, ())


def test_labels_and_repeats_are_understood(stream):
    pk = "CL = THETA(CL) * EXP(ETA(2))\nV = THETA(VOL) * WT\nKA = 1"
    study = import_nonmem(
        stream(pk=pk, theta="CL=(0, 2) VOL=3", omega="BLOCK(2) VALUES(0.1, 0.01)")
    )
    assert list(values(study).items())[:3] == [("CL", 2), ("VOL", 3), ("variance(CL)", 0.1)]


def test_the_data_set_gives_the_observations_and_a_design(stream):
    error = "Y = F + EPS(1)\nIF (DVID.EQ.2) Y = THETA(4)*F*(1 + EPS(2))\nIF (DVID.EQ.3) Y = A(1) + EPS(1)"
    path = stream(error=error)
    rows = ["1,0,50,0,70,0,1,0,1", *(f"1,{dvid},0,1,70,0,1,{dvid},2" for dvid in (1, 2, 3))]
    path.with_name("data.csv").write_text("\n".join(["ID,TIME", *rows]) + "\n")
    (arm,) = import_nonmem(path).design().arms
    assert arm.times == {"Y_DVID1": (1,), "Y_DVID2": (2,), "Y_DVID3": (3,)}
    assert arm.doses == (Dose(50, "depot"),)
    assert "now estimated apart" in nonmem_study_text(path)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"more": "$MIX\nNSPOP = 2"}, r"\$MIX"),
        ({"more": "$EST LAPLACE LIKE"}, "LIKELIHOOD"),
        ({"subroutines": "ADVAN16"}, "ADVAN16"),
        ({"error": "F_FLAG = SEX\nY = F + EPS(1)"}, "F_FLAG"),
        ({"error": "Y = TAN(F) + EPS(1)"}, "The function TAN"),
        ({"error": "Y = F + F**THETA(4) * EPS(1)"}, r"residual error.*THETA\(4\)"),
        ({"error": "Y = F + EXP(ETA(1)) * EPS(1)"}, "residual error"),
        ({"pk": "IF (AMT.GT.0) CL = AMT\nV = 1\nKA = 1"}, "AMT"),
        ({"pk": "CL = 1\nV = 1"}, "KA cannot be translated"),
        ({"pk": "CL = = 1"}, r"cannot read \$PK"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(stream, parts, message):
    with pytest.raises(StudyError, match=f"run1.mod: .*{message}"):
        import_nonmem(stream(**parts))
