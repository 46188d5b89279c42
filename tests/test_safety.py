"""The user's data is never changed; awkward data works; bad input and stale state are named."""

import ctypes
import gc
import os
import signal
import threading
import time

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import METHODS, ari, contents, fit, logged, refused, scaled, top, with_matrix
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy import sparse

import scx
from scx._anndata.entry import public

both = pytest.mark.parametrize("method", METHODS)
CALLS = [
    scx.pp.ne_graph,
    scx.pp.iqr_outliers,
    lambda adata: scx.tl.sccfib(adata, neighbors_key="igclaps"),
    lambda adata: scx.tl.sccfib(adata, use_rep="X_igclaps", batch_key="half"),
    lambda adata: scx.tl.sccfib(adata, 3, flavor="paper", n_init=1),
    lambda adata: scx.tl.igclaps(adata, epochs=1, key_added="new"),
    lambda adata: scx.tl.igclaps(
        adata, 2, flavor="paper", epochs=1, cluster_head=False, key_added="new"
    ),
    scx.tl.integrated_gradients,
    scx.tl.gene_information,
    lambda adata: scx.tl.predict(adata, adata, key="igclaps", key_added="new"),
    lambda adata: scx.tl.stability(adata, n_rounds=1),
    lambda adata: scx.get.explain(adata, "cell1"),
    scx.get.markers,
]


@pytest.mark.parametrize("call", CALLS)
@given(log=st.booleans(), dense=st.booleans())
def test_data_and_global_state_are_never_changed(clustered, call, log, dense):
    adata = logged(clustered) if log else clustered.copy()
    adata.X = adata.X.toarray() if dense else adata.X
    adata.raw, adata.layers["counts"], adata.obs["half"] = (
        adata.copy(),
        adata.X.copy(),
        np.arange(adata.n_obs) % 2,
    )

    def state():
        matrices = (
            adata.X,
            adata.raw.X,
            adata.layers["counts"],
            adata.obsp["igclaps_connectivities"],
            adata.obsm["X_igclaps"],
        )
        arrays = [(m.data, m.indices) if sparse.issparse(m) else (m,) for m in matrices]
        numpy_state = np.random.get_state()  # noqa: NPY002
        random = (numpy_state[1].tobytes(), numpy_state[2], torch.get_rng_state().numpy().tobytes())
        return (
            [a.tobytes() for group in arrays for a in group],
            random,
            torch.get_num_threads(),
            adata.shape,
        )

    before = state()
    call(adata)
    assert state() == before


@both
def test_a_views_parent_is_not_changed(cells, method):
    before, view = contents(cells), cells[:200]
    with pytest.warns(ad.ImplicitModificationWarning):
        fit(method, view)
    assert view.obs[method].notna().all()
    assert f"X_{method}" in view.obsm
    assert contents(cells) == before


@both
def test_mask_obs_fits_the_chosen_cells(cells, method):
    cells.obs["good"] = good = np.arange(cells.n_obs) % 3 > 0
    alone = fit(method, cells[good].copy(), copy=True)
    fit(method, cells, mask_obs="good")
    assert cells.obs[method][good].equals(alone.obs[method])
    assert cells.obs[[method, f"{method}_confidence"]][~good].isna().all().all()
    assert (
        cells.obsp[f"{method}_distances"][good][:, good] != alone.obsp[f"{method}_distances"]
    ).nnz == 0
    pd.testing.assert_frame_equal(
        *(scx.get.explain(a, "cell1", key=method) for a in (cells, alone))
    )


@pytest.fixture
def interruptible():
    if os.name != "posix":
        pytest.skip("sends itself a signal")
    # Python drops an interrupt that lands in a collector's callback, and Hypothesis installs one.
    gc.disable()
    # A shell starts its background jobs with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)
    gc.enable()


def test_ctrl_c_in_a_kernel_that_returns_several_arrays_is_an_interrupt(interruptible):
    send = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(("raise", ctypes.CDLL(None)))
    kernel = njit(lambda number: (np.zeros(send(number) + 1), np.zeros(1), np.zeros(1)))

    @public
    def call(number):
        return kernel(int(number))

    call(0)
    with pytest.raises(KeyboardInterrupt):
        call(signal.SIGINT)


def test_any_other_system_error_is_left_as_it_is():
    @public
    def call(message):
        raise SystemError(message) from ValueError()

    with pytest.raises(SystemError, match="broken"):
        call("broken")


@pytest.mark.parametrize(
    "call",
    [
        lambda adata: scx.tl.sccfib(adata, 50, flavor="paper", n_init=5000, n_jobs=2),
        lambda adata: scx.tl.igclaps(adata, epochs=10**4),
    ],
)
def test_ctrl_c_stops_the_work_and_changes_nothing(fitted, call, interruptible):
    threads = threading.active_count()
    with refused(fitted, None, KeyboardInterrupt):
        threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
        call(fitted)
    for _ in range(100):
        time.sleep(0.1 * (threading.active_count() > threads))
    assert threading.active_count() <= threads


def changed(cells, change):
    counts = cells.X.toarray()
    change(counts)
    return with_matrix(cells, counts)


@both
def test_empty_cells_get_no_label_and_one_warning(cells, method):
    adata = changed(cells, lambda x: x[:3].fill(0))
    with pytest.warns(UserWarning, match="3 cells have no expression") as caught:
        fit(method, adata)
    assert [w.category for w in caught].count(UserWarning) == 1
    assert np.flatnonzero(adata.obs[method].isna()).tolist() == [0, 1, 2]
    assert len(scx.get.markers(adata, method, n_genes=1)) == 4


def test_mostly_empty_droplets_get_a_warning():
    cells, droplets = scx.datasets.simulate(100), scx.datasets.simulate(400, depth=4)
    with pytest.warns(UserWarning, match="empty droplets"):
        scx.tl.sccfib(ad.concat([cells, droplets], index_unique="-"))


def awkward(cells):
    with pytest.warns(UserWarning, match="not unique"):
        repeated = ad.AnnData(
            cells.X,
            cells.obs.set_axis(["é细胞"] * 2 + [*cells.obs_names[2:]]),
            pd.DataFrame(index=[f"é{i // 2}" for i in range(cells.n_vars)]),
        )
    two = np.flatnonzero(cells.obs["cell_type"].isin(["type 0", "type 1"]))
    blocks = sparse.block_diag(
        [
            cells.X[cells.obs["cell_type"].to_numpy() == kind]
            for kind in cells.obs["cell_type"].cat.categories
        ],
        "csr",
    )
    return {
        "zero and constant genes": changed(cells, lambda x: (x[:, :5].fill(0), x[:, 5:9].fill(7))),
        "duplicate cells": ad.concat([cells, cells[:100], cells[:100]], index_unique="-"),
        "repeated and non-ASCII names": repeated,
        "a huge value": changed(cells, lambda x: x[3:4, 3:4].fill(1e9)),
        "a huge log": with_matrix(cells, changed(logged(cells), lambda x: x[3:4, 3:4].fill(1e9)).X),
        "20 cells": cells[two[:20]].copy(),
        "a 50-gene panel": cells[:, np.flatnonzero(cells.var["marker_of"].notna())[:50]].copy(),
        "a disconnected graph": ad.AnnData(blocks, cells.obs.sort_values("cell_type")),
    }


@both
@pytest.mark.filterwarnings("ignore:.*names are not unique")
@pytest.mark.parametrize("case", range(8))
def test_awkward_data_works(cells, method, case):
    adata = list(awkward(cells).values())[case]
    fit(method, adata)
    assert ari(adata.obs[method], adata.obs["cell_type"]) > 0.9
    assert np.isfinite(scx.get.markers(adata, method)["bits"]).all()
    assert scx.get.explain(adata, adata.obs_names[10], key=method)["contribution"].sum() > 0


def test_identical_cells_are_one_cluster(cells):
    adata = ad.AnnData(cells.X[[0] * 50])
    scx.tl.sccfib(adata)
    assert adata.obs["sccfib"].nunique() == 1


def test_one_cell_clusters_and_unused_categories(cells):
    cells.obs["mine"] = pd.Categorical(
        ["alone/1", *cells.obs["cell_type"][1:]],
        ["unused", "alone/1", *cells.obs["cell_type"].cat.categories],
    )
    scx.tl.gene_information(cells, "mine")
    assert cells.uns["gene_information"]["names"].dtype.names[:2] == ("alone/1", "type 0")
    assert scx.get.clusters(cells, "mine").loc["alone/1", "n_cells"] == 1


@both
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 361}, "n_clusters=361.*number of cells"),
        ({"n_clusters": 0}, "n_clusters=0"),
        ({"n_clusters": 2.5}, "whole number"),
        ({"n_clusters": 3, "resolution": 1}, "only one"),
        ({"resolution": 0}, "resolution=0"),
        ({"flavor": "paper"}, "needs n_clusters"),
        ({"flavor": "best"}, "'scx', 'paper'"),
        ({"layer": "spliced"}, "layer='spliced'.*Present: none"),
        ({"use_raw": True}, "raw is not set"),
        ({"values": "tpm"}, "values='tpm'"),
        ({"values": "log"}, "too much for values='log'"),
        ({"use_rep": "X_pca"}, "use_rep='X_pca'"),
        ({"neighbors_key": "ne"}, "neighbors_key='ne'"),
        ({"batch_key": "donor"}, "batch_key='donor'.*Present: 'cell_type', 'batch'"),
        ({"batch_key": "gappy"}, "missing for 1 cells.*mask_obs"),
        ({"mask_obs": np.ones(3, bool)}, "mask_obs must be 360 booleans"),
        ({"mask_obs": np.arange(360) < 5}, "Only 5 cells"),
        ({"mask_var": "marker_of"}, "mask_var must be"),
        ({"mask_var": np.arange(600) < 2}, "Only 2 genes"),
        ({"restrict_to": ("cell_type", ["T"])}, "'T'.*Present: 'type 0'"),
        ({"key_added": "a/b"}, "key_added"),
        ({"rng": -1}, "rng=-1"),
        ({"n_jobs": 0}, "n_jobs=0"),
    ],
)
def test_bad_options(cells, method, options, message):
    cells.obs["gappy"] = [None] + ["a"] * (cells.n_obs - 1)
    with refused(cells, message):
        fit(method, cells, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: scx.tl.sccfib(a, alpha=1.2), r"alpha=1.2.*\[0, 1\]"),
        (lambda a: scx.tl.sccfib(a, beta=0), "beta=0"),
        (lambda a: scx.tl.igclaps(a, mask_rate=1), "mask_rate=1"),
        (
            lambda a: scx.tl.igclaps(a, device="cuda:99"),
            "device='cuda:99' is not available.*device='cpu'",
        ),
        (lambda a: scx.pp.ne_graph(a, n_neighbors=0), "n_neighbors=0"),
        (lambda a: scx.tl.recut(a, 300), "leaves of the tree"),
        (lambda a: scx.tl.integrated_gradients(a, key="sccfib"), "needs one of igclaps"),
        (lambda a: scx.tl.integrated_gradients(a, key="leiden"), "Present: 'sccfib', 'igclaps'"),
        (lambda a: scx.tl.integrated_gradients(a, reference="B"), "reference='B'.*Present: '0'"),
        (lambda a: scx.tl.integrated_gradients(a, genes=["CD4"]), "gene 'CD4'"),
        (lambda a: scx.tl.gene_information(a, "sccfib_confidence"), "holds measurements"),
        (lambda a: scx.get.explain(a, "nobody"), "cell 'nobody'"),
        (lambda a: scx.get.explain(a, "cell0", against="9"), "against='9'"),
        (lambda a: scx.pl.stability(a), "Run scx.tl.stability"),
    ],
)
def test_bad_calls(fitted, call, message):
    with refused(fitted, message):
        call(fitted)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "infinite"), (-1, "negative")]
)
def test_one_bad_value_anywhere_is_found(value, message):
    adata = scx.datasets.simulate(1500, 100, 2)
    adata.X.data[-1] = value
    with refused(adata, message):
        scx.tl.sccfib(adata)


def test_the_papers_limit_is_refused():
    adata = scx.datasets.simulate(15_001, 20, 1, n_markers=0)
    with pytest.raises(ValueError, match="at most 15,000 cells"):
        scx.pp.ne_graph(adata, flavor="paper")


def test_after_subsetting_and_sorting_cells(fitted):
    kept = np.random.default_rng(0).permutation(np.flatnonzero(fitted.obs["sccfib"] != "1"))
    part, cell = fitted[kept].copy(), fitted.obs_names[fitted.obs["sccfib"] == "2"][0]
    for method in METHODS:
        pd.testing.assert_frame_equal(
            *(scx.get.explain(a, cell, key=method, against="0") for a in (part, fitted)), atol=1e-4
        )
    scx.tl.recut(part, 3)
    assert ari(part.obs["sccfib_3"], part.obs["sccfib"]) == 1
    scx.tl.integrated_gradients(part)
    assert set(part.var["marker_of"][top(part, "integrated_gradients", "2", 5)]) == {"type 2"}
    assert scx.pl.tree(part, show=False)


@both
def test_after_the_genes_or_the_matrix_change(fitted, method):
    expected = scx.get.explain(fitted, "cell0", key=method)
    processed = scaled(fitted)
    processed.raw = logged(fitted)
    for adata in (fitted[:, ::-1].copy(), logged(fitted), processed[:, :50].copy()):
        pd.testing.assert_frame_equal(
            scx.get.explain(adata, "cell0", key=method), expected, atol=1e-3
        )
    fewer = fitted[:, 10:].copy()
    with refused(fewer, "lacks 10 genes.*run the clustering again"):
        scx.get.explain(fewer, "cell0", key=method)


def test_after_renaming_or_refitting(fitted):
    scx.tl.gene_information(fitted)
    scx.tl.recut(fitted, 2)
    fitted.obs["sccfib"] = (
        fitted.obs["sccfib"]
        .cat.rename_categories(list("dcba"))
        .cat.reorder_categories(list("abcd"))
    )
    cell = fitted.obs_names[fitted.obs["sccfib"] == "d"][0]
    assert set(scx.get.explain(fitted, cell)["cluster"]) == {"d"}
    with refused(fitted, "renamed since"):
        scx.metrics.ranking_overlap(fitted, "gene_information", {"a": ["gene0"]})
    scx.tl.sccfib(fitted, 2, mask_var=fitted.var["marker_of"].isna())
    with refused(fitted, "make it again"):
        scx.get.explain(fitted, cell, groupby="sccfib_2")
    del fitted.obs["sccfib_leaf"]
    with refused(fitted, "Run scx.tl.sccfib again"):
        scx.tl.recut(fitted, 2)
