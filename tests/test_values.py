"""Any state, slot or container of the same counts gives the same answer."""

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from helpers import ari, contents, logged, real, refused, scaled, top, with_matrix
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import scx
from scx._anndata.source import choose_matrix


def read(adata, **options):
    return choose_matrix(adata, **options).expression.load().toarray()


def state_of(adata, **options):
    record = choose_matrix(adata, **options).record()
    return record["state"], record["scale_cells"]


@given(
    seed=st.integers(0, 100),
    depth=st.sampled_from([300, 3000, 300_000]),
    target=st.sampled_from([None, "median", 1, 100, 1e4, 1e6]),
    base=st.sampled_from([None, np.e, 2, 10]),
    noted=st.booleans(),
)
def test_every_state_of_the_counts_reads_the_same(seed, depth, target, base, noted):
    counts = scx.datasets.simulate(60, 500, 2, depth=depth, dispersion=2, rng=seed)
    changed = counts.copy()
    if target:
        sc.pp.normalize_total(changed, target_sum=None if target == "median" else target)
    if base:
        sc.pp.log1p(changed, base=base)
    changed.uns = {"log1p": {"base": None}} if noted else {}
    np.testing.assert_allclose(read(changed), read(counts), atol=2e-3)


@pytest.mark.parametrize("name", ["pbmc3k", "darmanis", "yan"])
def test_real_data_gives_the_same_labels_in_any_state(name):
    counts = real(name)
    states = [
        counts,
        logged(counts),
        logged(counts, 1e6, 2),
        with_matrix(counts, logged(counts, 1e4).X.expm1()),
    ]
    labels = [
        scx.tl.sccfib(with_matrix(counts, state.X), 6, copy=True).obs["sccfib"] for state in states
    ]
    assert min(ari(labels[0], other) for other in labels[1:]) >= 0.95


@pytest.mark.parametrize("decimals", [2, 4])
def test_logs_that_were_rounded_for_saving(cells, decimals):
    rounded = with_matrix(cells, logged(cells, 1e4).X.toarray().round(decimals))
    np.testing.assert_allclose(read(rounded), read(cells), atol=0.02)


@pytest.mark.parametrize("log", [False, True])
def test_a_normalised_subset_is_not_normalised_again(cells, log):
    subset = logged(cells, 1e4)[:, :200].X
    values = np.expm1(read(with_matrix(cells[:, :200], subset if log else subset.expm1())))
    ratios = values[values > 0] / subset.expm1().toarray()[values > 0]
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)


def test_fractional_values_are_unlogged(cells):
    rng = np.random.default_rng(0)
    soup = with_matrix(cells, np.maximum(cells.X.toarray() - 0.3 * rng.random(cells.shape), 0))
    fpkm = with_matrix(cells, cells.X.toarray() / rng.uniform(0.05, 0.5, cells.n_vars))
    for adata in (soup, fpkm):
        assert state_of(adata) == ("linear", True)
        assert ari(scx.tl.sccfib(adata, copy=True).obs["sccfib"], cells.obs["cell_type"]) == 1
    assert state_of(with_matrix(cells, np.log2(fpkm.X + 1)))[0] == "log"


@pytest.mark.parametrize("depth", [60, 150, 300])
def test_shallow_corrected_counts_are_not_taken_for_logs(depth):
    counts = scx.datasets.simulate(200, 2000, 2, depth=depth)
    soup = np.maximum(counts.X.toarray() - 0.3 * np.random.default_rng(0).random(counts.shape), 0)
    with pytest.raises(ValueError, match="could be logged or not"):
        read(with_matrix(counts, soup))


def test_a_doubtful_state_is_named_and_can_be_overruled(cells):
    small = with_matrix(
        cells, cells.X.toarray() * np.random.default_rng(0).uniform(0.01, 0.2, cells.shape)
    )
    with refused(small, "could be logged or not.*values="):
        scx.tl.sccfib(small)
    scx.tl.sccfib(small, values="linear")
    assert small.uns["sccfib"]["model"]["source"]["state"] == "linear"
    assert scx.get.explain(small, "cell0")["contribution"].sum() > 0
    assert len(scx.get.clusters(small)) == 4


def not_expression(cells):
    twice = logged(cells)
    twice.X = twice.X.log1p()
    return {
        "negative": scaled(cells),
        "gene by gene": scaled(cells, zero_center=False),
        "imputed": with_matrix(
            cells, logged(cells).X.toarray() + np.random.default_rng(0).random(cells.shape)
        ),
        "twice": twice,
    }


@pytest.mark.parametrize("fault", ["negative", "gene by gene", "imputed", "twice"])
def test_other_values_are_never_read_as_expression(cells, fault, messages):
    adata = not_expression(cells)[fault]
    with refused(adata, f"{fault}.*layer=.*use_raw="):
        scx.tl.sccfib(adata)
    adata.raw = logged(cells)
    np.testing.assert_allclose(read(adata), read(cells), atol=1e-4)
    adata.layers["counts"] = cells.X
    assert str(choose_matrix(adata).slot) == "layers['counts']"
    assert [message.rsplit(". ", 1)[1] for message in messages] == [
        "Reading .raw instead.",
        "Reading layers['counts'] instead.",
    ]


def test_the_cellxgene_layout_and_a_counts_layer_normalised_by_accident(cells, messages):
    adata = logged(cells)
    adata.raw = cells
    adata.layers["counts"] = adata.X
    assert str(choose_matrix(adata).slot) == "X"
    for options in ({}, {"use_raw": True}, {"layer": "counts"}):
        np.testing.assert_allclose(read(adata, **options), read(cells), atol=1e-4)
    assert not messages


def test_a_raw_with_more_genes_than_var(clustered, cells):
    adata = scaled(cells)
    adata.raw = logged(cells)
    adata = adata[:, :100].copy()
    adata.var["highly_variable"] = np.arange(100) < 50
    scx.tl.sccfib(adata)
    assert adata.obs["sccfib"].equals(clustered.obs["sccfib"])
    scx.tl.gene_information(adata)
    assert adata.uns["gene_information"]["params"]["use_raw"]
    assert len(top(adata, "gene_information", "0", None)) == cells.n_vars
    assert sc.pl.rank_genes_groups_dotplot(
        adata, key="gene_information", n_genes=3, dendrogram=False, show=False
    )
    scx.tl.sccfib(adata, 2, mask_var="highly_variable")
    genes = adata.uns["sccfib"]["model"]["genes"]
    assert set(genes["names"][genes["chosen"]]) <= set(adata.var_names[:50])
    assert genes["target_sum"] == clustered.uns["sccfib"]["model"]["genes"]["target_sum"]


def test_later_calls_reuse_the_matrix(cells):
    cells.layers["spliced"] = cells.X
    cells.X = cells.X[::-1]
    scx.tl.sccfib(cells, layer="spliced")
    scx.tl.gene_information(cells)
    assert cells.uns["gene_information"]["params"]["layer"] == "spliced"
    cells.obs["named"] = cells.obs["sccfib"].map("cluster {}".format)
    scx.tl.gene_information(cells, "named")
    assert cells.uns["gene_information"]["params"]["layer"] == "spliced"
    assert scx.get.explain(cells, "cell0")["own"].sum() > 0


@pytest.mark.parametrize("log", [False, True])
def test_antibodies_are_left_out_unless_asked_for_alone(cells, log):
    protein = ad.AnnData(
        sparse.csr_matrix(np.random.default_rng(0).poisson(200, (cells.n_obs, 5)), dtype="f4"),
        cells.obs[[]],
    )
    both = ad.concat([cells, protein], axis=1)
    both.var["feature_types"] = (
        ["Gene Expression"] * cells.n_vars + ["Antibody Capture"] * 4 + ["Peaks"]
    )
    both = logged(both) if log else both
    with pytest.warns(UserWarning, match="5 features.*Antibody Capture, Peaks") as caught:
        scx.tl.sccfib(both)
    assert len(caught) == 1
    scx.tl.gene_information(both)
    assert len(both.uns["gene_information"]["names"]) == cells.n_vars
    with pytest.warns(UserWarning, match="not genes"):
        np.testing.assert_allclose(read(both), read(cells), atol=1e-4)
    with pytest.warns(UserWarning, match="5 features.*relabel"):
        assert read(both, mask_var=np.ones(both.n_vars, bool)).shape == cells.shape
    alone = choose_matrix(both, mask_var=np.arange(both.n_vars) >= cells.n_vars)
    assert alone.candidates.sum() == 5


def untidy(matrix, seed):
    """Unsorted, with every entry split in two, and with stored zeros."""
    rng, entries = np.random.default_rng(seed), matrix.tocoo()
    rows = np.r_[entries.row, entries.row, rng.integers(matrix.shape[0], size=500)]
    columns = np.r_[entries.col, entries.col, rng.integers(matrix.shape[1], size=500)]
    values = np.r_[entries.data // 2, entries.data - entries.data // 2, np.zeros(500, matrix.dtype)]
    order = np.lexsort((rng.random(len(rows)), rows))
    return sparse.csr_matrix(
        (values[order], columns[order], np.r_[0, np.cumsum(np.bincount(rows))]), matrix.shape
    )


def wide_indices(matrix):
    matrix = sparse.csr_array(matrix)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


CONTAINERS = [
    sparse.csr_matrix,
    sparse.csr_array,
    sparse.csc_matrix,
    sparse.csc_array,
    wide_indices,
    lambda m: m.toarray(order="C"),
    lambda m: m.toarray(order="F"),
    lambda m: m.toarray().astype("f2"),
]


@pytest.mark.parametrize("container", CONTAINERS)
@given(dtype=st.sampled_from(["u2", "i4", "i8", "f4", "f8"]), mess=st.none() | st.integers(0, 9))
def test_containers_give_the_same_result_and_are_not_changed(clustered, container, dtype, mess):
    matrix = clustered.X.astype(dtype)
    adata = ad.AnnData(
        container(matrix if mess is None else untidy(matrix, mess)),
        clustered.obs[[]],
        clustered.var[[]],
    )
    before = adata.X.copy()
    scx.tl.sccfib(adata)
    assert adata.obs["sccfib"].equals(clustered.obs["sccfib"])
    np.testing.assert_array_equal(adata.obsm["X_sccfib"], clustered.obsm["X_sccfib"])
    assert contents(adata.X) == contents(before)
