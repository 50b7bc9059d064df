"""The cosine baseline."""

from fscil_lab.methods.method import Method


class Baseline(Method):
    """Cross-entropy on the base classes; then the encoder is frozen, and classes are their means.

    It has the two papers' recipes, so that it differs from their methods by their ideas alone.

    Example:
        >>> import fscil_lab as fl
        >>> fl.train("leaves", fl.Baseline(), "smoke", progress=False).result.setup.model
        'Baseline'
    """

    name = "baseline"
    title = "Baseline"
    capturable = True
