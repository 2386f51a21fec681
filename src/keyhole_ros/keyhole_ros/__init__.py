"""Thin nodes: convert, call the core, convert."""
