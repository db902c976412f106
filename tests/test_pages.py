"""The small study's report and QC pages, in a browser and on paper."""

import re
import shutil
import subprocess

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from conftest import program
from playwright.sync_api import expect, sync_playwright
from small_study import AWKWARD

from pcr_study.errors import InputError
from pcr_study.pipeline.check import check_cohort
from pcr_study.pipeline.opening import open_study
from pcr_study.pipeline.runner import run_study
from pcr_study.simulate.patients import simulate_patients
from pcr_study.viewer import show_patient

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1366, "height": 768})
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    yield page
    context.close()
    assert not faults


@pytest.fixture
def report(page, home):
    page.goto((home / "results/report.html").as_uri())
    return page


def printed(page, path):
    """The pages' text, as a PDF reader finds it."""
    page.pdf(path=path, prefer_css_page_size=True)
    done = subprocess.run([program("pdftotext"), "-raw", path, "-"], capture_output=True, text=True)
    return done.stdout.split("\f")


def test_the_first_screen_has_the_answer_and_the_forest_plot(report, home):
    opening = report.locator(".opening")
    expect(opening.locator("img")).to_be_in_viewport(ratio=0.9)
    text = opening.inner_text()
    assert "18 patients, after 1 was excluded. Of them, 9 (50%) had pCR (pathological" in text
    assert "What should lower your trust" in text and "evaluation." not in text

    gains = pd.read_csv(home / "results/tables/gains.csv").dropna(subset="Holm p")
    early = gains[gains["Latest visit"] == "T0"]
    amounts = early["Gain over receptors"].str.split().str[0].str.replace("−", "-").astype(float)
    paragraph = opening.locator("p", has_text="Before treatment").first
    expect(paragraph).to_be_in_viewport()
    assert any(auc in paragraph.inner_text() for auc in early["AUC"][amounts == amounts.max()])


def test_names_are_words_and_each_abbreviation_is_defined_where_first_used(home):
    soup = BeautifulSoup((home / "results/report.html").read_text(), "html.parser")
    for skipped in soup.select("script, code, .verbatim, .files, .private"):
        skipped.extract()
    blocks = [block.get_text(" ") for block in soup.select(".pcr-block")]
    assert not re.search(
        r"qus/|topotxr/|original_|_core|\bNR2|\bANN\b|five folds cannot", " ".join(blocks)
    )
    seen = {"SimpleITK"}
    for text in blocks:
        for term in set(re.findall(r"(?<![\w-])[A-Za-z]*[A-Z][a-z]*[A-Z][\w+-]*", text)) - seen:
            stem = re.escape(re.sub(r"(?<=[A-Z\d])(s|\+|-T\d)$", "", term))
            is_name = term.startswith(("DeLong", "McNemar", "PennMed", "BigMed", "SIM0"))
            assert is_name or stem in seen or re.search(rf"{stem}s?( \(|: )|\({stem}\)", text), (
                term,
                text,
            )
            seen |= {term, stem}


def test_every_score_of_a_leaking_protocol_is_marked(home):
    soup = BeautifulSoup((home / "results/report.html").read_text(), "html.parser")
    cells = [
        cell for cell in soup.select("th, td") if re.search("(?i)as published|shuffled", cell.text)
    ]
    assert len(cells) > 10 and all(
        "(leaks)‡" in cell.text for cell in cells if "against" not in cell.text
    )
    assert all("protocol that leaks" in cell.find_parent("figure").text for cell in cells)
    assert (
        "over 3 folds cannot give a p below 0.25" in soup.text and "TopoTxR, Figure 5." in soup.text
    )


def test_a_patient_is_looked_up_and_leads_to_their_pictures(report, home):
    field, found = report.get_by_label("Look up a patient"), report.locator("output")
    field.fill("0019")
    expect(found).to_contain_text("Excluded: a second cancer")
    field.fill("sim0-0006")
    expect(found.locator("tr", has_text="Ultrasound networks").first).to_contain_text(
        "no usable RF"
    )
    field.fill("nobody")
    expect(found).to_have_text("No id matches.")

    field.fill(AWKWARD[1])
    own = pd.read_csv(home / "results/tables/predictions.csv").query("outcome == 'pcr'")
    own = own[(own["patient_id"] == AWKWARD[1]) & (own["model"] == "TopoTxR")].iloc[0]
    call = "pCR" if own["probability"] >= own["threshold"] else "non-pCR"
    expect(found).to_contain_text("Outcome: non-pCR")
    expect(found).to_contain_text(f"TopoTxR network{own['probability']:.0%}{call}")
    found.get_by_role("link", name="breast regions").click()
    expect(report.locator(".current h2")).to_have_text(AWKWARD[1])
    expect(report.locator(".current h2")).to_be_in_viewport()


def test_links_lead_to_files_and_go_when_the_page_is_sent_alone(report, home, tmp_path):
    links = report.eval_on_selector_all(".files a", "all => all.map(a => a.getAttribute('href'))")
    results = home / "results"
    files = {
        str(path.relative_to(results))
        for folder in ("figures", "tables", "manuscript")
        for path in (results / folder).iterdir()
    }
    assert set(links) == files | {f"qc_{name}.html" for name in ("dce", "dwi", "rf", "volume")}
    expect(report.get_by_role("link", name="PDF").first).to_be_visible()

    report.goto(shutil.copy(results / "report.html", tmp_path / "alone.html").as_uri())
    expect(report.get_by_text("apart from its folder")).to_be_visible()
    assert not report.get_by_role("link", name="PDF").count()
    assert report.evaluate("[...document.images].every(image => image.naturalWidth > 400)")


@pytest.mark.parametrize("width", [1366, 1024, 760])
def test_nothing_is_cut_on_the_screen(report, width):
    report.set_viewport_size({"width": width, "height": 768})
    report.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert report.evaluate("document.documentElement.scrollWidth") <= width


def test_every_cell_of_every_table_is_on_paper(report, tmp_path):
    rows = report.eval_on_selector_all("figure tr", "all => all.map(row => row.textContent)")
    report.evaluate("document.querySelectorAll('nav').forEach(each => each.remove())")
    paper = re.sub(r"\s", "", "".join(printed(report, tmp_path / "report.pdf")))
    assert len(rows) > 300 and [row for row in rows if re.sub(r"\s", "", row) not in paper] == []
    report.emulate_media(media="print")
    report.set_viewport_size({"width": 703, "height": 1000})  # A4 within its margins
    assert report.evaluate("document.documentElement.scrollWidth") <= 703


def test_each_qc_picture_is_printed_with_its_own_id(page, home, tmp_path):
    page.goto((home / "results/qc_dwi.html").as_uri())
    ids = page.locator(".patient h2").all_inner_texts()
    sheets = printed(page, tmp_path / "qc.pdf")
    listing = subprocess.run(
        [program("pdfimages"), "-list", tmp_path / "qc.pdf"], capture_output=True, text=True
    )
    pictured = [int(line.split()[0]) for line in listing.stdout.splitlines()[2:]]
    named = [
        next(number for number, text in enumerate(sheets, 1) if who in text.split("\n"))
        for who in ids
    ]
    assert len(ids) == 18 and pictured == named


def test_a_reviewer_excludes_patients_with_the_keyboard(page, home, tmp_path):
    titles = {
        re.search("<title>(.*?)<", path.read_text())[1] for path in home.glob("results/qc_*.html")
    }
    assert len(titles) == 4
    page.goto((home / "results/qc_dce.html").as_uri())
    ids = page.locator(".patient h2").all_inner_texts()
    keys = page.keyboard
    keys.press("j")
    keys.press("z")
    assert page.locator("dialog img").bounding_box()["width"] > 2000
    keys.press("z")
    for place, who in enumerate(ids):
        if who in AWKWARD[2:]:
            keys.press("x")
            keys.type('=just skin, "x"' if who == AWKWARD[2] else "")
            keys.press("Enter")
        keys.press("j")
        expect(page.locator(".current h2")).to_have_text(ids[min(place + 1, 17)])
    for _ in range(20):  # the marks outlive the page, once the browser has stored them
        page.wait_for_timeout(200)
        page.reload()
        if page.inner_text("#tally") == "2 marked":
            break
    with page.expect_download() as download:
        keys.press("s")

    cohort = shutil.copytree(home / "cohort", tmp_path / "cohort")
    download.value.save_as(cohort / download.value.suggested_filename)
    reasons = open_study(cohort, tmp_path / "out").cohort.listed["exclude"].dropna()
    assert reasons.drop("SIM0-0019").to_dict() == {
        AWKWARD[2]: 'quality control: =just skin, "x"',
        AWKWARD[3]: "quality control: no reason given",
    }


def test_a_file_of_exclusions_is_never_passed_over(tmp_path):
    (tmp_path / "patients.csv").write_text("patient_id,pcr\na,1\n")
    open_study(tmp_path, tmp_path / "out")
    (tmp_path / "out/qc_exclusions_dce.csv").write_text("Patient ID;Reason\nb;motion\n")
    with pytest.raises(InputError, match="move it to"):
        run_study(tmp_path, tmp_path / "out")
    shutil.move(tmp_path / "out/qc_exclusions_dce.csv", tmp_path)
    assert "not in the patient table" in check_cohort(tmp_path, jobs=1)[0][0]


def test_the_page_stays_small_with_1500_patients(page, tmp_path):
    patients = simulate_patients(1500)[0]
    patients[["pcr", "er", "pr", "her2", "age"]].to_csv(tmp_path / "patients.csv")
    report = run_study(tmp_path, tmp_path / "out", overrides=["evaluation.repeats=1"], jobs=1)
    assert report.stat().st_size < 600_000
    page.goto(report.as_uri())
    assert page.evaluate("document.querySelectorAll('*').length") < 3000
    page.get_by_label("Look up a patient").fill(patients.index[-1])
    expect(page.locator("output")).to_contain_text("Receptor status")


def test_the_slider_goes_through_a_patients_slices(page, home):
    study = open_study(home / "cohort", home / "results", jobs=1)
    page.set_content(show_patient(study, "SIM0-0007").data)
    expect(page.locator("p")).to_contain_text("loops")
    first = page.locator("img:visible").get_attribute("src")
    page.get_by_label("Slice").fill("3")
    assert page.locator("img:visible").get_attribute("src") != first
    with pytest.raises(InputError, match="has dce and dwi"):
        show_patient(study, "SIM0-0006", "rf")
