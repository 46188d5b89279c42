"""Checks of the arguments that set the number of clusters."""

from __future__ import annotations

from typing import Any

from .._taxonomy.draft import MAX_CLUSTERS
from . import arguments


def check_count_or_resolution(
    n_clusters: Any, resolution: float | None, flavor: str, *, needs_count: bool
) -> None:
    if n_clusters is not None and resolution is not None:
        raise ValueError(
            "n_clusters and resolution both set the number of clusters. Pass only one."
        )
    if n_clusters is None and needs_count:
        raise ValueError(f"flavor={flavor!r} needs n_clusters. The default flavor chooses it.")
    arguments.number("resolution", resolution, "(0, inf)")


def check_count(n_clusters: int | None, n_cells: int) -> None:
    why = " (the number of cells)" if n_cells < MAX_CLUSTERS else ""
    arguments.whole_number("n_clusters", n_clusters, 1, min(n_cells, MAX_CLUSTERS), why)
