"""The `predict` command: its inputs, its journal of finished graphs, and the files that it writes."""
