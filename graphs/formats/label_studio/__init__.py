"""Label Studio: its JSON export, and tasks with pre-annotations to import. Boxes are in per cent of the image."""

from graphs.formats.label_studio.tasks import awaits_import, has_keys, read
from graphs.formats.label_studio.writing import configuration_file, write

__all__ = ["awaits_import", "configuration_file", "has_keys", "read", "write"]
