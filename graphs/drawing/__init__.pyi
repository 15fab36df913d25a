from .figures import draw_graph as draw_graph
