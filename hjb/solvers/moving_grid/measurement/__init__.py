"""Measurement updates that add a cost to κ."""
