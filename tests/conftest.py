import logging

import pytest
import scanpy as sc

import scx


@pytest.fixture(scope="session")
def simulated():
    return scx.datasets.simulate(360, 600, 4, n_markers=20, depth=900)


@pytest.fixture
def cells(simulated):
    return simulated.copy()


@pytest.fixture(scope="session")
def clustered(simulated):
    adata = simulated.copy()
    scx.tl.sccfib(adata)
    scx.tl.igclaps(adata, monitor="cell_type", epochs=60)
    return adata


@pytest.fixture
def fitted(clustered):
    return clustered.copy()


@pytest.fixture
def messages():
    """What scanpy's logger shows at its default verbosity."""
    shown, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: shown.append(record.getMessage())
    sc.settings._root_logger.addHandler(handler)
    yield shown
    sc.settings._root_logger.removeHandler(handler)
