"""Scene graphs as tensors, and the arithmetic on them."""
