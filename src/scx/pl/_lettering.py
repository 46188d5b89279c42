"""Text of a fixed size, for a figure that is laid out in inches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from ._canvas import TEXT

POINTS = 8.5


def lettering(points: float = POINTS) -> dict[str, Any]:
    return TEXT | {"fontsize": points}


def widest(texts: Iterable[str]) -> float:
    """In inches."""
    font, measure = FontProperties(size=POINTS), text_to_path.get_text_width_height_descent
    return max(measure(text, font, ismath=False)[0] for text in set(texts)) / 72
