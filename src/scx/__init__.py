"""Interpretable cell clustering for scanpy."""

from importlib.metadata import version as _version

from . import datasets, get, metrics, pl, pp, tl

__all__ = ["datasets", "get", "metrics", "pl", "pp", "tl"]
__version__ = _version("scanpy-scx")
