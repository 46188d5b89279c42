"""Preprocessing."""

from ._iqr_outliers import iqr_outliers
from ._ne_graph import ne_graph

__all__ = ["iqr_outliers", "ne_graph"]
