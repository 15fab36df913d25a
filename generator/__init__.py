"""Fake feature maps from scene graphs: the GAN of Knyazev et al. (2021)."""
