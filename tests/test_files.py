"""Converted files, other tools' graphs, features that are not genes, and lazy objects."""

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import METHODS, ari, contents, fit, logged, refused, scaled, top
from scipy import sparse

import scx
from scx._anndata.source import choose_matrix


@pytest.mark.parametrize(
    ("column", "gene", "other"),
    [
        ("feature_types", "Gene Expression", "Negative Control Probe"),
        ("feature_types", "Gene Expression", "Unassigned Codeword"),
        ("feature_types", "Gene Expression", "Genomic Control"),
        ("feature_types", "Gene Expression", "Protein Expression"),
        ("feature_types", "Gene Expression", "Custom"),
        ("feature_types", "Gene Expression", "Lipid tag"),
        ("feature_types-0", "GEX", "ADT"),
        ("feature_type", "protein_coding", "Antibody Capture"),
        ("feature_biotype", "gene", "spike-in"),
        ("Type", "Gene Expression", "Antibody Capture"),
    ],
)
@pytest.mark.parametrize("mask", [None, np.arange(600) % 2 == 0])
def test_whatever_is_marked_as_no_gene_is_left_out(cells, column, gene, other, mask):
    cells.raw = cells.copy()
    cells.var[column] = pd.Categorical([other] * 10 + [None] + [gene] * 589)
    for use_raw in (False, True):
        with pytest.warns(UserWarning, match=f"not genes \\({other}\\)"):
            source = choose_matrix(cells, mask_var=mask, use_raw=use_raw)
        assert source.var.index.equals(cells.var_names[10:])


def test_biotypes_are_genes(cells):
    biotypes = ["protein_coding", "lncRNA", "IG_V_gene", "TEC", "antisense", "artifact"]
    cells.var["feature_type"] = biotypes * 100
    assert choose_matrix(cells).expression.n_genes == 600


@pytest.mark.parametrize("column", ["_index", "features"])
def test_seuratdisk_names(cells, column):
    adata = scaled(cells)[:, :300].copy()
    numbered = pd.DataFrame({column: cells.var_names}, np.arange(600).astype(str))
    adata.raw = ad.AnnData(logged(cells).X, var=numbered)
    scx.tl.sccfib(adata, mask_var=np.ones(300, bool))
    scx.tl.gene_information(adata)
    assert cells.var["marker_of"][top(adata, "gene_information", "0", 3)].notna().all()
    assert scx.get.markers(adata)["gene"].isin(cells.var_names).all()
    scx.tl.predict(cells, adata)
    assert cells.obs["sccfib"].notna().mean() > 0.8
    assert adata.raw.var_names[0] == "0"


@pytest.mark.parametrize("distances", [True, False])
def test_the_graph_of_an_old_file(distances):
    adata = sc.datasets.pbmc68k_reduced()
    if not distances:
        del adata.obsp["distances"]
    scx.tl.sccfib(adata, neighbors_key="neighbors")
    assert ari(adata.obs["sccfib"], adata.obs["louvain"]) > 0.4
    assert adata.uns["sccfib"]["params"]["n_neighbors"] == 10
    assert scx.metrics.edge_purity(adata, "bulk_labels", neighbors_key="neighbors") > 0.5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("given", [{"neighbors_key": "ne"}, {"use_rep": "X_ne"}])
def test_cells_that_a_graph_left_out_get_no_label(cells, method, given):
    kept = np.arange(cells.n_obs) % 4 > 0
    scx.pp.ne_graph(cells, mask_obs=kept)
    with pytest.warns(UserWarning, match="90 of 360 cells.*unlabelled"):
        fit(method, cells, **given)
    assert (cells.obs[method].notna() == kept).all()
    assert ari(cells.obs[method][kept], cells.obs["cell_type"][kept]) == 1
    with refused(cells, "90 of 90 cells.*Build it again"):
        fit(method, cells, mask_obs=~kept, **given)


def test_stability_where_a_fold_takes_a_cells_only_neighbours(cells):
    scx.pp.ne_graph(cells, n_neighbors=2)
    scx.tl.sccfib(cells, 4, neighbors_key="ne")
    scx.tl.stability(cells, n_rounds=1)
    assert cells.obs["sccfib_stability"].between(0, 1).all()


def opened_lazily(adata, path, **options):
    (adata.write_zarr if path.suffix == ".zarr" else adata.write_h5ad)(path)
    return ad.experimental.read_lazy(path, **options)


WRITING = [
    lambda a: scx.pp.ne_graph(a, mask_obs="all", batch_key="half"),
    scx.pp.iqr_outliers,
    lambda a: scx.tl.sccfib(a, mask_var="all", mask_obs="all", use_raw=True),
    lambda a: scx.tl.sccfib(a, 2, restrict_to=("sccfib", ["0"]), use_rep="X_igclaps"),
    lambda a: scx.tl.igclaps(a, epochs=1, neighbors_key="sccfib", layer="counts"),
    lambda a: scx.tl.recut(a, 2),
    lambda a: scx.tl.stability(a, n_rounds=1),
    scx.tl.integrated_gradients,
    scx.tl.gene_information,
    lambda a: scx.tl.predict(a, a, key="igclaps", key_added="again"),
    lambda a: scx.tl.predict(a, a, groupby="cell_type", batch_key="half", key_added="again"),
    lambda a: scx.tl.train_reference(a, "cell_type"),
]
READING = [
    scx.get.clusters,
    lambda a: scx.get.markers(a, "igclaps", gene_symbols="symbol"),
    lambda a: scx.get.explain(a, "cell3"),
    lambda a: scx.get.explain(a, "cell3", key="igclaps"),
    lambda a: scx.metrics.agreement(a, "cell_type", METHODS),
    lambda a: scx.metrics.edge_purity(a, "cell_type", neighbors_key="sccfib"),
    lambda a: scx.metrics.ranking_overlap(a, "gene_information", {"a": ["gene1"]}).counts,
]
PLOTS = [
    scx.pl.tree,
    scx.pl.evidence,
    scx.pl.history,
    scx.pl.stability,
    lambda a: scx.pl.explain(a, "cell3"),
    lambda a: scx.pl.sankey(a, "cell_type", "sccfib"),
    lambda a: scx.pl.enhancement(a, "cell_type", neighbors_key="sccfib"),
    lambda a: scx.pl.overlap(a, "gene_information", {"a": ["gene1"]}),
]


@pytest.fixture(scope="module")
def saved(clustered, tmp_path_factory):
    adata = clustered.copy()
    adata.raw, adata.layers["counts"] = adata.copy(), adata.X
    adata.obs["all"], adata.obs["half"] = True, np.arange(adata.n_obs) % 2
    adata.var["all"], adata.var["symbol"] = True, adata.var_names.str.upper()
    scx.tl.gene_information(adata)
    scx.tl.stability(adata, n_rounds=1)
    path = tmp_path_factory.mktemp("lazy") / "cells.h5ad"
    adata.write_h5ad(path)
    with h5py.File(path) as file:
        yield ad.read_h5ad(path), file


@pytest.mark.parametrize("call", WRITING)
def test_a_lazy_object_takes_results(saved, call):
    adata, lazy = saved[0].copy(), ad.experimental.read_lazy(saved[1])
    call(adata)
    call(lazy)
    assert hasattr(lazy.X, "dask")
    for table in ("obs", "var"):
        # Under pandas 3, anndata's two readers give strings different types.
        both = (getattr(each, table).convert_dtypes() for each in (lazy, adata))
        pd.testing.assert_frame_equal(*both, check_like=True)
    assert [set(getattr(lazy, s)) for s in ("uns", "obsm", "obsp")] == [
        set(getattr(adata, s)) for s in ("uns", "obsm", "obsp")
    ]


def test_a_lazy_object_is_read_and_stays_lazy(saved):
    adata, lazy = saved[0], ad.experimental.read_lazy(saved[1])
    for call in READING:
        assert contents(call(lazy)) == contents(call(adata))
    for plot in PLOTS:
        assert plot(lazy) is not None
    with pytest.raises(KeyError, match="batch_key='donor'"):
        scx.tl.sccfib(lazy, batch_key="donor")
    assert scx.tl.recut(lazy, 2, copy=True).obs["sccfib_2"].nunique() == 2
    assert not isinstance(lazy.obs, pd.DataFrame)
    assert "sccfib_2" not in lazy.obs


@pytest.mark.parametrize("names", [True, False])
def test_a_lazy_zarr_store_from_fit_to_file(fitted, clustered, tmp_path, names):
    lazy = opened_lazily(fitted, tmp_path / "cells.zarr", load_annotation_index=names)
    assert contents(scx.get.explain(lazy, "cell3")) == contents(scx.get.explain(fitted, "cell3"))
    scx.tl.sccfib(lazy)
    lazy.write_h5ad(tmp_path / "again.h5ad")
    assert ad.read_h5ad(tmp_path / "again.h5ad").obs["sccfib"].equals(clustered.obs["sccfib"])


def test_a_lazy_reference_labels_and_explains_new_cells(cells, tmp_path):
    reference = cells.copy()
    scx.tl.train_reference(reference, "cell_type")
    found = []
    for each in (reference, opened_lazily(reference, tmp_path / "reference.zarr")):
        query = scx.tl.predict(cells, each, groupby="cell_type", key_added="guess", copy=True)
        found.append([query.obs, scx.get.explain(query, "cell3", reference=each)])
    assert [*map(contents, found[0])] == [*map(contents, found[1])]


def test_a_lazy_csc_matrix_is_refused(cells, tmp_path):
    cells.X = cells.X.tocsc()
    with pytest.raises(ValueError, match=r"by column.*save it as CSR"):
        scx.tl.sccfib(opened_lazily(cells, tmp_path / "cells.zarr"))


@pytest.mark.parametrize("layer", ["counts", "umi"])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_file_with_a_layer_and_no_x(clustered, cells, tmp_path, layer, lazy):
    path = tmp_path / "cells.h5ad"
    ad.AnnData(None, cells.obs, cells.var, layers={layer: cells.X}).write_h5ad(path)
    adata = ad.experimental.read_lazy(path) if lazy else ad.read_h5ad(path, backed="r")
    scx.tl.sccfib(adata)
    assert adata.obs["sccfib"].equals(clustered.obs["sccfib"])
    assert len(scx.get.clusters(adata)) == 4
    adata.file.close()


def test_errors_name_the_remedy(cells):
    several = type("MuData", (), {"obs": cells.obs, "uns": {}})()
    for call in (scx.tl.sccfib, scx.get.markers, scx.pl.tree, lambda m: scx.tl.predict(cells, m)):
        with pytest.raises(TypeError, match=r"MuData.*mdata\['rna'\]"):
            call(several)
    with refused(cells, "n_neighbors=None.*leave it out"):
        scx.pp.ne_graph(cells, n_neighbors=None)
    on_gpu = type("csr_matrix", (sparse.csr_matrix,), {"__module__": "cupyx.scipy.sparse._csr"})
    cells.X = on_gpu(cells.X)
    with pytest.raises(ValueError, match=r"CuPy.*anndata_to_CPU"):
        scx.tl.sccfib(cells)
