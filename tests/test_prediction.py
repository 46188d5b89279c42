"""Labelling new cells from curated labels, and rejecting the cells of other types."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, contents, fit, real, refused, with_matrix
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats
from sklearn.metrics import f1_score

import scx
from scx._embedding.sampling import balanced_sample
from scx._sparse import as_csr, group_sums
from scx._transfer.discriminant import Training, fit_discriminant
from scx._transfer.recipe import TransferRecipe
from scx._transfer.surprise import Expectation

T_CELLS = ["Naive CD4 T", "Memory CD4 T", "CD8 T"]
SLOTS = ["new", "new_best", "new_confidence", "new_novelty"]


def among(adata, types, keep=True):
    return adata[adata.obs["cell_type"].isin(types) == keep].copy()


def without_matrix(adata):
    return ad.AnnData(obs=adata.obs, var=adata.var, uns=adata.uns)


def predicted(query, reference, **options):
    options = {"groupby": "cell_type", "key_added": "new"} | options
    return scx.tl.predict(query, reference, copy=True, **options)


def is_right(adata):
    return adata.obs["new_best"].astype(str) == adata.obs["cell_type"].astype(str)


def rejected_shares(adata, new_types):
    rejected, new = adata.obs["new"].isna(), adata.obs["cell_type"].isin(new_types)
    return rejected[~new].mean(), rejected[new].mean()


@pytest.fixture(scope="module")
def simulated_study():
    adata = scx.datasets.simulate(1100, 600, 4, n_markers=20)
    return among(adata[:700], ["type 3"], keep=False), adata[700:].copy()


@pytest.fixture
def study(simulated_study):
    """A reference that lacks type 3, and a query that has it."""
    return [adata.copy() for adata in simulated_study]


def test_curated_labels_need_no_clustering_and_may_be_missing(study):
    reference, query = study
    reference.obs["cell_type"] = reference.obs["cell_type"].where(
        np.arange(reference.n_obs) % 3 > 0
    )
    query.X = as_csr(sparse.diags(1.0 * (np.arange(query.n_obs) > 0)) @ query.X)
    before = contents(reference)
    with pytest.warns(UserWarning, match="1 cells have no expression"):
        result = predicted(query, reference)
    assert contents(reference) == before
    assert set(result.obs) - set(query.obs) == set(SLOTS)
    assert result.obs[SLOTS].iloc[0].isna().all()
    result = result[1:]
    assert result.obs[SLOTS[1:]].notna().all().all()
    assert is_right(result)[result.obs["cell_type"] != "type 3"].all()
    known, new = rejected_shares(result, ["type 3"])
    assert known < 0.1 < 0.95 < new
    above = result.obs["new_novelty"] > result.uns["new_prediction"]["threshold"]
    assert above.equals(result.obs["new"].isna())


def test_labels_that_cut_across_the_clusters(study):
    reference, query = study
    scx.tl.sccfib(reference, 2, mask_var=reference.var["marker_of"].isna() & (np.arange(600) < 100))
    result = predicted(among(query, ["type 3"], keep=False), reference)
    assert is_right(result).all()
    assert result.obsm["X_sccfib_mapped"].shape[1] == reference.obsm["X_sccfib"].shape[1]
    with refused(query, "train_reference.*before dropping X"):
        predicted(query, without_matrix(reference))


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_a_trained_reference_is_shared_without_its_matrix(study, kind, tmp_path):
    reference, query = study
    expected = predicted(query, reference)
    scx.tl.train_reference(reference, "cell_type")
    getattr(ad.AnnData(var=reference.var, uns=reference.uns), f"write_{kind}")(tmp_path / kind)
    found = predicted(query, getattr(ad, f"read_{kind}")(tmp_path / kind))
    pd.testing.assert_frame_equal(found.obs, expected.obs)
    again = predicted(reference, reference).obsm["X_cell_type_mapped"]
    np.testing.assert_allclose(again, reference.obsm["X_cell_type"], atol=1e-4)


def test_a_backed_reference_without_a_matrix_is_known_to_have_none(study, tmp_path):
    reference, query = study
    scx.tl.train_reference(reference, "cell_type")
    without_matrix(reference[:100]).write_h5ad(tmp_path / "some.h5ad")
    backed = ad.read_h5ad(tmp_path / "some.h5ad", backed="r")
    pd.testing.assert_frame_equal(predicted(query, backed).obs, predicted(query, reference).obs)
    backed.file.close()


def test_a_trained_reference_does_not_grow_with_its_cells():
    def size(n_cells):
        adata = scx.datasets.simulate(n_cells, 200, 3, n_markers=10)
        scx.tl.train_reference(adata, "cell_type")
        return len(repr(contents(adata.uns)))

    assert size(16_000) < 1.1 * size(2000)


def test_labels_changed_after_training_are_not_answered_with_the_old(study):
    reference, query = study
    scx.tl.train_reference(reference, "cell_type")
    reference.obs["cell_type"] = reference.obs["cell_type"].cat.rename_categories(list("abc"))
    assert set(predicted(query, reference).obs["new_best"]) == set("abc")
    with refused(query, "train_reference"):
        predicted(query, without_matrix(reference))


def test_the_rejection_rate_is_the_share_of_cells_like_the_references():
    adata = scx.datasets.simulate(3000, 500, 4, n_markers=20)
    reference, query = adata[:1500].copy(), adata[1500:].copy()
    for rate in (0, 0.1, 0.4):
        rejected = predicted(query, reference, rejection_rate=rate).obs["new"].isna()
        assert rejected.mean() == pytest.approx(rate, rel=0.35)


def test_confidence_is_a_probability():
    adata = scx.datasets.simulate(4000, 500, 5, n_markers=10, fold_change=2, depth=500)
    result = predicted(adata[1000:].copy(), adata[:1000].copy())
    table = pd.DataFrame({"stated": result.obs["new_confidence"], "right": is_right(result)})
    by_level = table.groupby(pd.qcut(table["stated"], 4), observed=True).mean()
    assert by_level["right"].iloc[0] < 0.7 < by_level["right"].iloc[-1]
    np.testing.assert_allclose(by_level["stated"], by_level["right"], atol=0.08)


@pytest.mark.parametrize("case", ["T cells", "restrict_to", "beta"])
def test_unrelated_cells_are_rejected_however_many_they_are(case):
    adata, options = real("baron_mouse" if case == "beta" else "pbmc3k"), {}
    reference, query = adata[::2].copy(), adata[1::2].copy()
    new_types = ["beta"] if case == "beta" else ["B", "CD14+ Mono", "FCGR3A+ Mono"]
    query = query if case == "beta" else among(query, T_CELLS + new_types)
    if case == "restrict_to":
        scx.tl.sccfib(reference, restrict_to=("cell_type", T_CELLS))
        options = {"key": "sccfib_R", "groupby": None}
    else:
        reference = among(reference, *((["beta"], False) if case == "beta" else (T_CELLS,)))
        scx.tl.train_reference(reference, "cell_type")
    reference = without_matrix(reference)
    known, new = rejected_shares(predicted(query, reference, **options), new_types)
    assert known <= 0.1 < 0.9 <= new
    alone = among(query, new_types)
    assert predicted(alone, reference, **options).obs["new"].isna().mean() >= 0.9
    singly = [predicted(alone[[cell]].copy(), reference, **options) for cell in range(10)]
    assert sum(cell.obs["new"].isna().item() for cell in singly) >= 9


def test_a_new_condition_is_not_a_new_type(messages):
    reference, query = real("kang_ctrl"), real("kang_ifnb_2800")
    query = query[query.obs["batch"] == "STIM"].copy()
    assert predicted(query, reference, batch_key="batch").obs["new"].notna().mean() >= 0.85
    reference = among(reference, ["B cells"], keep=False)
    result = predicted(query, reference, batch_key="batch")
    known, new = rejected_shares(result, ["B", "B Activated"])
    assert known <= 0.15 < 0.5 < new
    assert not messages
    predicted(query, reference)
    assert "pass batch_key" in messages[0]


def test_types_carry_over_between_real_conditions():
    adata = real("kang_ifnb_2800")
    reference, query = (adata[adata.obs["batch"] == name].copy() for name in ("CTRL", "STIM"))
    obs = predicted(among(query, ["Eryth"], keep=False), reference).obs
    truth, found = (obs[name].astype(str) for name in ("cell_type", "new_best"))
    assert f1_score(truth, found, labels=truth.unique(), average="macro") >= 0.84


@pytest.mark.parametrize("method", [None, *METHODS])
def test_batches_keep_their_labels_and_share_the_references_embedding(method):
    adata = scx.datasets.simulate(1500, 600, 4, n_markers=20, n_batches=3)
    first = adata.obs["batch"] == "batch 0"
    reference, query = among(adata[first], ["type 3"], keep=False), adata[~first].copy()
    if method is None:
        scx.tl.train_reference(reference, "cell_type")
    else:
        fit(method, reference)
    name, gaps, lost = f"X_{method or 'cell_type'}", [], []
    for batch_key in (None, "batch"):
        result = predicted(query, reference, key=method, batch_key=batch_key)
        ours, theirs = (
            np.stack([among(cells, [f"type {n}"]).obsm[slot].mean(axis=0) for n in range(3)])
            for cells, slot in ((result, f"{name}_mapped"), (reference, name))
        )
        gaps.append(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs - theirs.mean(axis=0)))
        known, new = rejected_shares(result, ["type 3"])
        lost.append(known)
        assert new > 0.9
    assert lost[1] < lost[0] / 3
    assert gaps[1] < min(0.1, gaps[0] / 2)


def test_the_fitted_cells_are_mapped_onto_themselves(fitted):
    for method in METHODS:
        result = predicted(fitted, fitted, key=method, groupby=None)
        assert result.obs["new_best"].equals(fitted.obs[method])
        own = fitted.obsm[f"X_{method}"]
        error = np.linalg.norm(result.obsm[f"X_{method}_mapped"] - own) / np.linalg.norm(own)
        assert error < (1e-4 if method == "sccfib" else 0.05)


def test_an_explanation_adds_up_to_the_log_odds(study, tmp_path):
    reference, query = (among(adata, ["type 0", "type 1"]) for adata in study)
    # Wrong labels keep the probabilities clear of 1.
    reference.obs.loc[reference.obs_names[::5], "cell_type"] = "type 0"
    predicted(query, reference, rejection_rate=0).write_h5ad(tmp_path / "query.h5ad")
    result = ad.read_h5ad(tmp_path / "query.h5ad")[::-1, ::-1][:20].copy()
    for cell, row in result.obs[:4].iterrows():
        table = scx.get.explain(result, cell, reference=reference)
        assert table["contribution"].sum() == pytest.approx(
            special.logit(row["new_confidence"]), rel=1e-3
        )
        assert set(table["cluster"]) == {row["new"]}
        assert result.var["marker_of"][table["part"][:10]].isin(["type 0", "type 1"]).mean() > 0.5
    reference.obs["cell_type"] = reference.obs["cell_type"].cat.rename_categories(list("ab"))
    with refused(result, "not as it was.*predict again"):
        scx.get.explain(result, cell, reference=reference)


def test_a_rejected_cell_shows_the_genes_that_nothing_accounts_for(study):
    reference, query = study
    cell = among(query, ["type 3"]).obs_names[0]
    with refused(query, "Run scx.tl.predict first"):
        scx.get.explain(query, cell, reference=reference)
    result = predicted(query, reference)
    table = scx.get.explain(result, cell, reference=reference, groupby="cell_type", n_genes=5)
    assert set(result.var["marker_of"][table["part"][:5]]) == {"type 3"}
    assert ((table["expression"] > table["expected"]) == (table["contribution"] > 0)).all()
    assert table["cluster"].isna().all()
    assert "rejected" in scx.pl.explain(result, cell, reference=reference, show=False).get_title()
    rival = "type 1" if table["against"][0] == "type 0" else "type 0"
    margin = scx.get.explain(result, cell, reference=reference, against=rival)
    assert margin["contribution"].sum() > 0


@given(seed=st.integers(0, 100), share=st.sampled_from([0.05, 0.3]))
def test_genes_padded_with_zeros_are_left_out_like_missing_ones(simulated_study, seed, share):
    reference, query = simulated_study
    kept = np.random.default_rng(seed).random(query.n_vars) > share
    padded, missing = (
        predicted(adata, reference)
        for adata in (with_matrix(query, query.X.multiply(kept).tocsr()), query[:, kept].copy())
    )
    # The zeros of the faintest genes could be chance, so a few of those stay in.
    shares = [adata.uns["new_prediction"]["share_of_model"] for adata in (padded, missing)]
    assert shares[0] == pytest.approx(shares[1], abs=0.01)
    assert (padded.obs["new"].cat.codes == missing.obs["new"].cat.codes).mean() > 0.95
    assert shares[0] == pytest.approx(1 - share, abs=0.12)
    known, new = rejected_shares(padded, ["type 3"])
    assert known < 0.12 < 0.9 < new


def test_a_panel_is_labelled_by_a_reference_at_hand_and_the_user_is_told(study, messages):
    reference, query = (among(adata, ["type 3"], keep=False) for adata in study)
    predicted(query[:, 200:].copy(), reference)
    assert "% of the model" in messages[0]
    panel = query[:, :150].copy()
    result = predicted(panel, reference)
    assert is_right(result).mean() > 0.95
    assert len(scx.get.explain(result, result.obs["new"].dropna().index[0], reference=reference))
    scx.tl.train_reference(reference, "cell_type")
    with refused(panel, r"lacks genes that carry \d+%.*mask_var"):
        predicted(panel, reference)


def test_names_match_whatever_their_case_or_version_or_the_column_is_named(study):
    reference, query = study
    reference.var["gene_ids"] = [f"ENSG{number:011}" for number in range(reference.n_vars)]
    expected = predicted(query, reference).obs
    query.var_names = query.var_names.str.upper()
    pd.testing.assert_frame_equal(predicted(query, reference).obs, expected)
    query.var_names = pd.Index(reference.var["gene_ids"] + ".7", name=None).rename(None)
    with refused(query, "Pass match_on='gene_ids'"):
        predicted(query, reference)
    pd.testing.assert_frame_equal(predicted(query, reference, match_on="gene_ids").obs, expected)


def test_backed_and_dask_queries_get_the_same_labels(study, tmp_path):
    reference, query = study
    expected = predicted(query, reference, batch_key="batch").obs
    query.write_h5ad(tmp_path / "query.h5ad")
    backed = ad.read_h5ad(tmp_path / "query.h5ad", backed="r")
    # This closes the file.
    backed[:5].to_memory()
    for adata in (backed, with_matrix(query, da.from_array(query.X.toarray(), (150, -1)))):
        scx.tl.predict(adata, reference, groupby="cell_type", key_added="new", batch_key="batch")
        pd.testing.assert_frame_equal(adata.obs, expected, atol=1e-4)
    backed.file.close()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groupby": None}, "no result of scx.tl.sccfib. Pass groupby"),
        ({"groupby": "kind"}, "groupby='kind' is not in reference.obs"),
        ({"groupby": "barcode"}, "labels for .* cells. Name a column"),
        ({"groupby": "few"}, "Fewer than 10 cells"),
        ({"key": "igclaps"}, "names no stored result"),
        ({"batch_key": "gappy"}, "missing for 1 cells"),
        ({"match_on": "symbol"}, "match_on='symbol'"),
        ({"rejection_rate": 1}, "rejection_rate=1"),
    ],
)
def test_bad_options(study, options, message):
    reference, query = study
    reference.obs["barcode"] = reference.obs_names
    reference.obs["few"] = ["T"] * 5 + [None] * (reference.n_obs - 5)
    query.obs["gappy"] = [None] + ["a"] * (query.n_obs - 1)
    with refused(query, message):
        scx.tl.predict(query, reference, **{"groupby": "cell_type", "key_added": "new"} | options)


@pytest.mark.parametrize("sizes", [[12], [11, 1], [5, 5], [40, 2, 1]])
def test_tiny_references_and_types_of_one_cell(simulated, sizes):
    rows = [
        np.flatnonzero(simulated.obs["cell_type"] == f"type {i}")[:n] for i, n in enumerate(sizes)
    ]
    query = among(simulated[200:], ["type 0"])
    result = predicted(query, simulated[np.concatenate(rows)].copy(), batch_key="batch")
    assert is_right(result).all()
    assert np.isfinite(result.obs[SLOTS[2:]]).all().all()


@given(st.integers(0, 1000))
def test_surprise_is_the_negative_binomial_deviance(seed):
    rng = np.random.default_rng(seed)
    levels, units = rng.lognormal(-2, 3, (3, 300)).astype("f4"), rng.uniform(0.3, 3, 20)
    groups = rng.integers(3, size=20)
    means = levels[groups] / units[:, None] + 0.005
    counts = rng.poisson(np.minimum(means * rng.lognormal(1, 2, means.shape), 1e4))

    def likelihood(mean):
        return stats.nbinom.logpmf(counts, 5, 5 / (5 + mean))

    nats, logged = likelihood(counts) - likelihood(means), np.log1p(counts * units[:, None])
    expectation = Expectation(levels, np.zeros_like(levels))
    found = expectation.surprising(as_csr(logged), units, groups).toarray()
    np.testing.assert_allclose(found, (np.clip(nats, 3, 8) - 3) * (counts > means), atol=2e-3)
    signed = expectation.signed_surprise(logged[0], units[0], groups[0]) * np.log(2)
    np.testing.assert_allclose(signed, (nats * np.sign(counts - means))[0], atol=1e-3, rtol=1e-4)


@given(st.integers(0, 1000))
def test_the_classifier_comes_near_the_best_that_knows_the_covariance(seed):
    rng = np.random.default_rng(seed)
    means, nuisance = rng.normal(0, 0.3, (3, 60)), rng.normal(0, 2, (4, 60))
    types = rng.integers(3, size=3000)
    cells = means[types] + rng.normal(size=(3000, 4)) @ nuisance + rng.normal(size=(3000, 60))
    known, sizes = as_csr(cells[:1500]), np.bincount(types[:1500])
    found = group_sums(known, types[:1500], 3) / sizes[:, None]
    training = Training(found, sizes, sizes, known, types[:1500], np.ones(1500))
    model, _, held_out = fit_discriminant(training, TransferRecipe())

    def accuracy(covariance):
        weights = np.linalg.solve(covariance, means.T)
        return np.mean((cells @ weights - (means.T * weights).sum(0) / 2).argmax(1) == types)

    ours = np.mean(model.logits(model.scores(as_csr(cells[1500:]))).argmax(1) == types[1500:])
    best, naive = accuracy(nuisance.T @ nuisance + np.eye(60)), accuracy(np.eye(60))
    assert ours > (best + naive) / 2
    assert np.mean(held_out == types[:1500]) == pytest.approx(ours, abs=0.05)


@given(st.lists(st.integers(1, 200), min_size=1, max_size=8), st.integers(24, 500))
def test_a_balanced_sample_keeps_small_groups_whole(sizes, limit):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    taken = np.bincount(groups[balanced_sample(groups, limit)])
    np.testing.assert_array_equal(taken, np.minimum(sizes, taken.max()))
    assert min(limit, len(groups)) - len(sizes) < taken.sum() <= limit


def test_a_query_too_small_to_pool_fits_no_axes(simulated_study, monkeypatch):
    reference, query = simulated_study
    few = among(query, ["type 3"], keep=False)[:20].copy()
    monkeypatch.delattr("scx._transfer.prediction.fit_projection")
    assert is_right(predicted(few, reference)).all()
