"""Timings, each beside its baseline in one run. docs/performance.md holds the results."""
