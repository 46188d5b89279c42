"""A benchmark's exit status says whether it met its targets."""

import runpy

import pytest
from helpers import ROOT


@pytest.mark.parametrize("value", [0.4, float("nan")])
def test_a_miss_fails_the_run_once_every_part_has_run(value, capsys):
    common = runpy.run_path(str(ROOT / "benchmarks" / "common.py"))
    check, run_parts = common["check"], common["run_parts"]
    parts = {"hard": lambda v: check("hard", v, 0.5), "easy": lambda _: check("easy", 1, 0.5)}
    run_parts(parts, ["easy"], value)
    with pytest.raises(SystemExit, match=r"^Missed: hard$"):
        run_parts(parts, ["hard", "easy"], value)
    assert capsys.readouterr().out.count("met    easy") == 2
