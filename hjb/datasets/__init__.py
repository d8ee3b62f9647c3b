"""The example series."""
