from .figures import draw_graph as draw_graph
from .names import drawing_names as drawing_names
