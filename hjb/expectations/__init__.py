"""Robust expectations: suprema of `E φ − ρ(κ)` over a family of distributions, however κ was computed."""
