"""Looking inside encoders: CAM, t-SNE, CKA and the prior. Numbers only: `plots` draws them."""

from fscil_lab.analysis.cam import Explainer, explainers, object_focus
from fscil_lab.analysis.cka import cka, layer_cka
from fscil_lab.analysis.geometry import (
    between_class_cosine,
    confusions,
    geometry_table,
    mistake_kinds,
    nearest_base_classes,
)
from fscil_lab.analysis.pretraining import imagenet_overlap
from fscil_lab.analysis.prior import PrototypeErrors, posterior, simulate
from fscil_lab.analysis.tsne import neighbourhoods
from fscil_lab.runs.sweep_result import recorded_sweeps
from fscil_lab.runs.sweeps import sweep

__all__ = [
    "Explainer",
    "PrototypeErrors",
    "between_class_cosine",
    "cka",
    "confusions",
    "explainers",
    "geometry_table",
    "imagenet_overlap",
    "layer_cka",
    "mistake_kinds",
    "nearest_base_classes",
    "neighbourhoods",
    "object_focus",
    "posterior",
    "recorded_sweeps",
    "simulate",
    "sweep",
]
