"""What harmonisation does to diffusion radiomics, when half of a cohort has another scanner."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import SimpleITK as sitk
from common import report
from scipy import ndimage

from pcr_study.cohorts.simulation import simulate_cohort
from pcr_study.methods.pddwi.maps import diffusion_features
from pcr_study.models.linear import tuned_logistic
from pcr_study.pipeline.evaluation import Model, evaluate
from pcr_study.pipeline.evaluation.folds import inner_folds
from pcr_study.pipeline.evaluation.sites import record_site_signal
from pcr_study.pipeline.opening import open_study
from pcr_study.pipeline.study.ledger import recorded
from pcr_study.stats.auc import auc

PATIENTS = 120
SEEDS = (301, 302, 303)


def rescan(path):
    """As a scanner whose true b-values are 15% higher, and whose pictures are softer."""
    image = sitk.ReadImage(path)
    signal = np.maximum(sitk.GetArrayFromImage(image).astype(np.float32), 1e-3)
    weighted = signal[0] * (signal / signal[0]) ** 1.15
    other = sitk.GetImageFromArray(ndimage.gaussian_filter(weighted, (0, 0, 0.7, 0.7)), False)
    other.CopyInformation(image)
    sitk.WriteImage(other, path)


def score(cohort, *overrides):
    study = open_study(cohort, cohort.with_name("results"), overrides=overrides)
    features = diffusion_features(study)
    model = Model("dwi", "ridge", features, tuned_logistic(features.shape[1], inner_folds(study)))
    (result,) = evaluate(study, [model])
    record_site_signal(study, "dwi", features)
    return auc(result.predictions).value, recorded(study, "sites").iloc[0]


def trial(seed, effect, chances):
    """`chances` of the second scanner, without and with pCR."""
    with TemporaryDirectory() as folder:
        cohort = Path(folder, "cohort")
        simulate_cohort(cohort, patients=PATIENTS, seed=seed, effect=effect, modalities=["dwi"])
        patients = pd.read_csv(cohort / "patients.csv", index_col=0)
        is_second = np.random.default_rng(seed).random(PATIENTS) < np.take(chances, patients["pcr"])
        patients.assign(site=np.where(is_second, "B", "A")).to_csv(cohort / "patients.csv")
        one, _ = score(cohort)
        for who in patients.index[is_second]:
            for path in cohort.glob(f"scans/{who}/dwi_T?.nii.gz"):
                rescan(path)
        two, _ = score(cohort)
        harmonised, sites = score(cohort, "evaluation.harmonise=site")
    return one, two, harmonised, sites["Mean AUC"], sites["Mean AUC, harmonised"]


if __name__ == "__main__":
    report("Cohort", "One scanner | Two | Two, harmonised | Site's AUC | Harmonised")
    for title, effect, chances in (
        ("A planted effect; scanners at random", 1, (0.5, 0.5)),
        ("No effect; most responders on one scanner", 0, (0.25, 0.75)),
    ):
        means = np.mean([trial(seed, effect, chances) for seed in SEEDS], axis=0)
        report(title, " | ".join(f"{value:.2f}" for value in means))
