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


def pytest_collection_modifyitems(items):
    # The README's line must run on scanpy 1.11, and gives the newer spelling beside it.
    deprecated = "ignore:The argument neighbors_key is deprecated:FutureWarning"
    for item in items:
        if item.name == "README.md":
            item.add_marker(pytest.mark.filterwarnings(deprecated))


@pytest.fixture(autouse=True)
def _namespace_and_figures(doctest_namespace):
    doctest_namespace.update(sc=sc, scx=scx)
    yield
    plt.close("all")
