"""IGCLAPS on a GPU against the CPU. It needs no data: python benchmarks/gpu.py"""

import argparse

import pandas as pd
from common import check, quieten, run_parts, score, show, timed

import scx

#: The seconds aimed at on an H100, by the number of cells.
AIMS = {4271: 2, 1_000_000: 30}


def measure(adata, device):
    return {
        "fit s": timed(scx.tl.igclaps, adata, device=device),
        "integrated_gradients s": timed(scx.tl.integrated_gradients, adata, device=device),
        "ARI": score(adata, "igclaps")["ARI"],
    }


def devices(args):
    for device in (args.device, "cpu"):
        measure(scx.datasets.simulate(500), device)
    for n_cells in args.cells:
        adata = scx.datasets.simulate(n_cells, n_types=10)
        chosen, on_cpu = measure(adata, args.device), measure(adata, "cpu")
        show(f"{n_cells:,} cells", pd.DataFrame([chosen, on_cpu], [args.device, "cpu"]), 2)
        check(f"{n_cells:,} cells: ARI less the CPU's", chosen["ARI"] - on_cpu["ARI"], -0.02)
        if n_cells in AIMS:
            check(f"{n_cells:,} cells: seconds", chosen["fit s"], high=AIMS[n_cells])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--cells", default=list(AIMS), type=int, nargs="+")
    quieten()
    run_parts({"devices": devices}, ["devices"], parser.parse_args())
