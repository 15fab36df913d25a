"""Training: batches, losses, the joint step and the loop."""
