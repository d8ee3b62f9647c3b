"""Models and penalties estimated from data."""
