"""The one way from images to graphs."""
