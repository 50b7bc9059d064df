"""Sessions, metrics, results, and comparison with published rows."""
