"""People's own tables, read as they are or through study.toml, and never misread in silence."""

import re
import textwrap

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcr_study.cohorts.importing import import_cohort
from pcr_study.data.cohort import read_cohort
from pcr_study.data.labels import meaning
from pcr_study.data.tables import read_table
from pcr_study.errors import InputError
from pcr_study.pipeline.check import check_cohort

pytestmark = pytest.mark.quick


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content, "utf-8")
    return folder


def column(folder, name, labels):
    rows = "".join(f"P{number};{label}\n" for number, label in enumerate(labels))
    write(folder, {"patients.csv": f"patient_id;{name}\n{rows}"})
    return read_cohort(folder).patients[name].fillna(-1).tolist()


def offered(folder):
    """The lines that a refusal says to paste."""
    with pytest.raises(InputError) as raised:
        read_cohort(folder)
    return textwrap.dedent(str(raised.value).partition("In study.toml, add:\n")[2])


def workbook(path, sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def test_study_toml_maps_a_workbook_and_a_feature_table(tmp_path):
    rows = [
        ["Trial", None, "Surgery"],
        ["Case no.", "Date", "Response at surgery", "Date", "pCR", "Age"],
        [None, None, "1 = complete"],
        ["A", "x", 1, "x", "planned", 50],
        ["B", "x", 2, "x", "planned", 999],
        ["C", "x", 5, "x", "planned", "#N/A"],
    ]
    workbook(tmp_path / "patients.xlsx", {"Old": rows[:4], "Data": rows})
    settings = """
        [patients]
        sheet = "Data"
        header_row = 2
        first_row = 4
        columns = { patient_id = "Case no.", pcr = "response at surgery" }
        values.pcr = { yes = ["1", "3"], no = [2, 4], unknown = ["5"] }
        values.age = { unknown = ["999"] }
        [features.mri]
        columns = { patient_id = "Exam" }
        values.size = { unknown = ["nd"] }
    """
    write(tmp_path, {"study.toml": settings, "features/mri.csv": "Exam,size\nA,1.5\nB,ND\n"})
    cohort = read_cohort(tmp_path)
    assert cohort.patients[["pcr", "age"]].fillna(-1).to_numpy().tolist() == [
        [1, 50],
        [0, -1],
        [-1, -1],
    ]
    assert cohort.features["mri"]["size"].fillna(-1).to_dict() == {"A": 1.5, "B": -1}


def test_given_codes_replace_ours(tmp_path):
    write(tmp_path, {"study.toml": "[patients.values.pcr]\nno = ['1']\nyes = ['2']"})
    assert column(tmp_path, "pcr", ["1", "2.0"]) == [0, 1]
    with pytest.raises(InputError, match="'0' for P1"):
        column(tmp_path, "pcr", ["1", "0"])


@pytest.mark.parametrize(
    "table",
    [
        "Case no.,her2\nA,1\n",
        "patient_id,HER2 by FISH\nA,1\n",
        "patient_id,her2\nA,yes\nB,see report\n",
    ],
)
def test_a_refusal_has_lines_that_settle_it(tmp_path, table):
    lines = offered(write(tmp_path, {"patients.csv": table}))
    write(tmp_path, {"study.toml": lines.replace("unknown = []", "unknown = ['see report']")})
    assert read_cohort(tmp_path).patients.loc["A", "her2"] == 1


def test_the_sheet_with_patients_is_found_beside_a_legend(tmp_path):
    legend = [["Column", "Meaning"], ["patient_id", "Their number"], ["pcr", "Response"]]
    data = [["patient_id", "pcr"], ["A", 1]]
    workbook(tmp_path / "patients.xlsx", {"legend": legend, "data": data})
    assert read_cohort(tmp_path).patients["pcr"].to_dict() == {"A": 1}
    workbook(tmp_path / "patients.xlsx", {"2019": data, "2020": data})
    assert offered(tmp_path) == '[patients]\nsheet = "2019"'


def test_ids_are_found_in_an_unnamed_column_but_not_among_names_or_row_numbers(tmp_path):
    table = pd.DataFrame({"pcr": [1, 0]}, ["A", "B"])
    for text in (table.to_csv(), "Patient,ID,pcr\nDoe,A,1\nRoe,B,0\n"):
        assert list(read_cohort(write(tmp_path, {"patients.csv": text})).patients.index) == [
            "A",
            "B",
        ]
    with pytest.raises(InputError, match="no patient_id"):
        read_cohort(write(tmp_path, {"patients.csv": table.reset_index(drop=True).to_csv()}))


def test_near_misses_of_names_are_read_or_stop_the_run(tmp_path):
    files = {
        "patients.csv": "ID,Estrogen receptor,HER-2/neu status,Excluded\nA,1,0,\nB,0,1,moved\n",
        "FEATURES/mri.csv": "id,x\nA,1\n",
        "FEATURES/README.txt": "Made by hand.",
        "Study.TOML": "seed = -1",
    }
    cohort = read_cohort(write(tmp_path, files))
    assert cohort.patients[["er", "her2"]].to_dict("index") == {"A": {"er": 1, "her2": 0}}
    assert list(cohort.features) == ["mri"] and "seed" in check_cohort(tmp_path)[0][0]
    with pytest.raises(InputError, match="no column her2"):  # its 1 would be a score of 1+
        read_cohort(write(tmp_path, {"patients.csv": "id,HER2 IHC\nA,1\n"}))
    with pytest.raises(InputError, match=r"(?s)scan\.csv is not read.*no column diameter_cm"):
        read_cohort(write(tmp_path, {"scan.csv": "", "patients.csv": "id,diameter_mm\nA,21\n"}))


@pytest.mark.parametrize(
    ("name", "labels", "expected"),
    [
        ("er", ["<1%", "0 %", "1%", ">95%", "ER neg", "+ve"], [0, 0, 1, 1, 0, 1]),
        ("her2", ["0", "1+", "2+", "3+", "IHC 2+ FISH amplified", "HER2-low"], [0, 0, -1, 1, 1, 0]),
        ("her2", ["+", "–", "HER2 (−)"], [1, 0, 0]),
        ("her2", ["positive", "negative", "-"], [1, 0, -1]),
        ("pcr", ["pCR+", "pCR -", "no pCR", "PCR"], [1, 0, 0, 1]),
        ("pcr", ["-", "-"], [-1, -1]),
        ("grade", ["Grade 3", "II (intermediate)", "G1"], [3, 2, 1]),
        ("split", ["train", "val", "Test"], ["train", "train", "test"]),
    ],
)
def test_labels_keep_their_meaning(tmp_path, name, labels, expected):
    assert column(tmp_path, name, labels) == expected


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("er", ["<10%"]),
        ("er", ["2+"]),
        ("er", ["-", "-"]),
        ("er", ["+/-"]),
        ("her2", ["1", "3+"]),
        ("her2", ["30%"]),
        ("her2", ["not positive"]),
        ("pcr", ["near pCR"]),
        ("grade", ["II-III"]),
        ("split", ["train", "validation"]),
    ],
)
def test_labels_that_could_mean_two_things_are_refused(tmp_path, name, labels):
    with pytest.raises(InputError, match=re.escape(f"[patients.values.{name}]")):
        column(tmp_path, name, labels)


@given(st.floats(0, 100))
def test_a_share_of_cells_is_positive_from_one_percent(percent):
    assert meaning("pr", f"{percent:.1f}%") == (round(percent, 1) >= 1)


def test_a_number_in_another_notation_does_not_turn_a_feature_into_text(tmp_path):
    files = {"patients.csv": "id\nA\nB\nC\n", "features/a.csv": "id,x\nA,1.5\nB,(2.5)\nC,3\n"}
    with pytest.raises(InputError, match="for B, among numbers"):
        read_cohort(write(tmp_path, files))


def test_quotes_must_close_and_may_hold_a_line_break(tmp_path):
    table = 'id,age,notes\nA,50,"two\nlines"\nB,60,{}\nC,70,\nD,80,{}\n'
    assert len(read_cohort(write(tmp_path, {"patients.csv": table.format("", "")})).patients) == 4
    for stray in (('"open', ""), ('"open', 'and"')):
        with pytest.raises(InputError, match="line 4, has a quote"):
            read_cohort(write(tmp_path, {"patients.csv": table.format(*stray)}))


@given(st.text("−≥µ°éß×", min_size=1, max_size=3))
def test_valid_utf8_is_utf8(tmp_path_factory, text):
    path = write(tmp_path_factory.mktemp("table"), {"a.csv": f"id,note\nA,x{text}\n"}) / "a.csv"
    assert read_table(path)["note"].item() == f"x{text}"


def test_a_wide_table_with_blanks_of_other_programs(tmp_path):
    names = ",".join(f"wavelet_feature_{number}" for number in range(20_000))
    values = ",".join([".", "#DIV/0!", *["1.5"] * 19_998])
    table = read_table(write(tmp_path, {"a.csv": f"id,{names}\nA,{values}\n"}) / "a.csv")
    assert np.isnan(table.iloc[0, 1:3].astype(float)).all() and table.iloc[0, 3:].sum() == 29_997


@pytest.mark.parametrize(
    ("rows", "message"),
    [("A,T0,dwi,a\nA,,dwi,b\nA,T1,dwi,c", "see line 3"), ("A,1,dwi,a\nA,2,dwi,b", "none at T0")],
)
def test_visits_are_never_assumed_among_several(tmp_path, rows, message):
    files = {"patients.csv": "id\nA\n", "scans.csv": f"patient_id,visit,kind,path\n{rows}"}
    with pytest.raises(InputError, match=message):
        read_cohort(write(tmp_path, files))


def test_sources_that_disagree_on_an_outcome_are_named(tmp_path):
    write(tmp_path, {"a.csv": "id,pcr\nA,pCR\nB,1\n", "b.csv": "id,pcr\nA,0\nB,yes\n"})
    told = import_cohort("dicom", [tmp_path / "a.csv", tmp_path / "b.csv"], tmp_path / "cohort")
    assert "a.csv and b.csv disagree on pcr of A" in told
    assert read_cohort(tmp_path / "cohort").patients["pcr"].fillna(-1).to_dict() == {
        "A": -1,
        "B": 1,
    }


def test_the_trial_s_own_workbook_opens_through_study_toml(data, tmp_path):
    (tmp_path / "patients.xlsx").symlink_to(next(data.glob("clinical/ispy2_tcia/ISPY2-*.xlsx")))
    write(tmp_path, {"study.toml": "[patients.columns]\nage = 'Age_at_Screening'"})
    patients = read_cohort(tmp_path).patients
    assert len(patients) == 985 and patients[["pcr", "hr", "her2"]].notna().all(axis=None)
    assert 45 < patients["age"].median() < 55
