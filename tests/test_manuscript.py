"""The small study's figures, LaTeX, workbook, methods text and export."""

import io
import re
import shutil
import subprocess
import zipfile
from itertools import combinations

import docx
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from conftest import command, program
from openpyxl import load_workbook
from PIL import Image
from small_study import AWKWARD

from pcr_study.errors import InputError
from pcr_study.pipeline.report.export import export
from pcr_study.pipeline.report.latex import to_latex
from pcr_study.pipeline.runner import run_study
from pcr_study.simulate.patients import simulate_patients

OF_PATIENTS = {
    "topotxr_figure1", "topotxr_figure2", "topotxr_figure5", "topotxr_diagrams",
    "topotxr_attribution", "pddwi_figure1", "pddwi_figure2", "qus_figure1",
}  # fmt: skip


def compiled(folder, body, *later):
    """LaTeX's log, for A4 with margins of an inch and no package but booktabs."""
    (folder / "paper.tex").write_text(
        r"\documentclass[12pt,a4paper]{article}\usepackage[margin=1in]{geometry}\usepackage{booktabs}"
        r"\usepackage{lmodern}\usepackage[T1]{fontenc}"
        rf"\begin{{document}}{body}\end{{document}}"
    )
    latex = [program("pdflatex"), "-halt-on-error", "-interaction=batchmode", "paper"]
    for arguments in (latex, *later, *([latex] if later else [])):
        done = subprocess.run(arguments, cwd=folder, capture_output=True)
        assert done.returncode == 0, (folder / "paper.log").read_text("latin-1")[-1500:]
    return (folder / "paper.log").read_text("latin-1")


def text_of(pdf, *options):
    return subprocess.run(
        [program("pdftotext"), *options, pdf, "-"], capture_output=True, text=True
    ).stdout


def test_every_table_compiles_and_fits_the_page(home, tmp_path):
    tables = sorted(home.glob("results/tables/*.tex"))
    log = compiled(tmp_path, "".join(path.read_text() for path in tables))
    assert not re.findall(r"Overfull.*|Float too large.*", log)
    text = text_of(tmp_path / "paper.pdf")
    assert f"Table {len(tables)}:" in text and not re.search(r"Table \d+: Table", text)


def test_any_table_of_text_fits(tmp_path):
    rng = np.random.default_rng(0)
    pieces = [
        "0.72 (−0.61 to 0.83)",
        "WMWMWM" * 7,
        "a few words & more",
        "",
        "[x] 5% #1",
        "µm ± 10⁻³",
    ]
    tables = []
    for rows, columns in ((1, 1), (3, 30), (150, 4), (20, 9)):
        cells = [
            [" ".join(rng.choice(pieces, rng.integers(1, 4))) for _ in range(columns)]
            for _ in range(rows)
        ]
        headers = [f"{rng.choice(pieces)} {number}" for number in range(columns)]
        tables.append(
            to_latex(pd.DataFrame(cells, columns=headers), "A caption. " * 30, "A note. " * 40)
        )
    assert not re.findall(r"Overfull.*|Float too large.*", compiled(tmp_path, "".join(tables)))


def test_figures_have_journal_widths_and_text_that_is_whole_and_apart(home):
    faults = []
    for path in sorted(home.glob("results/figures/*.png")):
        with Image.open(path) as image:
            assert image.width in (1050, 2160) and round(image.info["dpi"][0]) == 300, path.name
        page = BeautifulSoup(text_of(path.with_suffix(".pdf"), "-bbox"), "html.parser").page
        size = np.array([float(page["width"]), float(page["height"])])
        words = page.select("word")
        boxes = np.array(
            [[float(word[edge]) for edge in ("xmin", "ymin", "xmax", "ymax")] for word in words]
        )
        assert "Simulated" in page.text and not re.search("SIM0|script|escape", page.text), (
            path.name
        )
        assert (boxes[:, 2:] - boxes[:, :2]).max(axis=1).min() >= 7, path.name
        for word, box in zip(words, boxes, strict=True):
            if (box[:2] < -1).any() or (box[2:] > size + 1).any():
                faults.append((path.stem, "cut", word.text))
        for first, second in combinations(range(len(words)), 2):
            shared = np.minimum(boxes[first, 2:], boxes[second, 2:]) - np.maximum(
                boxes[first, :2], boxes[second, :2]
            )
            if shared.min() > 2:
                faults.append((path.stem, words[first].text, words[second].text))
    assert not faults
    assert "Predicted pCR" in text_of(home / "results/figures/survival.pdf")
    assert text_of(home / "results/figures/topotxr_figure4.pdf").count("(d)") == 1


def test_the_workbook_has_every_printed_table_and_no_formula(home):
    workbook = load_workbook(home / "results/manuscript/tables.xlsx")
    assert {path.stem for path in home.glob("results/tables/*.tex")} < set(workbook.sheetnames)
    cells = [cell for sheet in workbook for row in sheet for cell in row]
    assert "=1+1" in {cell.value for cell in cells} and all(cell.data_type != "f" for cell in cells)
    values = [row[5] for row in workbook["scores"].iter_rows(min_row=2, values_only=True)]
    stored = pd.read_csv(home / "results/tables/scores.csv")["value"]
    assert np.allclose(np.array(values, float), stored, equal_nan=True)


def test_the_methods_cite_each_paper_in_word_and_bibtex(home, tmp_path):
    paragraphs = docx.Document(home / "results/manuscript/methods.docx").paragraphs
    listed = [each.text for each in paragraphs if each.style.name == "List Number"]
    text = " ".join(each.text for each in paragraphs)
    assert {int(number) for number in re.findall(r"\[(\d+)\]", text)} == set(
        range(1, len(listed) + 1)
    )
    number = int(re.search(r"PD-DWI .*? follows the paper \[(\d+)\]", text)[1])
    assert listed[number - 1].startswith("Gilad M") and "3-fold" in text and "[@" not in text

    shutil.copy(home / "results/manuscript/references.bib", tmp_path)
    compiled(
        tmp_path,
        r"x\nocite{*}\bibliographystyle{plain}\bibliography{references}",
        [program("bibtex"), "paper"],
    )
    assert "Warning" not in (tmp_path / "paper.blg").read_text()
    assert (tmp_path / "paper.bbl").read_text().count(r"\bibitem") == len(listed)


def contents(archive):
    """Each file's bytes, with those of the files within it."""
    with zipfile.ZipFile(archive) as packed:
        files = {name: packed.read(name) for name in packed.namelist()}
    for name, content in files.items():
        if zipfile.is_zipfile(io.BytesIO(content)):
            files[name] = b"".join(contents(io.BytesIO(content)).values())
    return files


@pytest.mark.parametrize("options", [[], ["--with-images"]])
def test_the_export_has_no_id_or_row_and_images_only_if_asked(home, tmp_path, options):
    command("export", home / "results", "--to", tmp_path / "shared.zip", *options)
    files = contents(tmp_path / "shared.zip")
    assert not [
        name
        for name, content in files.items()
        if re.search(b"SIM0-|/escape|Zo\xc3\xab|patient_id", content)
    ]
    figures = {path.stem for path in home.glob("results/figures/*")} - (
        set() if options else OF_PATIENTS
    )
    assert {name[8:-4] for name in files if name.startswith("figures/")} == figures
    page = BeautifulSoup(files["report.html"], "html.parser")
    assert len(page.select("img")) == len(figures) and not page.select(".lookup")
    assert {link["href"] for link in page.select("main a")} == files.keys() - {"report.html"}
    assert {"tables/scores.csv", "tables/qus_table3.tex", "tables/flow_summary.csv"} <= files.keys()
    # Two ids of this cohort are also its treatments, which the second guard cannot know.
    assert not any(
        AWKWARD[2].encode() in content
        for name, content in files.items()
        if name[-3:] in ("csv", "lsx")
    )


def test_ids_that_look_like_numbers_stay_out_too(tmp_path):
    patients = simulate_patients(40)[0][["pcr", "er", "pr", "her2"]].set_axis(range(7001, 7041))
    patients = patients.assign(hr=1, exclude=[None] * 39 + ["twin of 7003"])
    patients.to_csv(tmp_path / "patients.csv", index_label="patient_id")
    (tmp_path / "features").mkdir()
    noise = pd.DataFrame({"x": np.random.default_rng(0).integers(99, size=41)}, range(7001, 7042))
    noise.to_csv(tmp_path / "features/mine.csv", index_label="patient_id")
    report = run_study(tmp_path, tmp_path / "out", overrides=["evaluation.repeats=1"], jobs=1)
    (tmp_path / "out/tables/mine.csv").write_text("case\n7001\n")
    export(report.parent, tmp_path / "shared.zip")
    named = rb"(?<![\w.+/])70[0-4]\d(?![\w+/])"
    assert re.search(named, report.read_bytes())
    texts = {
        name: text
        for name, text in contents(tmp_path / "shared.zip").items()
        if not name.startswith(("figures", "manuscript"))
    }
    assert not [name for name, text in texts.items() if re.search(named, text)]
    assert b"twin of [a patient]" in texts["tables/flow_summary.csv"]

    export(report.parent, tmp_path / "shared.zip")
    (tmp_path / "theirs.zip").write_text("mine")
    with pytest.raises(InputError, match="not made by export"):
        export(report.parent, tmp_path / "theirs.zip")
    report.write_text("<body>")
    with pytest.raises(InputError, match="Run it again"):
        export(report.parent, tmp_path / "shared.zip")


def test_version():
    assert re.fullmatch(r"pcr-study \d+\.\d+\.\d+\n", command("--version"))
