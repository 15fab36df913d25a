"""Pictures of scene graphs: the photo with its boxes, beside the graph."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
