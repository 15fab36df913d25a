"""Published dataset formats, one module each. `table.py` knows them by their file names."""
