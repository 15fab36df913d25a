"""EGTR."""
