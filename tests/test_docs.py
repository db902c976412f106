"""The manual's snippets run as they are printed, and its links lead somewhere."""

import json
import re
import shlex

import numpy as np
import openpyxl
import pytest
from conftest import ROOT, command
from dicom_writer import write_series
from test_public_cohorts import write_exam

from pcr_study.data.cohort import read_cohort
from pcr_study.pipeline.opening import open_study
from pcr_study.simulate.patients import simulate_patients

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
MY_MODELS = """
from pcr_study.models.linear import logistic
from pcr_study.pipeline.evaluation import Model

def models(study):
    return [Model("mine", "age", study.cohort.patients[["age"]], logistic())]
"""


def snippets(language, name="*"):
    texts = [page.read_text() for page in PAGES if page.match(name)]
    return [code for text in texts for code in re.findall(f"(?s)```{language}\n(.*?)```", text)]


def commands(*verbs):
    """The arguments of each documented command with one of these verbs, in order."""
    lines = [shlex.split(line, True) for code in snippets("sh") for line in code.splitlines()]
    ours = [tuple(words[1:]) for words in lines if words[0] in ("pcr-study", "./study")]
    return list(dict.fromkeys(words for words in ours if words and words[0] in verbs))


def prose_of(path):
    if path.suffix == ".md":
        return re.sub(r"(?s)```.*?```", "", path.read_text())
    cells = json.loads(path.read_text())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def anchors_of(path):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(path))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_its_heading():
    broken = []
    for page in [*PAGES, *ROOT.glob("nbs/*.ipynb"), *ROOT.glob("nbs/lib/**/[0-9]*.ipynb")]:
        for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", prose_of(page)):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("arguments", commands("import"), ids=" ".join)
def test_an_import_makes_a_cohort(arguments, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    dataset, source = arguments[1], tmp_path / arguments[2]
    if dataset == "dicom":
        before = np.random.default_rng(0).integers(50, 99, (16, 8, 8))
        write_series(source, [before, 2 * before], SeriesDescription="dyn")
        (tmp_path / "my_patients.csv").write_text("patient_id,pcr\nP1,1\n")
    elif dataset == "mama-mia":
        write_exam(source, "DUKE_001", "left", 0)
    elif dataset == "ispy1":
        data = request.getfixturevalue("data")
        source.symlink_to(data / "dce/ispy1_1002_tcia_dicom")
        (tmp_path / arguments[3]).symlink_to(next(data.glob("clinical/ispy1_tcia/*.xlsx")))
    else:
        source.symlink_to(request.getfixturevalue("data") / "clinical/ispy2_tcia")
    command(*arguments)
    cohort = read_cohort(tmp_path / "cohort")
    assert len(cohort.patients) and bool(cohort.scans) == (dataset != "ispy2")


def test_a_run_its_predictions_and_its_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("cohort", "new_cohort")):
        (tmp_path / name).mkdir()
        simulate_patients(40, seed=seed)[0].to_csv(tmp_path / name / "patients.csv")
    (tmp_path / "my_models.py").write_text(MY_MODELS)
    for arguments in commands("run", "predict", "export"):
        command(*arguments)
    assert "mine,age" in (tmp_path / "results/mine-new_cohort/tables/predictions.csv").read_text()
    assert (tmp_path / "shared.zip").exists()


def test_the_librarys_example_on_ispy1(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command("import", "ispy1", *data.glob("clinical/ispy1_tcia/*.xlsx"), "--to", "cohort")
    exec(snippets("python", "library.md")[0], {})
    assert re.fullmatch(r"0\.\d+ \(.*\), gain .*\)\n", capsys.readouterr().out)


def test_the_layout_of_a_table_and_the_phantom(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet("Data")
    for row in (["Title"], ["Case no.", "Response at surgery"], ["", "code"], ["a", 3], ["b", 4]):
        sheet.append(row)
    workbook.save(tmp_path / "patients.xlsx")
    (tmp_path / "features").mkdir()
    (tmp_path / "features/mri.csv").write_text("Exam,size\na,1.5\nb,2.5\n")
    (tmp_path / "study.toml").write_text("\n".join(snippets("toml", "cohort.md")))
    study = open_study(tmp_path, tmp_path / "results")
    assert study.cohort.patients["pcr"].to_dict() == {"a": 1, "b": 0}
    assert study.settings.phantom.sound_speed == 1488


def test_another_question(tmp_path):
    patients = simulate_patients(60)[0].assign(rcb_class=[0, 1, 2, 3] * 15)
    patients.assign(dataset="one", manufacturer="GE").to_csv(tmp_path / "patients.csv")
    (tmp_path / "study.toml").write_text(snippets("toml", "questions.md")[0])
    assert open_study(tmp_path, tmp_path / "results").question.positive == "RCB 0 or I"
