"""Experiment files, their runs and their reports."""
