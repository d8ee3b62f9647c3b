"""Reproducible figure files."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from bsde._support.atomic_write import FilePath, write_atomically

# A creation date, or a random identifier of a clipping path, would make each file differ from the last.
_METADATA_BY_SUFFIX: dict[str, Any] = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}, ".png": {}}
_RC_PARAMETERS: Any = {
    "pdf.fonttype": 42,  # TrueType
    "svg.fonttype": "path",
    "svg.hashsalt": "hjb",
    "savefig.bbox": None,
}


def save_figure(ax: Any, path: FilePath, dpi: int = 300) -> None:
    """Write a figure as PDF, SVG or PNG.

    The file has the figure's own size and embeds its fonts. It is written atomically, and the same figure
    always gives the same bytes.

    Args:
        ax: A figure, any of its axes, or an array of its axes.
        path: The output file. Its suffix selects the format.
        dpi: The resolution of a PNG file, and of the rasterised parts of the other formats.

    Raises:
        ValueError: If the suffix is not `.pdf`, `.svg` or `.png`, or `ax` belongs to no figure.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in _METADATA_BY_SUFFIX:
        raise ValueError(f"path must end in .pdf, .svg or .png, not {Path(path).name!r}")
    figure = _find_root_figure(ax)
    # The layout engine starts from the current positions, so they are restored for the next save.
    layouts = [
        (panel, panel.get_position(original=True).frozen(), panel.get_in_layout()) for panel in figure.axes
    ]
    try:
        with rc_context(_RC_PARAMETERS), write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, format=suffix[1:], dpi=dpi, metadata=_METADATA_BY_SUFFIX[suffix])
    finally:
        for panel, position, is_in_layout in layouts:
            panel.set_position(position)
            panel.set_in_layout(is_in_layout)


def _find_root_figure(ax: Any) -> Figure:
    first = np.ravel(np.array(ax, object))[0]
    parent = getattr(first, "figure", None)  # possibly a subfigure, whose own `figure` is the root
    figure = getattr(parent, "figure", None)
    if not isinstance(figure, Figure):
        raise ValueError(f"ax must be a figure or its axes, not {type(first).__name__}")
    return figure
