"""Trained runs and their folders."""
