"""Other controllers on the benchmark scene, each with the nearest constraints that it offers."""
