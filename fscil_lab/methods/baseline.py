"""The cosine baseline: cross-entropy on the base classes, then frozen class means.

It shares the papers' recipes, so that it differs from their methods by their ideas alone.
"""

from fscil_lab.methods.method import Method


class Baseline(Method):
    name = "baseline"
    title = "Baseline"
    capturable = True
