"""Data sets: benchmarks and their protocols, splits and lists, and folder layouts."""
