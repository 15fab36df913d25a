"""Names as vectors."""
