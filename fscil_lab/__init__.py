"""A workbench for few-shot class-incremental learning.

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module

__version__ = "0.1.0"

_HOMES = {
    "FscilError": "errors",
    "Benchmark": "data.benchmark",
    "Protocol": "data.protocol",
    "available": "data.registry",
    "benchmark": "data.registry",
    "Encoder": "encoders",
    "recording": "features.recordings",
    "Head": "heads",
    "NCM": "heads",
    "Method": "methods",
    "Baseline": "methods",
    "MoTiC": "methods",
    "SSFE": "methods",
    "Result": "evaluation.result",
    "compare": "evaluation.compare",
    "lesson": "lessons",
    "Run": "runs.run",
    "train": "runs.train",
    "evaluate": "runs.evaluate",
    "encoder_of": "runs.evaluate",
    "features_of": "runs.evaluate",
}
_PACKAGES = ("analysis", "plots", "widgets")

__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, *_PACKAGES]
