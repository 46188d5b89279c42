"""Batches are corrected as far as shared populations give evidence, and no further."""

import tracemalloc

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, ari, fit, real, refused
from hypothesis import given
from hypothesis import strategies as st

import scx
from scx._batches.alignment import Alignment
from scx._batches.correction import Batches, correct_batches
from scx._batches.patches import Patches

both = pytest.mark.parametrize("method", METHODS)


def blobs(seed, n_types, n_cells=600):
    """Types as clouds in 30 dimensions, three times as far apart as they are wide."""
    rng = np.random.default_rng(seed)
    types = rng.integers(n_types, size=n_cells)
    points = rng.normal(size=(n_cells, 30)) + 2 * rng.normal(size=(n_types, 30))[types]
    return rng, points.astype("f4"), types


def type_f1(adata, key):
    counts = pd.crosstab(adata.obs["cell_type"], adata.obs[key])
    return (2 * counts / np.add.outer(counts.to_numpy().sum(1), counts.to_numpy().sum(0))).max(
        axis=1
    )


def verdicts(adata, key="sccfib"):
    return adata.uns[key]["batches"].set_index("batch")["verdict"].to_dict()


@given(st.integers(0, 99), st.integers(3, 6), st.integers(2, 4), st.sampled_from([0.5, 1, 5]))
def test_a_shift_is_undone_and_a_type_of_one_batch_is_kept(seed, n_types, n_batches, size):
    rng, points, types = blobs(seed, n_types + 1, 1200)
    codes = np.where(types == n_types, 0, rng.integers(n_batches, size=len(types)))
    shifted = points + size * rng.normal(size=(n_batches, 30)).astype("f4")[codes]
    corrected, (found,) = correct_batches(shifted, (Batches(codes),))
    assert set(found.values()) == {"corrected"}
    # A cell's own noise is 5.5 long, and the smallest shift 2.7.
    errors = corrected - points
    assert np.linalg.norm(errors - errors.mean(axis=0), axis=1).mean() < 1
    np.testing.assert_allclose(corrected.mean(axis=0), shifted.mean(axis=0), atol=1e-3)


@given(st.integers(0, 99), st.integers(2, 8), st.integers(2, 4))
def test_batches_that_share_no_type_are_not_moved(seed, n_types, n_batches):
    _, points, types = blobs(seed, n_types)
    corrected, (found,) = correct_batches(points, (Batches(types % n_batches),))
    assert corrected is points
    assert set(found.values()) == {"uncorrected"}


@given(st.integers(0, 99))
def test_a_new_sample_takes_the_correction_and_its_new_type_stays_apart(seed):
    rng, points, types = blobs(seed, 5, 1000)
    reference, query = points[:500][types[:500] > 0], points[500:]
    shift = 3 * rng.normal(size=30).astype("f4")
    alignment = Alignment.of(Patches.of(query + shift), Patches.of(reference))
    assert alignment.verdict == "corrected"
    assert np.linalg.norm(alignment.shifts_at(query + shift) - shift, axis=1).max() < 2


@pytest.mark.parametrize(("method", "others"), [("sccfib", 0), ("sccfib", 0.1), ("igclaps", 0.1)])
@pytest.mark.parametrize(
    ("name", "kind"),
    [("pbmc3k", "B"), ("baron_mouse", "delta"), ("cellbench_5cl_celseq2", "H2228")],
)
def test_a_sorted_sample_keeps_its_type(name, kind, others, method):
    adata, rng = real(name), np.random.default_rng(0)
    own = (adata.obs["cell_type"] == kind).to_numpy()
    strays = rng.random(adata.n_obs) < others * own.sum() / (~own).sum()
    adata.obs["sample"] = np.where(own | strays, "sorted", rng.choice(["a", "b"], adata.n_obs))
    plain = type_f1(fit(method, adata, copy=True), method)[kind]
    fit(method, adata, batch_key="sample")
    assert type_f1(adata, method)[kind] >= plain - 0.05


@pytest.fixture(scope="module")
def study():
    """Two batches of four types, and a third that holds a fifth type alone."""
    adata = scx.datasets.simulate(1500, 600, 5, n_markers=20, n_batches=3)
    adata = adata[(adata.obs["cell_type"] == "type 1") == (adata.obs["batch"] == "batch 2")].copy()
    adata.var["kept"] = np.arange(adata.n_vars) % 10 > 0
    scx.tl.sccfib(adata, batch_key="batch", mask_var="kept")
    return adata


def test_uncorrected_batches_are_named_and_stored(study, messages, tmp_path):
    adata = study.copy()
    scx.pp.ne_graph(adata, batch_key="batch")
    assert "1 of 3 batches of 'batch' were left uncorrected ('batch 2')" in messages[0]
    adata.write_h5ad(tmp_path / "cells.h5ad")
    adata = ad.read_h5ad(tmp_path / "cells.h5ad")
    expected = {"batch 0": "corrected", "batch 1": "corrected", "batch 2": "uncorrected"}
    assert verdicts(adata) == verdicts(adata, "ne") == expected
    assert adata.uns["sccfib"]["batches"]["n_cells"].sum() == adata.n_obs
    assert ari(adata.obs["sccfib"], adata.obs["cell_type"]) > 0.98


def test_batches_without_an_effect_change_nothing(cells, clustered, messages):
    cells.obs["half"] = np.arange(cells.n_obs) % 2
    scx.tl.sccfib(cells, batch_key="half")
    assert set(verdicts(cells).values()) == {"no shift"}
    np.testing.assert_array_equal(cells.obsm["X_sccfib"], clustered.obsm["X_sccfib"])
    assert not messages


def largest_batch_share(adata, key):
    cells = adata.obs[adata.obs["sccfib"] == "0"]
    return pd.crosstab(cells[key], cells["batch"]).max(axis=1).sum() / len(cells)


@both
@pytest.mark.parametrize("column", ["sccfib", "renamed"])
def test_restrict_to_inherits_batches_and_genes(study, method, column):
    adata = study.copy()
    adata.obs["renamed"] = adata.obs["sccfib"]
    fit(method, adata, 2, restrict_to=(column, ["0"]), key_added="sub")
    assert adata.uns["sub"]["params"]["batch_key"].tolist() == ["batch"]
    assert largest_batch_share(adata, "sub") < 0.75
    cell = adata.obs_names[adata.obs["sccfib"] == "0"][0]
    used = scx.get.explain(adata, cell, key="sub", n_genes=600)["part"]
    assert not used.isin(adata.var_names[~adata.var["kept"]]).any()

    everything = {"batch_key": [], "mask_var": np.ones(adata.n_vars, bool)}
    fit(method, adata, 2, restrict_to=(column, ["0"]), key_added="sub", **everything)
    assert largest_batch_share(adata, "sub") > 0.95
    used = scx.get.explain(adata, cell, key="sub", n_genes=600)["part"]
    assert used.isin(adata.var_names[~adata.var["kept"]]).any()


def test_the_stability_of_sub_clusters_is_measured_with_their_correction(study):
    adata = study.copy()
    scx.tl.sccfib(adata, 2, restrict_to=("sccfib", ["0"]))
    refit = scx._anndata.stored.StoredFit.find(adata, "sccfib_R").options()
    assert (refit.parent, refit.batch_columns) == (("sccfib", "sccfib"), ["batch"])
    del adata.obs["batch"]
    with refused(adata, r"inherits batch_key='batch'.*batch_key=\[\]"):
        scx.tl.sccfib(adata, restrict_to=("sccfib", ["0"]))


def test_sub_clusters_of_a_real_type_mix_the_conditions():
    adata = real("kang_ifnb_2800")
    scx.tl.sccfib(adata, batch_key="batch")
    monocytes = adata.obs["sccfib"][adata.obs["cell_type"] == "CD14 Mono"].mode()[0]
    scx.tl.sccfib(adata, 2, restrict_to=("sccfib", [monocytes]))
    cells = adata.obs[adata.obs["sccfib"] == monocytes]
    assert ari(cells["sccfib_R"], cells["batch"]) < 0.1


def test_memory_does_not_grow_with_the_batches():
    adata = scx.datasets.simulate(3000, 3000, 4, depth=500)
    adata.obs["well"], adata.obs["row"] = np.arange(3000) % 300, np.arange(3000) % 7
    peaks = []
    for batch_key in (None, ["well", "row"]):
        tracemalloc.start()
        scx.tl.sccfib(adata, batch_key=batch_key, n_jobs=2)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
