"""Tidy tables."""

from ._clusters import clusters
from ._explain import explain
from ._markers import markers
from ._splits import splits

__all__ = ["clusters", "explain", "markers", "splits"]
