"""A reading explains every cell that it is applied to, or the matrix is refused."""

from functools import cache

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from helpers import DATA, logged, real, refused, with_matrix
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import scx
from scx._anndata.source import choose_matrix
from scx._expression.forms import Levels
from scx._expression.gaps import groups_between_gaps


def applying(function):
    def step(matrix):
        matrix = matrix.copy()
        matrix.data = function(matrix.data).astype(np.float32)
        return matrix

    return step


def normalising(target):
    def step(matrix):
        totals = np.asarray(matrix.sum(axis=1, dtype=float)).ravel()
        factors = (target or np.median(totals)) / totals
        return sparse.csr_matrix(sparse.diags(factors) @ matrix, dtype=np.float32)

    return step


STEPS = {
    "median": normalising(None),
    "1": normalising(1),
    "1e4": normalising(1e4),
    "1e6": normalising(1e6),
    "ln": applying(np.log1p),
    "log2": applying(lambda x: np.log1p(x) / np.log(2)),
    "log10": applying(lambda x: np.log1p(x) / np.log(10)),
    "sqrt": applying(np.sqrt),
    "arcsinh": applying(np.arcsinh),
    "round": applying(lambda x: x.round(2)),
}
UNDOABLE = [
    f"{scale} {curve}"
    for scale in ("", "median", "1", "1e4", "1e6")
    for curve in ("", "ln", "log2", "log10", "sqrt")
]
LOST = ["median ln median ln", "1e4 ln 1e4 ln", "1e4 ln ln", "ln ln", "ln median", "median arcsinh"]
LOST += ["1e4 ln 1e4", "median ln sqrt", "median sqrt ln"]
REAL = ["pbmc3k", "baron_mouse", "darmanis", "cellbench_3cl", "paul15", "pbmc4k_top2000"]
sources = st.sampled_from([300, 3000, 30_000, *(REAL if DATA.exists() else [])])


@cache
def counts_of(source):
    """A dataset by its name, or simulated cells by their depth."""
    if isinstance(source, int):
        return scx.datasets.simulate(100, 800, 3, depth=source, dispersion=2).X.astype("f4")
    matrix = real(source).X
    return sparse.csr_matrix(matrix[:: matrix.shape[0] // 100][:100], dtype="f4")


def after(chain, matrix):
    for step in chain.split():
        matrix = STEPS[step](matrix)
    return matrix


def joined(first, second, counts, share):
    theirs = np.random.default_rng(0).permutation(counts.shape[0]) < share * counts.shape[0]
    both = sparse.vstack([after(first, counts), after(second, counts)], format="csr")
    return both[np.arange(len(theirs)) + len(theirs) * theirs]


def assert_reads_as(matrix, counts):
    found, right = (choose_matrix(ad.AnnData(m)).expression.load() for m in (matrix, counts))
    assert abs(found - right).max() < 5e-3


@settings(max_examples=80)
@given(sources, st.sampled_from(UNDOABLE))
def test_a_chain_that_can_be_undone_reads_as_the_counts(source, chain):
    assert_reads_as(after(chain, counts_of(source)), counts_of(source))


@settings(max_examples=50)
@given(sources, st.sampled_from(LOST))
def test_any_other_chain_is_refused(source, chain):
    with pytest.raises(ValueError, match=r"log-transformed twice.*layer="):
        choose_matrix(ad.AnnData(after(chain, counts_of(source))))


@settings(max_examples=80)
@given(
    sources,
    st.permutations(["", "1e6", "median ln", "1e4 ln", "1e6 log2", "ln", "log2", "median sqrt"]),
    st.sampled_from([0.01, 0.05, 0.5]),
)
def test_joined_cells_are_each_read_in_their_own_state(source, chains, share):
    assert_reads_as(joined(*chains[:2], counts_of(source), share), counts_of(source))


@pytest.mark.parametrize(
    ("usual", "other"), [("", "1e4 ln round"), ("1e4 ln", "1e4 ln 1e4 ln"), ("", "ln median")]
)
def test_joined_cells_that_prove_no_state_are_named(cells, usual, other):
    parts = after(usual, cells.X)[:340], after(other, cells.X)[340:]
    adata = with_matrix(cells, sparse.vstack(parts, format="csr"))
    with refused(adata, r"different states: 20 cells \('cell340', 'cell341'"):
        scx.tl.sccfib(adata)


@pytest.mark.parametrize("share", [0.05, 0.5, 0.95])
def test_tpm_joined_to_its_logarithm_is_refused(cells, share):
    lengths = np.random.default_rng(0).uniform(0.5, 5, cells.n_vars)
    tpm = after("1e6", sparse.csr_matrix(cells.X.toarray() / lengths))
    with pytest.raises(ValueError, match="different states"):
        choose_matrix(ad.AnnData(joined("", "log2", tpm, share)))


def test_a_joined_matrix_is_clustered_and_explained_as_its_counts(clustered, cells, messages):
    adata = with_matrix(cells, joined("1e4 ln", "", cells.X, 0.25))
    scx.tl.sccfib(adata)
    assert "(270 log(1 + x), 90 unlogged)" in messages[0]
    assert adata.obs["sccfib"].equals(clustered.obs["sccfib"])
    for cell in adata.obs_names[:6]:
        found, right = (scx.get.explain(each, cell)["contribution"] for each in (adata, clustered))
        np.testing.assert_allclose(found, right, atol=1e-4)


@pytest.mark.parametrize("chain", ["log2", "sqrt", "median sqrt"])
def test_pbmc3k_keeps_its_labels(chain):
    adata = real("pbmc3k")
    changed = with_matrix(adata, after(chain, adata.X.astype("f4")))
    labels = [scx.tl.sccfib(each, copy=True).obs["sccfib"] for each in (adata, changed)]
    assert (labels[0] == labels[1]).mean() > 0.999


@pytest.mark.parametrize("chain", ["1e6", "median ln", "1e4 ln", "1e6 log2", "median sqrt"])
def test_normalised_counts_give_the_very_same_values(cells, chain):
    changed = with_matrix(cells, after(chain, cells.X.astype("f4")))
    found, right = (choose_matrix(each).expression.load() for each in (changed, cells))
    np.testing.assert_array_equal(found.data, right.data)


@pytest.mark.parametrize("chain", ["ln", "log2", "sqrt"])
def test_logged_counts_come_back_whole_even_in_cells_with_no_single_count(cells, chain):
    counts = cells.X.astype("f4")
    counts.data[: counts.indptr[100]] += 1
    found, right = (choose_matrix(ad.AnnData(m)).expression for m in (after(chain, counts), counts))
    np.testing.assert_array_equal(found.totals, right.totals)
    np.testing.assert_array_equal(found.load().data, right.load().data)


def test_preprocessing_run_twice_falls_back_on_the_counts(messages):
    adata = real("baron_mouse")
    twice = with_matrix(adata, after("median ln median ln", adata.X.astype("f4")))
    twice.uns["log1p"] = {"base": None}
    with pytest.raises(ValueError, match="log-transformed twice"):
        choose_matrix(twice)
    twice.layers["counts"] = adata.X
    assert str(choose_matrix(twice).slot) == "layers['counts']"
    assert "twice" in messages[0]


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("size", [1e-30, 1e-9, 1e-6])
def test_a_gene_of_negligible_values_has_no_effect(cells, log, size):
    matrix = (logged(cells) if log else cells).X.toarray().astype("f4")
    adata, other = (ad.AnnData(np.c_[matrix, np.full(cells.n_obs, x, "f4")]) for x in (0, size))
    for each in (adata, other):
        scx.tl.sccfib(each)
    np.testing.assert_array_equal(other.obsm["X_sccfib"], adata.obsm["X_sccfib"])


def test_logs_of_corrected_counts_that_were_never_normalised_are_scaled(cells):
    soup = np.maximum(cells.X.toarray() - 0.3 * np.random.default_rng(0).random(cells.shape), 0)
    adata = ad.AnnData(soup)
    sc.pp.log1p(adata)
    assert_reads_as(adata.X, soup)


@pytest.mark.parametrize(
    ("name", "reading"),
    [
        ("yan", ("linear", None, False)),
        ("merfish_hypothalamus", ("linear", None, True)),
        ("jurkat_rare_log", ("log", 2, False)),
        ("pbmc_3chemistries", ("log", np.e, False)),
    ],
)
def test_published_matrices_that_are_not_counts(name, reading, messages):
    record = choose_matrix(real(name)).record()
    assert (record["state"], record["log_base"], record["scale_cells"]) == reading
    assert not messages


@given(st.integers(0, 99))
def test_levels_are_the_lowest_distinct_values(seed):
    counts = np.random.default_rng(seed).poisson(2, (5, 300)).astype("f4")
    levels = Levels.of(sparse.csr_matrix(counts))
    for cell, heights, repeats, peak in zip(counts, *vars(levels).values(), strict=True):
        distinct, ties = np.unique(cell[cell > 0], return_counts=True)
        assert (heights.tolist(), repeats.tolist()) == (distinct[:5].tolist(), ties[:5].tolist())
        assert peak == distinct[-2]


@given(st.integers(0, 99), st.integers(10, 200))
def test_only_a_gap_parts_groups(seed, size):
    measure = np.random.default_rng(seed).normal(size=400)
    assert len(groups_between_gaps(measure, smallest=10)) == 1
    measure[:size] += 10
    assert groups_between_gaps(measure, smallest=10, depth=1)[1].tolist() == [*range(size)]
