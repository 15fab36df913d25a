"""The default model, whose names are an input."""
