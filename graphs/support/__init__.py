"""Plumbing that every command shares: the terminal, options, safe writing and the Hub."""
