"""Benchmarks, with peers run beside Keyhole in the same process."""
