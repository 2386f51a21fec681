"""Fitting a cell's tools, ports, bases, anatomy and cameras to samples."""
