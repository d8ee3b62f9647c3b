"""Observed data: samples, paths and events, with their times and dates."""
