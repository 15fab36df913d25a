"""What a network receives, and what it is to learn."""
