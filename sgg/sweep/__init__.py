"""Comparing perturbations and values of α without training."""
