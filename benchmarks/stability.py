"""Do the region and the loops of the three full-quality exams survive another scanner?"""

import numpy as np
from common import report
from exams import (
    NAMES,
    agreement,
    depth_below_air,
    harder_scans,
    loops_of,
    other_scanners,
    read_exam,
    region_against,
)

from pcr_study.data.geometry import to_array
from pcr_study.topology.masking import cycle_masks


def duke():
    exam = read_exam("Duke 153")
    depth, box = depth_below_air(exam.before), to_array(exam.tumour) > 0
    aids = {
        "the scan after contrast alone": {},
        "with the phase before": {"before": exam.before},
        "with the box too": {"before": exam.before, "tumour": exam.tumour},
    }
    for title, aid in aids.items():
        masks = cycle_masks(exam.after, **aid)
        inside = depth[masks.breast]
        report(
            f"Duke 153, {title}",
            f"air {np.mean(inside == 0):.1%}, within 2 mm of it {np.mean(inside <= 2):.1%}; "
            f"box held {masks.breast[box].mean():.1%}; "
            f"loop voxels within 5 mm of the air {np.mean(depth[masks.loops] <= 5):.1%}",
        )


def main():
    duke()
    for name in NAMES:
        exam = read_exam(name)
        plain = loops_of(exam.before, exam.after)
        held = plain.breast[to_array(exam.tumour) > 0].mean()
        report(name, f"{plain.count} loops; the unaided region holds {held:.1%} of the tumour")
        for title, change in other_scanners(plain.breast).items():
            count, near = agreement(plain, loops_of(change(exam.before), change(exam.after)))
            report(f"{name}, {title}", f"loops {count:+.0%}; {near:.0%} within 2 mm")
        for title, changes in harder_scans(plain.breast).items():
            dice, held = region_against(exam, plain.breast, *changes)
            report(f"{name}, {title}", f"Dice {dice:.2f}; tumour held {held:.0%}")


if __name__ == "__main__":
    main()
