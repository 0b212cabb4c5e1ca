import itertools
import pickle
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from popdesign.runtime.errors import StudyError
from popdesign.study import tables
from popdesign.study.candidates import as_candidates, read_candidates, stream_candidates, subsets
from popdesign.study.files import load

DESIGNS = Path(__file__).parents[1] / "designs"
WARFARIN, PKPD = load(DESIGNS / "warfarin.toml"), load(DESIGNS / "pkpd_emax.toml")
EXPECTED = {"early": (0.5, 1.125, 2), "=1+1": (24, 1200)}


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "table.csv").write_bytes(text.encode())
        return tmp_path / "table.csv"

    return write


def schedules(candidates):
    return {name: d.arms[0].times for name, d in zip(candidates.names, candidates, strict=True)}


@pytest.mark.parametrize(("size", "choose"), [(12, 3), (5, 1), (5, 5), (7, 6)])
def test_subsets_lists_every_combination(size, choose):
    candidates = subsets(WARFARIN, "rich", range(size, 0, -1), choose)
    expected = list(itertools.combinations(range(1, size + 1), choose))
    assert list(map(tuple, candidates.times)) == expected
    assert candidates.names[-1] == ", ".join(map(str, expected[-1]))


def test_too_many_subsets_are_refused_without_listing_them():
    with pytest.raises(StudyError, match="subsets; the limit"):
        subsets(WARFARIN, "rich", range(1000), 500)


def test_whose_times_change_must_be_clear():
    for keys, message in [({}, "--arm"), ({"arm": "2"}, "--observation")]:
        with pytest.raises(StudyError, match=message):
            subsets(PKPD, None, [1, 2, 3], 2, **keys)
    base = PKPD.design().arms
    first, second, third = subsets(PKPD, None, [1, 2, 3], 2, "2", "effect").design(0).arms
    assert (first, third) == (base[0], base[2])
    assert second.times == {"conc": base[1].times["conc"], "effect": (1, 2)}
    every = subsets(PKPD, None, [1, 2, 3], 2, "all", "all").design(2)
    assert [arm.times for arm in every.arms] == [(2, 3)] * 3


@pytest.mark.parametrize(
    "text",
    [
        "candidate,t1,t2,t3\nearly,2,0.5,1.125\n=1+1,24,1200\n",
        "\ufeffCandidate ; T1 (h);T2;T3;\r\nearly;0,5;1,125;2;\r\n\r\n=1+1;24;1.200;NA;\r\n;;;;",
        'sep=,\n"candidate","t1","t2","t3"\r"early","0,5","1,125","2"\r"=1+1","24","1 200",""',
        'A title\n\ncandidate,t1,t2,t3\nearly, 5.0e-1, 1.125, ２\n=1+1, 24, "1,200"\n',
        "note\tt3\tt2\tt1\tcandidate\nfine\t2\t1.125\t0.5\tearly\n\t\t1200\t24\t=1+1\n",
        "candidate,t1\nearly,0.5,1.125,2\n=1+1,24,1200\n",
        "candidate,time\nearly,2\n=1+1,24\nearly,0.5\nearly,1.125\n=1+1,1200\n",
    ],
)
def test_tables_read_alike_however_they_were_saved(written, text):
    assert schedules(read_candidates(WARFARIN, written(text))) == EXPECTED


def test_a_name_says_nothing_about_the_decimal_mark(written):
    candidates = read_candidates(WARFARIN, written('candidate,t1\n"1,2",1.125'))
    assert schedules(candidates) == {"1,2": (1.125,)}


def test_workbooks_and_data_frames_read_like_text(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes come first"])
    sheet = book.create_sheet()
    rows = [["candidate", "t1", "t2", "t3"], ["early", "0,5", 1.125, 2], ["=1+1", 24, 1200, None]]
    for row in [["A title"], *rows]:
        sheet.append(row)
    book.save(tmp_path / "book.XLSX")
    frame = pd.DataFrame(rows[1:], columns=rows[0])
    for source in (tmp_path / "book.XLSX", frame, frame.set_index("candidate")):
        assert schedules(read_candidates(WARFARIN, source)) == EXPECTED


def test_a_formula_that_was_never_calculated_is_not_taken_for_an_empty_cell(tmp_path):
    frame = pd.DataFrame({"candidate": ["a"], "t1": [1], "t2": ["=B2*2"]})
    frame.to_excel(tmp_path / "book.xlsx", index=False)
    with pytest.raises(StudyError, match="line 2, column t2: '=B2"):
        read_candidates(WARFARIN, tmp_path / "book.xlsx")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('candidate,t1\na,"1,200"', "line 2, column t1: '1,200' could be 1.2 or 1200"),
        ("candidate;t1\na;1.200", "could be 1.2 or 1200"),
        ('candidate,t1\n"a\nb",1\nc,2 h', "line 4, column t1: '2 h' is not a number"),
        ("candidate,t1\na,inf", "not a number"),
        ("candidate,t1\na,-1", "candidate 'a'.*negative"),
        ("candidate,t1\na,", "no times"),
        ("candidate,t1\na,1\na,2", "Two candidates are named 'a'"),
        ("candidate,t1\na,1\nTotal,1", "totals"),
        ("candidate,time\na,0,5", "more cells than the header"),
        ("candidate,time,subject\na,1,3", "Did you mean 'subjects'"),
        ("candidate,time,subjects\na,1,3\na,2,4", "subjects is both 3 and 4"),
        ('candidate,t1\n"a,1\nb,2', "quotation mark"),
        ("name,t1\na,1", "no column 'candidate'"),
        ("", "no rows"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(written, text, message):
    with pytest.raises(StudyError, match=f"(?s)table.csv: .*{message}"):
        read_candidates(WARFARIN, written(text))


def test_long_tables_set_arms_subjects_and_doses(written):
    text = "candidate,arm,subjects,dose,time\na,low,10,35,1\na,low,,,2\na,high,5,140,3\nb,,,,4"
    split, plain = read_candidates(WARFARIN, written(text))
    assert [(arm.name, arm.subjects, arm.doses[0].amount, arm.times) for arm in split.arms] == [
        ("low", 10, 35, (1, 2)),
        ("high", 5, 140, (3,)),
    ]
    assert [(arm.subjects, arm.doses[0].amount, arm.times) for arm in plain.arms] == [
        (32, 70, (4,))
    ]


def test_what_a_long_table_leaves_out_comes_from_the_design(written):
    (design,) = read_candidates(PKPD, written("candidate,arm,observation,dose,time\na,3,conc,5,1"))
    base = PKPD.design().arms
    assert design.arms[:2] == base[:2]
    assert design.arms[2].covariates == {"dose": 5}
    assert design.arms[2].times == {"conc": (1,), "effect": base[2].times["effect"]}


def test_a_stream_keeps_bad_rows_with_their_reasons(written):
    path = written("candidate,t1,t2\na,1,2\nb,x,2\nc,3\nd,-4\ne,5")
    chunks = pickle.loads(pickle.dumps(list(stream_candidates(WARFARIN, path, 2))))
    assert [(list(c.names), list(c.problems)) for c in chunks] == [
        (["a", "b"], [1]),
        (["c", "d"], [1]),
        (["e"], []),
    ]
    with pytest.raises(StudyError, match="line 3, column t1"):
        chunks[0].design(1)


@pytest.mark.parametrize("rows", [1, 2, 3, 5, 100])
def test_a_stream_never_splits_a_long_candidate(written, monkeypatch, rows):
    monkeypatch.setattr(tables, "BLOCK_ROWS", 1)
    lines = [f"c{count},{time}" for count in (1, 4, 2, 7, 3) for time in range(1, count + 1)]
    path = written("\n".join(["candidate,time", *lines]))
    streamed = [
        item for c in stream_candidates(WARFARIN, path, rows) for item in schedules(c).items()
    ]
    assert streamed == list(schedules(read_candidates(WARFARIN, path)).items())


def test_a_stream_refuses_a_long_candidate_that_returns(written, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK_ROWS", 1)
    with pytest.raises(StudyError, match="'a' are far apart"):
        list(stream_candidates(WARFARIN, written("candidate,time\na,1\nb,1\nc,1\na,2"), 1))


def test_anything_that_lists_designs_becomes_candidates():
    assert list(as_candidates(WARFARIN)) == list(WARFARIN.designs.values())
    assert list(as_candidates(WARFARIN)[1:]) == list(as_candidates(WARFARIN, ["four", "sparse"]))
    assert schedules(as_candidates(WARFARIN, [[2, 1], [3]])) == {"1": (1, 2), "2": (3,)}
    assert schedules(as_candidates(WARFARIN, np.array([[2, np.nan]]))) == {"1": (2,)}
    assert schedules(as_candidates(WARFARIN, {"x": WARFARIN.design("sparse")})) == {
        "x": (1, 24, 120)
    }
    with pytest.raises(StudyError, match="list of times for each"):
        as_candidates(WARFARIN, [1, 2])


HEADERS = ["", "candidate,t1,t2\n", "candidate;time\n", "candidate,arm,observation,dose,time\n"]
PIECES = [*',,,;;\n\n\r"\t 0112.-ae#\0é', "conc", "1e400", "1.234", "NA"]


@settings(
    max_examples=300, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.sampled_from(HEADERS), st.lists(st.sampled_from(PIECES), max_size=30))
def test_any_table_gives_sound_candidates_or_a_study_error(written, header, pieces):
    try:
        candidates = read_candidates(WARFARIN, written(header + "".join(pieces)))
    except StudyError:
        return
    assert all(WARFARIN.design(design) is design for design in candidates)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_bytes_that_are_no_table_are_refused(tmp_path, suffix):
    path = tmp_path / f"table{suffix}"
    path.write_bytes(b"PK\x03\x04\xff\xfe" * 9)
    with pytest.raises(StudyError, match="Save it"):
        read_candidates(WARFARIN, path)
