"""VCTree."""
