"""Saved results, in a versioned format with no pickle."""
