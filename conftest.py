"""Set-up for the tests and for the examples in docstrings and the README."""

import matplotlib
import pytest
import scanpy as sc
from hypothesis import HealthCheck, settings
from matplotlib import pyplot as plt

import scx

matplotlib.use("agg")
sc.settings.autoshow = False
settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=12,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _namespace_and_figures(doctest_namespace):
    doctest_namespace.update(sc=sc, scx=scx)
    yield
    plt.close("all")
