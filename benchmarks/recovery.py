"""Do the methods find what was planted, and nothing in null cohorts? At the demo's settings."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import report

from pcr_study.pipeline.evaluation import evaluate
from pcr_study.pipeline.networks import topotxr_models
from pcr_study.pipeline.opening import open_study
from pcr_study.pipeline.pddwi import pddwi_models
from pcr_study.pipeline.simulation import simulate_cohort
from pcr_study.stats.auc import auc, auc_difference

METHODS = {
    "dce": (topotxr_models, ["TopoTxR"]),
    "dwi": (pddwi_models, ["PD-DWI T0-T2", "ADC 0-800 T0-T2"]),
}


def predictions(modality, patients, seed, effect):
    models, names = METHODS[modality]
    with TemporaryDirectory() as folder:
        simulate_cohort(
            Path(folder, "cohort"),
            patients=patients,
            seed=seed,
            effect=effect,
            modalities=[modality],
        )
        study = open_study(
            Path(folder, "cohort"), Path(folder, "results"), overrides=["cnn.candidates=1"]
        )
        found = {model.name: model for model in models(study)}
        return [result.predictions for result in evaluate(study, [found[name] for name in names])]


def main():
    for effect in (1, 2):
        report(
            f"TopoTxR, 120 patients, effect {effect}",
            f"{auc(predictions('dce', 120, 1, effect)[0])}",
        )
    decomposed, overall = predictions("dwi", 120, 1, 1)
    report("PD-DWI; ADC 0-800, 120 patients, effect 1", f"{auc(decomposed)}; {auc(overall)}")
    report("Their paired difference", f"{auc_difference(decomposed, overall)}")
    for modality, (_, names) in METHODS.items():
        nulls = [auc(predictions(modality, 60, seed, 0)[0]).value for seed in range(101, 111)]
        report(
            f"{names[0]}, ten null cohorts of 60",
            f"mean {np.mean(nulls):.3f}, from {min(nulls):.2f} to {max(nulls):.2f}",
        )


if __name__ == "__main__":
    main()
