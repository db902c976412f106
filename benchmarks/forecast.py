"""The forecast of time and disk space, beside runs of real cohorts and of the other methods."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import SimpleITK as sitk
from common import DATA
from exams import NAMES, read_exam
from hour import measured_run

from pcr_study.cohorts.simulation import simulate_cohort


def write_exams(folder):
    """A cohort of the three full-quality exams, without outcomes."""
    folder.mkdir()
    rows = []
    for name in NAMES:
        exam = read_exam(name)
        outline = "tumour_box" if name == "Duke 153" else "tumour_mask"
        images = [("dce", 0, exam.before), ("dce", 1, exam.after), (outline, "", exam.tumour)]
        for kind, phase, image in images:
            path = f"{name} {kind}{phase}.nii.gz"
            sitk.WriteImage(image, folder / path, compressionLevel=1)
            rows.append({"patient_id": name, "kind": kind, "phase": phase, "path": path})
    pd.DataFrame(rows).to_csv(folder / "scans.csv", index=False)
    pd.DataFrame({"patient_id": NAMES}).to_csv(folder / "patients.csv", index=False)


def main():
    with TemporaryDirectory() as name:
        home = Path(name)
        measured_run("The 58 low-resolution scans", DATA / "dce/ispy1_lowres_cohort", home / "low")
        write_exams(home / "exams")
        measured_run("The three full-quality exams", home / "exams", home / "three")
        simulate_cohort(home / "cohort", patients=16, modalities=["dwi", "rf"], full_size=True)
        fewer = ["--set", "evaluation.repeats=1", "--set", "evaluation.shuffles=2"]
        measured_run("16 full-size DWI and RF", home / "cohort", home / "others", *fewer)


if __name__ == "__main__":
    main()
