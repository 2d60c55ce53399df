"""Checks and times torch_convkit beside its peers. Start with `python -m benchmarks --help`."""
