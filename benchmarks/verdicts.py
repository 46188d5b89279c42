"""Plant technical faults in real datasets, and see whether `get.clusters` names them."""

import time
import timeit
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import TRUTH, check, leiden_pipeline, load, parse, run_parts, save_figure, show
from scipy import sparse

import scx

#: The rules were chosen on the first group. The second comes from other studies.
DATASETS = {
    "chosen on": [
        "pbmc3k", "baron_mouse", "moncada_pdac", "snareseq_cortex", "paul15", "zeisel",
        "young_top2000", "mouse_bladder_top2000",
    ],
    "left out": ["pbmc_facs", "pbmc4k_top2000", "pbmc_citeseq_scdcc", "worm_neuron"],
}  # fmt: skip
TECHNICAL = ["doublets", "low quality", "one batch"]
COSTED = ["moncada_pdac", "pbmc3k", "snareseq_cortex", "vangalen_aml", "xenium_pancreas"]
SHALLOW_TYPES = {
    "pbmc3k": ["Platelet"],
    "kang_ifnb_2800": ["Mk", "Eryth"],
    "moncada_pdac": ["RBCs"],
    "vangalen_aml": ["lateEry"],
}
#: Their cells detect under 100 genes.
FEW_GENES = ["cao_l2_neurons", "merfish_hypothalamus", "osmfish_cortex"]
MOST_CELLS, PLANTED_SHARE, N_DONORS = 5000, 0.03, 6


def prepared(adata, rng):
    """With random donors, and with mitochondrial genes (3% of the counts) if it had none."""
    adata = adata[np.sort(rng.permutation(adata.n_obs)[:MOST_CELLS])]
    counts, genes = sparse.csr_matrix(adata.X).astype(np.int64), list(adata.var_names)
    if not any(gene.upper().startswith("MT-") for gene in genes):
        expected = 0.03 * totals(counts) * rng.lognormal(0, 0.3, adata.n_obs)
        added = rng.poisson(np.outer(expected, rng.dirichlet(np.full(13, 2))))
        counts, genes = (
            sparse.hstack([counts, added], "csr"),
            genes + [f"MT-{i}" for i in range(13)],
        )
    obs = adata.obs[[TRUTH]].astype(str).assign(planted=False)
    obs["donor"] = rng.integers(N_DONORS, size=len(obs)).astype(str)
    return ad.AnnData(counts, obs, pd.DataFrame(index=genes))


def totals(counts):
    return np.asarray(counts.sum(axis=1)).ravel()


def with_cells(adata, counts, rng):
    obs = pd.DataFrame(index=[f"planted{i}" for i in range(counts.shape[0])])
    obs[TRUTH], obs["planted"] = "planted", True
    obs["donor"] = rng.integers(N_DONORS, size=len(obs)).astype(str)
    return ad.concat([adata, ad.AnnData(sparse.csr_matrix(counts), obs, adata.var)])


def take(adata, rng, kind=None):
    """Cells to plant a fault in, and the data without them, so that no cell is there twice."""
    rows = np.flatnonzero(adata.obs[TRUTH] == kind) if kind else np.arange(adata.n_obs)
    rows = rng.permutation(rows)[: min(round(PLANTED_SHARE * adata.n_obs), len(rows) // 3)]
    return adata.X[rows], adata[~np.isin(np.arange(adata.n_obs), rows)]


def doublets(adata, rng):
    """Sums of cells of the two least alike of the four commonest types."""
    kinds = adata.obs[TRUTH].value_counts().index[:4]
    means = np.vstack([adata.X[(adata.obs[TRUTH] == k).to_numpy()].mean(axis=0).A1 for k in kinds])
    alike = np.corrcoef(np.log1p(1e4 * means / means.sum(axis=1, keepdims=True)))
    a, b = np.unravel_index(alike.argmin(), alike.shape)
    first, rest = take(adata, rng, kinds[a])
    second, rest = take(rest, rng, kinds[b])
    count = min(first.shape[0], second.shape[0])
    return with_cells(rest, first[:count] + second[:count], rng)


def damaged(adata, rng, kind=None):
    """Cells that keep 15 to 40% of their counts, of which 20 to 50% are then mitochondrial."""
    counts, rest = take(adata, rng, kind)
    n_cells, is_mito = counts.shape[0], adata.var_names.str.upper().str.startswith("MT-")
    counts = rng.binomial(counts.toarray(), rng.uniform(0.15, 0.4, (n_cells, 1)))
    share, profile = rng.uniform(0.2, 0.5, n_cells), adata.X[:, is_mito].sum(axis=0).A1
    expected = counts[:, ~is_mito].sum(axis=1) * share / (1 - share)
    counts[:, is_mito] = rng.poisson(np.outer(expected, profile / profile.sum()))
    return with_cells(rest, counts, rng)


def ambient(adata, rng):
    """Droplets with 10 to 30% of a typical cell's counts, drawn from the pool of all cells."""
    pool = adata.X.sum(axis=0).A1
    depths = np.median(totals(adata.X)) * rng.uniform(0.1, 0.3, round(PLANTED_SHARE * adata.n_obs))
    return with_cells(adata, rng.poisson(np.outer(depths, pool / pool.sum())), rng)


def donor_programme(adata, rng):
    """One donor's cells of the commonest type spend 5% more counts, on 40 random genes."""
    obs = adata.obs
    own = ((obs[TRUTH] == obs[TRUTH].mode()[0]) & (obs["donor"] == "0")).to_numpy()
    counts, genes = adata.X[own].toarray(), rng.choice(adata.n_vars, 40, replace=False)
    counts[:, genes] += rng.poisson(np.outer(0.05 * counts.sum(axis=1), np.full(40, 1 / 40)))
    adata = with_cells(adata[~own], counts, rng)
    adata.obs.loc[adata.obs["planted"], "donor"] = "0"
    return adata


FAULTS = {
    "doublets": (doublets, "doublets"),
    "damaged, of any type": (damaged, "low quality"),
    "damaged, of one type": (lambda a, rng: damaged(a, rng, a.obs[TRUTH].mode()[0]), "low quality"),
    "ambient": (ambient, "low quality"),
    "a donor's programme": (donor_programme, "one batch"),
}


def verdicts_by_cell(adata, column):
    table = scx.get.clusters(adata, column, batch_key="donor")
    return adata.obs[column].astype(str).map(table["verdict"].astype(str))


def trial(clean, fault, seed):
    """Shares of cells. The clustering knows nothing of what was planted."""
    (plant, verdict), rng = FAULTS[fault], np.random.default_rng(seed)
    adata = plant(prepared(clean, rng), rng)
    scx.tl.sccfib(adata)
    planted, fine = adata.obs["planted"], adata.obs["sccfib_fine"].astype(str)
    found = verdicts_by_cell(adata, "sccfib_fine")
    adata.obs["given"] = fine.mask(planted, "planted")
    return {
        "right": (found[planted] == verdict).mean(),
        "false": found[~planted].isin(TECHNICAL).mean(),
        "clustered apart": (planted.groupby(fine).transform("mean")[planted] > 0.5).mean(),
        "right if given a cluster": (verdicts_by_cell(adata, "given")[planted] == verdict).mean(),
    }


def planted_faults(arguments):
    rows = []
    for group, names in DATASETS.items():
        for name in names:
            clean = load(arguments.data, name)
            rows += [
                {"datasets": group, "dataset": name, "fault": fault, **trial(clean, fault, seed)}
                for fault in FAULTS
                for seed in arguments.seeds
            ]
    means = pd.DataFrame(rows).groupby(["fault", "datasets", "dataset"], sort=False).mean()
    for measure in ("right", "false"):
        show(f"By dataset: {measure}", means[measure].droplevel("datasets").unstack("fault"))
    table = means.groupby(["fault", "datasets"]).mean()
    show("Planted faults at the fine level", table.reset_index().set_index("fault"))
    for (fault, group), row in table.iterrows():
        check(f"{fault} ({group}): planted cells with the right verdict", row["right"], 0.7)
        check(f"{fault} ({group}): other cells with a false one", row["false"], high=0.05)


def shallow_types(arguments):
    """Platelets and red cells detect few genes, and are types all the same."""
    for name, kinds in SHALLOW_TYPES.items():
        adata = load(arguments.data, name)
        scx.tl.sccfib(adata)
        for column in ("sccfib_fine", TRUTH):
            verdicts = scx.get.clusters(adata, column)["verdict"]
            is_low = verdicts[adata.obs[column][adata.obs[TRUTH].isin(kinds)]] == "low quality"
            check(f"{name}, by {column}: {kinds} called low quality", is_low.mean(), high=0.05)


def other_labels(arguments):
    """Labels with no tree behind them: published types, and one simulated population cut up."""
    rows = {}
    for name in [name for names in (*DATASETS.values(), FEW_GENES) for name in names]:
        table = scx.get.clusters(load(arguments.data, name), TRUTH)
        rows[name] = table["verdict"].value_counts(sort=False)
    for seed in arguments.seeds:
        adata = scx.datasets.simulate(2000, n_types=1, rng=seed)
        leiden_pipeline(adata)
        verdicts = scx.get.clusters(adata, "leiden")["verdict"]
        rows[f"Leiden on one population, seed {seed}"] = verdicts.value_counts(sort=False)
    show("Groups with each verdict", pd.DataFrame(rows).T, 0)


def cost(arguments):
    """Processor time on one thread, the least of five runs, over that of a fit."""
    rows = {}
    for name in COSTED:
        adata, times = load(arguments.data, name), {}
        for call in (scx.tl.sccfib, scx.get.clusters, scx.get.splits):
            once = partial(call, adata, n_jobs=1)
            times[call.__name__] = min(timeit.repeat(once, timer=time.process_time, number=1))
        rows[name] = pd.Series(times).drop("sccfib") / times["sccfib"]
    show("Cost, in fits", table := pd.DataFrame(rows).T, 2)
    for name, total in table.sum(axis=1).items():
        check(f"{name}: get.clusters and get.splits, in fits", total, high=0.5)


def figure(arguments):
    scx.tl.sccfib(adata := load(arguments.data, "pbmc3k"))
    scx.pl.tree(adata, show=False)
    save_figure(arguments.figures, "tree")


PARTS = {
    "planted": planted_faults,
    "shallow": shallow_types,
    "labels": other_labels,
    "cost": cost,
    "figure": figure,
}

if __name__ == "__main__":
    given = parse(__doc__, list(PARTS), seeds=[0, 1, 2], figures=Path("figures"))
    run_parts(PARTS, given.only, given)
