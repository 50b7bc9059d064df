"""Benchmarks, the protocol, image files and augmentation."""
