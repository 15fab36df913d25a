"""Recall of predicted graphs."""
