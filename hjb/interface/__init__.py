"""The entry points for computing κ, and the results that they return."""
