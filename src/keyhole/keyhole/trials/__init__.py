"""Experiments on the guard: random hostile episodes, and comparisons with simpler methods."""
