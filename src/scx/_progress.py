"""Progress bars that follow scanpy's verbosity."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

import scanpy as sc
from tqdm import tqdm

_Item = TypeVar("_Item")
_QUIET_SECONDS = 2


def progress(items: Iterable[_Item] | None, task: str, total: int | None = None) -> tqdm[_Item]:
    """Without ``items``, the caller updates the bar."""
    silent = sc.settings.verbosity < sc.Verbosity.warning
    return tqdm(items, desc=task, total=total, delay=_QUIET_SECONDS, leave=False, disable=silent)
