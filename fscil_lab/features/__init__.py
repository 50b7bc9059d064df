"""Features of images: extraction, the cache, base-class statistics and recordings."""
