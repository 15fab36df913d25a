"""The columns of objects and relations, and how they move with their rows."""
