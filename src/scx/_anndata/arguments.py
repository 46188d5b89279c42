"""Checks of arguments, with errors that name the argument, the cause and the remedy."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

Mask: TypeAlias = str | np.ndarray | pd.Series | None
Seed = int | np.random.Generator | None


def listed(names: Iterable[Any], limit: int = 20) -> str:
    shown = [repr(str(name)) for name in names]
    return ", ".join(shown[:limit] + ["..."] * (len(shown) > limit)) or "none"


def require(argument: str, key: Any, present: Collection[Any], place: str) -> None:
    if not isinstance(key, str) or key not in present:
        raise KeyError(f"{argument}={key!r} is not in {place}. Present: {listed(present)}.")


def one_of(argument: str, value: Any, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{argument}={value!r} is unknown. Choose from {listed(options)}.")


def whole_number(argument: str, value: Any, low: int, high: float = np.inf, why: str = "") -> None:
    """None passes: it leaves the choice to scx."""
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"of {low} or more" if high == np.inf else f"from {low} to {high:,}"
        raise ValueError(f"{argument}={value!r} must be a whole number {span}{why}.")


def number(argument: str, value: Any, interval: str) -> None:
    """``interval`` is written as in mathematics, such as ``"[0, 1)"``. None passes."""
    if value is None:
        return
    low, high = map(float, interval[1:-1].split(","))
    closed = [end for end, bracket in ((low, interval[0]), (high, interval[-1])) if bracket in "[]"]
    if not isinstance(value, Real) or not (low < float(value) < high or value in closed):
        raise ValueError(f"{argument}={value!r} must be a number in {interval}.")


def given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def resolve_seed(rng: Seed) -> int:
    """An integer, so that the stored result can say how to repeat it."""
    if rng is None or isinstance(rng, np.random.Generator):
        return int(np.random.default_rng(rng).integers(2**31))
    whole_number("rng", rng, 0, 2**63 - 1, ", or a numpy Generator")
    return int(rng)


def resolve_mask(argument: str, mask: Mask, table: pd.DataFrame) -> np.ndarray:
    if mask is None:
        return np.ones(len(table), bool)
    if isinstance(mask, str):
        require(argument, mask, table.columns, f"adata.{argument.removeprefix('mask_')}")
        mask = table[mask]
    if isinstance(mask, pd.Series):
        named = not isinstance(mask.index, pd.RangeIndex) and not mask.index.equals(table.index)
        aligned = mask.reindex(table.index) if named and mask.index.is_unique else mask
        mask = aligned.astype(object).infer_objects()
    array = np.asarray(mask)
    if array.dtype != bool or array.shape != (len(table),):
        raise ValueError(
            f"{argument} must be {len(table):,} booleans with none missing, or a column of them; "
            f"got {array.dtype} of shape {array.shape}."
        )
    if not array.any():
        raise ValueError(f"{argument} is False everywhere, so nothing is left to use.")
    return array


def check_target(adata: AnnData, key_added: str | None = None, *, copy: bool = False) -> None:
    """Refuse, before any work, what could not be written afterwards."""
    if adata.isbacked and adata.is_view:
        raise ValueError(
            "A view of a backed AnnData cannot take results. Pass the whole object with mask_obs, "
            "or load the view with .to_memory()."
        )
    if adata.isbacked and copy:
        raise ValueError(
            "copy=True cannot copy a backed AnnData. Leave it out: X is never changed."
        )
    if key_added is not None and (
        not isinstance(key_added, str) or not key_added or "/" in key_added
    ):
        raise ValueError(f"key_added={key_added!r} must be a name without '/', so it can be saved.")


def neighbor_count(n_neighbors: int | None, n_cells: int) -> None:
    # Beyond this, the graph alone would take many gigabytes.
    whole_number("n_neighbors", n_neighbors, 1, 200_000_000 // n_cells, f" for {n_cells:,} cells")
