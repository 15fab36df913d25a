"""Fake feature maps from scene graphs: the GAN of Knyazev et al. (2021)."""

import lazy_loader

# The names of __init__.pyi load on first use, so that `--help` never waits for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
