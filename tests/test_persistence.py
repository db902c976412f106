from collections import Counter
from itertools import product

import gudhi
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from pcr_study.errors import InputError
from pcr_study.topology.persistence import persistence

pytestmark = pytest.mark.quick


def assert_equals_gudhi(f):
    ours = persistence(f)
    oracle = gudhi.CubicalComplex(vertices=np.array(f, dtype=float))
    oracle.compute_persistence(homology_coeff_field=2)
    for dim in range(3):
        expected = oracle.persistence_intervals_in_dimension(dim).reshape(-1, 2)
        expected = expected[expected[:, 0] < expected[:, 1]]
        assert sorted(ours.diagram(dim).tolist()) == sorted(expected.tolist())


@st.composite
def volumes(draw, longest):
    shape = draw(st.tuples(*[st.integers(1, longest)] * 3))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype = draw(st.sampled_from(["u1", "i2", ">i2", "i8", "f2", "f4", "f8"]))
    f = rng.random(shape) * draw(st.sampled_from([0, 2, 4, 100]))
    f = (f if dtype == "u1" else f - 1).astype(dtype)
    views = [f, f[::-1], f.T, np.asfortranarray(f), np.repeat(f, 2, axis=2)[..., ::2]]
    return draw(st.sampled_from(views))


@settings(max_examples=300)
@given(volumes(11))
def test_diagrams_equal_gudhi(f):
    assert_equals_gudhi(f)


@pytest.mark.parametrize("sigma", [0, 1, 3])
def test_diagrams_of_larger_fields_equal_gudhi(sigma):
    assert_equals_gudhi(ndimage.gaussian_filter(np.random.default_rng(1).random((40,) * 3), sigma))


def test_infinite_values_are_ordinary_levels():
    f = np.random.default_rng(2).choice([-np.inf, 0, 1, np.inf], (6, 6, 6))
    finite = persistence(np.clip(f, -9, 9))
    for dim in (1, 2):
        clipped = np.clip(persistence(f).diagram(dim), -9, 9)
        assert sorted(clipped.tolist()) == sorted(finite.diagram(dim).tolist())


def faces(cell):
    for axis, side in product(range(3), (-1, 1)):
        if cell[axis] % 2:
            yield tuple(c + side * (a == axis) for a, c in enumerate(cell))


def corners(cell):
    return product(*[{c // 2, (c + 1) // 2} for c in cell])


def level_at_which_filled(f, dim):
    """Gaussian elimination on the whole boundary matrix, with Python integers as columns."""
    cells = list(product(*[range(2 * n - 1) for n in f.shape]))
    bit = {cell: 1 << index for index, cell in enumerate(cells)}
    basis = {}
    higher = [cell for cell in cells if sum(c % 2 for c in cell) == dim + 1]
    for level, cell in sorted((max(f[v] for v in corners(cell)), cell) for cell in higher):
        column = sum(bit[face] for face in faces(cell))
        while column and column.bit_length() in basis:
            column ^= basis[column.bit_length()][0]
        if column:
            basis[column.bit_length()] = column, level

    def filled(cycle):
        column, levels = sum(bit[cell] for cell in cycle), []
        while column:
            term, level = basis[column.bit_length()]
            column ^= term
            levels.append(level)
        return max(levels)

    return filled


def assert_valid_cycles(f):
    result = persistence(f)
    for dim in (1, 2):
        filled = level_at_which_filled(f, dim)
        every_other = np.zeros(f.shape, bool)
        for row, (birth, death) in enumerate(result.diagram(dim)):
            cycle = [tuple(cell) for cell in result.cycle(dim, row).tolist()]
            assert len(set(cycle)) == len(cycle)
            assert all(sum(c % 2 for c in cell) == dim for cell in cycle)
            boundary = Counter(face for cell in cycle for face in faces(cell))
            assert all(count % 2 == 0 for count in boundary.values())
            voxels = tuple(np.array([v for cell in cycle for v in corners(cell)]).T)
            assert f[voxels].max() == birth
            assert filled(cycle) == death
            every_other[voxels] |= row % 2 == 0
        assert np.array_equal(result.mask(dim, slice(None, None, 2)), every_other)


@given(volumes(7))
def test_cycles_are_born_and_die_with_their_pairs(f):
    assert_valid_cycles(f)


@pytest.mark.parametrize("seed", range(6))
def test_nested_bubbles_have_valid_cycles(seed):
    inner = np.random.default_rng(seed).integers(1, 4 + 10 * seed, (7, 7, 7))
    inner[1:4, 1:4, 1:4] = np.pad([[[9]]], 1, constant_values=1)  # an island inside the bubble
    f = np.pad(inner, 1)
    assert len(persistence(f).diagram(2)) > 1
    assert_valid_cycles(f)


def test_threads_change_nothing():
    f = np.random.default_rng(3).integers(0, 9, (17, 20, 23))
    one, three = persistence(f, threads=1), persistence(f, threads=3)
    for dim in (1, 2):
        assert np.array_equal(one.diagram(dim), three.diagram(dim))
        assert np.array_equal(one.mask(dim, range(20)), three.mask(dim, range(20)))


def test_rows_come_most_persistent_first_then_earliest_born():
    birth, death = persistence(np.random.default_rng(4).integers(0, 9, (12,) * 3)).diagram(1).T
    keys = list(zip(birth - death, birth, strict=True))
    assert keys == sorted(keys)


def test_no_rows_give_an_empty_mask():
    result = persistence(np.zeros((3, 4, 5)))
    assert not result.mask(1, []).any()
    assert not result.mask(2, []).any()


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (np.full((2, 2, 2), np.nan), "8 voxels are NaN"),
        (np.zeros((4, 4)), "3D array"),
        (np.zeros((0, 4, 4)), "3D array"),
        (np.zeros((2, 2, 2), complex), "real numbers"),
        (np.broadcast_to(0, (1000, 1000, 1000)), "over the limit"),
    ],
)
def test_bad_arrays_are_refused(f, message):
    with pytest.raises(InputError, match=message):
        persistence(f)
