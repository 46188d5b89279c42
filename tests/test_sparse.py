"""Our sparse operations against SciPy's, on one thread and on several."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from scx._products import product, transposed_product
from scx._sparse import (
    as_csr,
    column_moments,
    group_sums,
    normalize_rows,
    one_hot,
    side_by_side,
    stack_rows,
)
from scx._threads import thread_budget

seeds, row_counts = st.integers(0, 1000), st.sampled_from([1, 7, 2500, 5000])


def random_matrix(rng, n_rows, n_columns=30):
    """Some rows are empty."""
    return as_csr(rng.random((n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < 0.1))


def on_any_threads(function, *arguments):
    with thread_budget(1):
        alone = function(*arguments)
    with thread_budget(3):
        np.testing.assert_array_equal(function(*arguments), alone)
    return alone


@given(seeds, row_counts, st.sampled_from([1, 16, 57, 64, 100, 129]))
def test_products(seed, n_rows, width):
    rng = np.random.default_rng(seed)
    matrix, right, left = (
        random_matrix(rng, n_rows),
        *(rng.random((n, width)) for n in (30, n_rows)),
    )
    np.testing.assert_allclose(on_any_threads(product, matrix, right), matrix @ right, rtol=1e-5)
    found = on_any_threads(transposed_product, matrix, left)
    np.testing.assert_allclose(found, matrix.T @ left, rtol=1e-4)


@given(seeds, row_counts)
def test_sums_by_group_and_by_column(seed, n_rows):
    rng = np.random.default_rng(seed)
    matrix, groups, weights = (
        random_matrix(rng, n_rows),
        rng.integers(5, size=n_rows),
        rng.random(n_rows),
    )
    dense = matrix.toarray().astype(float)
    expected = one_hot(groups, 6).T @ (dense * weights[:, None])
    np.testing.assert_allclose(on_any_threads(group_sums, matrix, groups, 6, weights), expected)
    moments = [dense.mean(axis=0), (dense**2).mean(axis=0)]
    np.testing.assert_allclose(on_any_threads(column_moments, matrix), moments, rtol=1e-6)


@pytest.mark.parametrize("totals", [(0.9, 0.1), (1, 0), (0, 1)])
@given(seed=seeds, n_rows=row_counts)
def test_joining(seed, n_rows, totals):
    rng = np.random.default_rng(seed)
    parts = [random_matrix(rng, n_rows), random_matrix(rng, n_rows, 9)]
    with thread_budget(3):
        wide, tall = side_by_side(*parts, totals), stack_rows([parts[0], parts[0][:1]])
    expected = sparse.hstack(list(map(normalize_rows, parts, totals)))
    np.testing.assert_allclose(wide.toarray(), expected.toarray(), rtol=1e-6)
    assert (wide.data > 0).all()
    assert (tall != sparse.vstack([parts[0], parts[0][:1]])).nnz == 0
