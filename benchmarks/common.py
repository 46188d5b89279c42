"""Data, the peer pipeline and reporting, shared by the benchmarks."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from matplotlib import pyplot as plt

import scx

ACCURACY_SET = [
    "yan", "deng", "darmanis", "pollen_300", "cellbench_5cl_celseq2", "baron_mouse",
    "young_top2000", "paul15", "pbmc4k_top2000", "mouse_bladder_top2000", "pbmc3k", "pbmc_facs",
    "kang_ctrl", "zhengmix8eq_500", "pbmc_citeseq_scdcc", "worm_neuron", "moncada_pdac",
    "vangalen_aml", "snareseq_cortex", "osmfish_cortex", "zeisel", "cao_l2_neurons",
    "merfish_hypothalamus",
]  # fmt: skip
BATCH_SET = [
    "kang_ifnb_2800", "cellbench_3cl", "cellbench_rnamix", "baron_mouse", "pbmc_3chemistries",
]  # fmt: skip
TRUTH = "cell_type"
_missed = []


def parse(description, parts=(), **options):
    """The data folder, the parts to run (all by default), and any further options."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="folder of labelled .h5ad files")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for name, default in options.items():
        many = isinstance(default, list)
        kind = type(default[0] if many else default)
        parser.add_argument(f"--{name}", default=default, type=kind, nargs="+" if many else None)
    quieten()
    return parser.parse_args()


def quieten():
    sc.settings.verbosity = 0
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")


def load(folder, name):
    return sc.read_h5ad(folder / f"{name}.h5ad")


def study_of(name):
    """Datasets of one study are left out together."""
    shared = {"worm_neuron": "cao", "zhengmix8eq_500": "pbmc_facs", "jurkat_rare_log": "pbmc_facs"}
    return shared.get(name, name if name.startswith("pbmc") else name.split("_")[0])


def n_types(adata):
    return adata.obs[TRUTH].nunique()


def timed(call, *args, **kwargs):
    started = time.perf_counter()
    call(*args, **kwargs)
    return time.perf_counter() - started


def is_logged(adata):
    return adata.X.max() < 25


def scanpy_components(adata, logged=False, copy=True):
    """The first half of scanpy's tutorial recipe. Without ``copy`` it overwrites the counts."""
    work = AnnData(adata.X.copy() if copy else adata.X, obs=adata.obs[[]], var=adata.var[[]])
    if not logged:
        sc.pp.normalize_total(work)
        sc.pp.log1p(work)
    sc.pp.highly_variable_genes(work, n_top_genes=min(2000, work.n_vars))
    sc.pp.pca(work, n_comps=min(50, min(work.shape) - 1))
    return work


def scanpy_neighbors(work, **options):
    """With whichever back end is the faster at this size."""
    backend = "sklearn" if work.n_obs <= 30_000 else "pynndescent"
    sc.pp.neighbors(work, transformer=backend, **options)


def leiden_labels(work, seed=0, resolution=1.0):
    sc.tl.leiden(work, resolution, flavor="igraph", n_iterations=2, random_state=seed)
    return work.obs["leiden"].to_numpy()


def leiden_with_count(work, count, seed=0):
    """Bisect the resolution for the nearest number of clusters."""

    def found_in(labels):
        # Cells cut off from a subgraph are no clusters.
        return (pd.Series(labels).value_counts() > 2).sum()

    low, high, tried = 0.005, 20.0, []
    for _ in range(14):
        resolution = np.sqrt(low * high)
        tried.append(leiden_labels(work, seed, resolution))
        found = found_in(tried[-1])
        if found == count:
            break
        low, high = (resolution, high) if found < count else (low, resolution)
    return min(tried, key=lambda labels: abs(found_in(labels) - count))


def leiden_pipeline(adata, seed=0, logged=False, copy=True):
    """From counts to ``obs["leiden"]``."""
    work = scanpy_components(adata, logged, copy)
    scanpy_neighbors(work)
    adata.obs["leiden"] = leiden_labels(work, seed)
    return work


def show(title, table, digits=3):
    """Print a Markdown table, ready for the docs."""
    table = pd.DataFrame(table)
    print(f"\n## {title}\n\n{table.to_markdown(floatfmt=f'.{digits}f')}", flush=True)


def check(name, value, low=-np.inf, high=np.inf):
    bound = f">= {low:.3g}" if high == np.inf else f"<= {high:.3g}"
    met = low <= value <= high
    print(f"{'met   ' if met else 'MISSED'} {name}: {value:.3f} ({bound})", flush=True)
    if not met:
        _missed.append(name)


def run_parts(parts, names, argument):
    """Run every named part, and then fail if any target was missed."""
    for name in names:
        parts[name](argument)
    if _missed:
        raise SystemExit(f"Missed: {'; '.join(_missed)}")


def score(adata, key):
    return scx.metrics.agreement(adata, TRUTH, key).iloc[0]


def rarest_f1(adata, key):
    counts = pd.crosstab(adata.obs[TRUTH], adata.obs[key])
    rarest = counts.loc[counts.sum(axis=1).idxmin()]
    return (2 * rarest / (rarest.sum() + counts.sum())).max()


def log_normalised(adata):
    work = AnnData(adata.X.copy(), obs=adata.obs.copy(), var=adata.var[[]], uns=dict(adata.uns))
    sc.pp.normalize_total(work, target_sum=1e4)
    sc.pp.log1p(work)
    return work


def rank_by_wilcoxon(work, column):
    """Store the ranking under the column's name, with "_genes" added."""
    sc.tl.rank_genes_groups(work, column, method="wilcoxon", key_added=f"{column}_genes")
    return f"{column}_genes"


def save_figure(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    plt.savefig(folder / f"{name}.png", dpi=80, bbox_inches="tight")
    plt.close("all")


def draw_tsne(adata, method):
    """The method's embedding, by true and by found labels."""
    sc.tl.tsne(adata, use_rep=f"X_{method}")
    sc.pl.tsne(adata, color=[TRUTH, method], wspace=0.5, show=False)
