"""Whole datasets: opening, splitting, counting and converting them."""
