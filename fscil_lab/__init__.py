"""A workbench for few-shot class-incremental learning.

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module

__version__ = "0.1.0"

_NAMES = {
    "errors": ["FscilError"],
    "data.benchmark": ["Benchmark"],
    "data.protocol": ["Protocol"],
    "data.registry": ["available", "benchmark"],
    "encoders": ["Encoder"],
    "features.recordings": ["recording"],
    "heads": ["Head", "NCM", "Bayes", "TEEN", "FeCAM", "RanPAC"],
    "methods": ["Method", "Baseline", "MoTiC", "SSFE", "FineTune", "Joint"],
    "methods.cec": ["CEC"],
    "methods.closer": ["CLOSER"],
    "methods.fact": ["FACT"],
    "methods.pass_": ["PASS"],
    "methods.savc": ["SAVC"],
    "methods.sppr": ["SPPR"],
    "evaluation.compare": ["compare"],
    "evaluation.result": ["Result"],
    "runs.run": ["Run"],
    "runs.train": ["train"],
    "runs.evaluate": ["evaluate", "encoder_of", "features_of"],
    "classifier": ["Classifier"],
    "analysis.sweeps": ["sweep"],
    "lessons": ["lesson", "check", "output", "demo_photos"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
_PACKAGES = ("analysis", "papers", "plots", "widgets")

__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, *_PACKAGES]
