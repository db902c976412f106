import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcr_study.data.cohort import read_cohort
from pcr_study.data.tables import read_table, write_csv
from pcr_study.errors import InputError

pytestmark = pytest.mark.quick

CLEAN = "patient_id,pcr,hr,age\n007,1,0,41.5\nÅ8,0,1,\n"


def patients(folder, content, encoding="utf-8"):
    folder.mkdir()
    (folder / "patients.csv").write_bytes(content.encode(encoding))
    return read_cohort(folder).patients


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (
            "Patient ID;pCR;HR;Age\r\nÅ8;Non-pCR;positive;NA\r\n007;pCR;Negative;41,5 years\r\n",
            "cp1252",
        ),
        ("Our cohort\n\nid\tPCR\thr\tage\n007\tyes\tneg\t41.5\n\t\t\t\nÅ8\tNO\t+\t\n", "utf-16"),
        (CLEAN.replace(",", ", "), "utf-8-sig"),
        (f"```csv\n{CLEAN}```\n".replace("1,\n", "1,unknown\n"), "utf-8"),
    ],
)
def test_untidy_tables_equal_the_clean_one(tmp_path, content, encoding):
    pd.testing.assert_frame_equal(
        patients(tmp_path / "a", content, encoding), patients(tmp_path / "b", CLEAN)
    )


def test_excel_keeps_ids_as_text(tmp_path):
    pd.DataFrame({"patient_id": ["007", 12], "pcr": [True, False]}).to_excel(
        tmp_path / "patients.xlsx", index=False
    )
    assert read_cohort(tmp_path).patients["pcr"].to_dict() == {"007": 1, "12": 0}


@pytest.mark.parametrize(
    ("row", "named"),
    [
        ("007,0,0,50", "duplicate ids: 007"),
        ("9,perhaps,0,50", "'perhaps' for 9"),
        ("9,0,0,500", "age is 500"),
    ],
)
def test_mistakes_are_named(tmp_path, row, named):
    with pytest.raises(InputError, match=named):
        patients(tmp_path / "a", CLEAN + row)


def test_a_feature_table_must_match_someone(tmp_path):
    (tmp_path / "patients.csv").write_text(CLEAN)
    (tmp_path / "features").mkdir()
    (tmp_path / "features/mine.csv").write_text("patient_id,x\n7,1\n")
    with pytest.raises(InputError, match=r"mine\.csv matches no patient"):
        read_cohort(tmp_path)


@given(st.text('=+-@a1,"é ', min_size=1, max_size=8).map(lambda text: text.strip() + "x"))
def test_written_text_is_no_formula_and_reads_back(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    write_csv(pd.DataFrame({"patient_id": [text], "value": [-1.5]}), path)
    assert list(csv.reader(path.read_text().splitlines()))[1][0][0] not in "=+-@"
    assert read_table(path).iloc[0].tolist() == [text, -1.5]


@given(
    st.lists(st.one_of(st.none(), st.floats(-1e9, 1e9), st.integers(-9999, 9999)), max_size=6),
    st.sampled_from(["{}", "{:,}", "{:.3e}"]),
    st.booleans(),
)
def test_numbers_read_back_in_either_convention(tmp_path_factory, values, style, has_comma):
    cells = ["NA" if value is None else style.format(value) for value in values]
    text = "".join(f"p{row};{cell};0.5\n" for row, cell in enumerate(cells))
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text("id;x;y\n" + (text.translate({44: 46, 46: 44}) if has_comma else text))
    expected = [float(cell.replace(",", "").replace("NA", "nan")) for cell in cells]
    np.testing.assert_array_equal(read_table(path)["x"].to_numpy(), expected)


def test_a_feature_table_is_read_anew_when_it_changes_and_is_not_shared(tmp_path):
    (tmp_path / "patients.csv").write_text(CLEAN)
    (tmp_path / "features").mkdir()
    for value in (1, 2, 2):
        (tmp_path / "features/mine.csv").write_text(f"patient_id,x\n007,{value}\n")
        table = read_cohort(tmp_path).features["mine"]
        assert table.loc["007", "x"] == value
        table.loc["007", "x"] = 9
