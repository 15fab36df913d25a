"""Labelling claims for the judge, and measuring it."""
