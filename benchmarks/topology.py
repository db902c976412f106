"""Persistence against cripser and GUDHI, and where the cycles lie, on real exams."""

import numpy as np
from common import in_fresh_process, peak_memory, report, seconds, series
from exams import read_exam

from pcr_study.data.geometry import to_array
from pcr_study.data.images import read_mask
from pcr_study.topology.masking import cycle_masks
from pcr_study.topology.persistence import persistence


def ours(f, threads=1):
    result = persistence(f, threads=threads)
    diagrams = [result.diagram(dim) for dim in range(3)]
    return diagrams, [result.mask(dim, slice(int(0.3 * len(diagrams[dim])))) for dim in (1, 2)]


def mirrored(f, shape):
    return np.pad(f, [(0, new - old) for new, old in zip(shape, f.shape, strict=True)], "reflect")


def at_size(f, shape):
    ours(f[:9, :9, :9])
    large = mirrored(f, shape)
    before = peak_memory()
    return seconds(lambda: ours(large), 1), (peak_memory() - before) / large.size


def against_cripser(name):
    """Returns the seconds that we take on one thread."""
    import cripser

    f = -to_array(read_exam(name).after).astype(np.float32)
    one, two = (seconds(lambda threads=threads: ours(f, threads)) for threads in (1, 2))
    theirs = seconds(lambda: cripser.computePH(f.astype(float), maxdim=2), 1)
    report(f"{name}: diagrams and both 30% masks, one thread", f"{one:.2f} s")
    report(f"{name}: two threads", f"{two:.2f} s, {one / two:.2f} times one thread's speed")
    report(f"{name}: cripser, diagrams alone", f"{theirs:.1f} s, {theirs / one:.1f} times ours")
    return one


def main():
    import gudhi

    against_cripser("Duke 153")
    one = against_cripser("ISPY1_1002")
    image = read_exam("ISPY1_1002").after
    f = -to_array(image).astype(np.float32)
    complexes = []
    theirs = seconds(
        lambda: (
            complexes.append(gudhi.CubicalComplex(vertices=f)) or complexes[0].compute_persistence()
        ),
        1,
    )
    report("GUDHI, diagrams alone", f"{theirs:.1f} s, {theirs / one:.0f} times ours")
    equal = [
        sorted(pairs.tolist())
        == sorted(complexes[0].persistence_intervals_in_dimension(dim).tolist())
        for dim, pairs in enumerate(ours(f)[0])
    ]
    report("All three diagrams equal GUDHI's", all(equal))
    complexes.clear()
    for shape in (f.shape, (256, 256, 256), (150, 512, 512)):
        (time, memory), _ = in_fresh_process(at_size, f, shape)
        report(
            f"Mirrored to {' × '.join(map(str, shape))}, one thread",
            f"{time:.1f} s, {memory:.0f} extra bytes a voxel",
        )

    bright, tumour = (to_array(read_mask(series(number), image)) > 0 for number in (32001, 32100))
    masks = cycle_masks(image)
    literal = cycle_masks(image, region="whole", standardise=False, floor=0)
    base = bright[masks.breast].mean()
    report(
        "Bright tissue; tumour, inside the breast region",
        f"{masks.breast[bright].mean():.1%}; {masks.breast[tumour].mean():.1%}",
    )
    enrichment = [
        bright[loops].mean() / base for loops in (masks.loops, literal.loops & masks.breast)
    ]
    report(
        "Loops' enrichment in bright tissue: default; literal",
        "{:.1f}; {:.1f}".format(*enrichment),
    )


if __name__ == "__main__":
    main()
