"""The coordinate map of the moving grid, and how it follows the sublevel set."""
