"""Helpers that read the data back from a figure."""


def get_contour_vertices(ax, level):
    """Return the x and y coordinates of the contour line at `level` in a plot of κ."""
    _, contour_lines = ax.collections
    return contour_lines.get_paths()[list(contour_lines.levels).index(level)].vertices.T
