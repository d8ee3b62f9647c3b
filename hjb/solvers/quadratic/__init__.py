"""The quadratic approximation of κ, whose sublevel sets are ellipses about the reference filter."""
