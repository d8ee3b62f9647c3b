"""The classical filters and exact simulation, on arrays. The classes in `hjb.models` call these routines."""
