"""The stored form of κ on moving grids. The stored names are the file format."""

from bsde._support.schema import RecordSchema, Schema
from hjb.solvers.hybrid.history import SegmentCheckpoint, StoredSegment
from hjb.solvers.moving_grid.family import GridFamily
from hjb.solvers.moving_grid.value_grids import ValueGrids

GRID_SCHEMAS: tuple[Schema, ...] = (
    RecordSchema(
        "Surfaces",
        ValueGrids,
        ("values", "mean", "variance", "cutoff", "margin"),
        renamed_fields={"charts": "coordinate_maps"},
    ),
    RecordSchema("GridFamily", GridFamily, renamed_fields={"surfaces": "grids"}),
    RecordSchema("Kept", StoredSegment, renamed_fields={"surfaces": "grids"}),
    RecordSchema(
        "Replay",
        SegmentCheckpoint,
        ("time", "values"),
        renamed_fields={"chart": "coordinate_map", "level": "cost_scale", "count": "time_count"},
    ),
)
