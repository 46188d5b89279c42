"""How much of each stage of a fit only one thread can do, and what more threads really give."""

import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import load, parse, run_parts, show, timed
from joblib import cpu_count
from scale import PLANTED

import scx
from scx import _threads

#: Each stage's function, by the name that its caller knows it by.
STAGES = {
    "scx.tl._sccfib.read_fit_data": "reading",
    "scx._sccfib.fit.embed_cells": "genes and components",
    "scx._embedding.cells.link_points": "neighbours",
    "scx._sccfib.fit.Leaves.find": "small groups",
    "scx._sccfib.fit.draft_taxonomy": "tree",
    "scx._sccfib.fit._draw_and_merge": "draw/merge",
    "scx._sccfib.fit._label_all": "placing other cells",
    "scx.tl._sccfib.write_clustering": "model and results",
}
MANY = 32


class Clock:
    """Runs a fit on one thread, and books its time to stages and to the tasks of the pool."""

    def __init__(self):
        self.stage, self.since, self.in_task = "the rest", time.thread_time(), False
        #: By stage: all its time, the part in tasks, and what those would take on many threads.
        self.seconds = defaultdict(lambda: np.zeros(3))

    def enter(self, stage):
        now = time.thread_time()
        self.seconds[self.stage][0] += now - self.since
        left, self.stage, self.since = self.stage, stage, now
        return left

    def staged(self, stage, function):
        def call(*args, **kwargs):
            outer = self.enter(stage)
            result = function(*args, **kwargs)
            self.enter(outer)
            return result

        return call

    def thread_map(self, function, items):
        items = list(items)
        if self.in_task or len(items) == 1:
            return iter(list(map(function, items)))
        self.in_task, results, loads = True, [], np.zeros(MANY)
        for item in items:
            started = time.thread_time()
            results.append(function(item))
            loads[loads.argmin()] += time.thread_time() - started
        self.in_task = False
        self.seconds[self.stage][1:] += loads.sum(), loads.max()
        return iter(results)


def by_stage(adata):
    clock, original = Clock(), _threads.thread_map
    with ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith("scx.") and vars(module).get("thread_map") is original:
                patches.enter_context(patch.object(module, "thread_map", clock.thread_map))
        for name, stage in STAGES.items():
            patches.enter_context(patch(name, clock.staged(stage, resolve_name(name))))
        scx.tl.sccfib(adata, n_jobs=1)
    clock.enter(None)
    table = pd.DataFrame(clock.seconds, ["s", "in tasks", "many"]).T.reindex(STAGES.values())
    table.loc["all"] = sum(clock.seconds.values())
    serial = table["s"] - table["in tasks"]
    bound = table["s"] / (serial + table["many"])
    return table[["s"]].assign(serial=serial / table["s"], **{f"most gain from {MANY}": bound})


def stages(args):
    for name, adata in {
        "kang_ctrl": load(args.data, "kang_ctrl"),
        "xenium_pancreas": load(args.data, "xenium_pancreas"),
        f"{args.cells:,} planted cells": scx.datasets.simulate(args.cells, n_types=30, **PLANTED),
    }.items():
        scx.tl.sccfib(adata)
        show(f"{name}, on one thread", by_stage(adata).dropna(), 2)
        one, every = (timed(scx.tl.sccfib, adata, n_jobs=n) for n in (1, None))
        print(f"\n{cpu_count()} threads are {one / every:.2f} times as fast as one")


if __name__ == "__main__":
    run_parts({"stages": stages}, ["stages"], parse(__doc__, cells=100_000))
