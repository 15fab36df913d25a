"""The one interface of all networks, and the two-stage network."""
