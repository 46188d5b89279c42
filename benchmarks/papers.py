"""The published methods on the datasets that they were published on."""

import numpy as np
from common import TRUTH, check, load, n_types, parse, timed
from joblib import Parallel, delayed

import scx


def paper_ari(folder, name, method, seed):
    adata = load(folder, name)
    seconds = timed(getattr(scx.tl, method), adata, n_types(adata), flavor="paper", rng=seed)
    scores = scx.metrics.agreement(adata, TRUTH, method).iloc[0]
    print(
        f"{method} {name} seed {seed}: ARI {scores.ARI:.3f}, FMI {scores.FMI:.3f}, {seconds:.0f} s",
        flush=True,
    )
    return scores.ARI


if __name__ == "__main__":
    args = parse(__doc__, ("sccfib", "igclaps"), workers=1)
    if "sccfib" in args.only:
        for name, target in (("pbmc4k_top2000", 0.74), ("baron_mouse", 0.70)):
            scores = [paper_ari(args.data, name, "sccfib", seed) for seed in range(5)]
            check(f"sccfib on {name}, median ARI of 5 seeds", np.median(scores), target)
    if "igclaps" in args.only:
        runs = (
            delayed(paper_ari)(args.data, "pbmc4k_top2000", "igclaps", seed) for seed in range(3)
        )
        check(
            "igclaps on pbmc4k_top2000, mean ARI of 3 seeds",
            np.mean(Parallel(args.workers)(runs)),
            0.73,
        )
