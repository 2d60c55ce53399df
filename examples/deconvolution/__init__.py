"""The parts of examples/deconvolve.py."""
