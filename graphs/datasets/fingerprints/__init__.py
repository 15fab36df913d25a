"""Recognising images that were seen before, by their photos or their annotations. docs/files.md has the limits.

`collection` is the way in. `photos` and `annotations` make the two kinds of fingerprint, and `photo_search` and
`annotation_search` compare them. `reading` finds a graph's photo, `copies` lets a corrupted copy stand for its source,
and `storage` turns fingerprints into tensors and back.
"""

from graphs.datasets.fingerprints.collection import Fingerprints

__all__ = ["Fingerprints"]
