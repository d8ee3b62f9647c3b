"""Cross an interval between samples in one step, where an observation has collapsed the sublevel set."""
