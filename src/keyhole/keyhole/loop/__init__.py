"""Assembles a cell, and owns time."""
