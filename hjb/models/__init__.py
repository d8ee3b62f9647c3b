"""Reference models of the signal, and the penalties on other models."""
