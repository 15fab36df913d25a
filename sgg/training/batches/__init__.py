"""From datasets to the example of each step."""
