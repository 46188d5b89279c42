"""Clustering, and what can be done with a clustering."""

from ._gene_information import gene_information
from ._igclaps import igclaps
from ._integrated_gradients import integrated_gradients
from ._predict import predict
from ._recut import recut
from ._sccfib import sccfib
from ._stability import stability
from ._train_reference import train_reference

__all__ = [
    "gene_information",
    "igclaps",
    "integrated_gradients",
    "predict",
    "recut",
    "sccfib",
    "stability",
    "train_reference",
]
