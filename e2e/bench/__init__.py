"""Benchmarks. Each row is measured beside its yardstick in one run, and its lake is checked against the source."""
