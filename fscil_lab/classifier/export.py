"""A classifier as one ONNX file: preprocessing, encoder, head and class names."""

import json
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fscil_lab import storage
from fscil_lab.classifier.fit import Fit
from fscil_lab.encoders import Encoder
from fscil_lab.encoders.low_rank import merge_updates
from fscil_lab.errors import FscilError
from fscil_lab.features.extract import frozen_copy, mirror_mean
from fscil_lab.images.transform import TestTransform

OPSET = 18  # the first whose Resize filters as Pillow does


class Answering(nn.Module):
    """Pixels (1, 3, size, size) from 0 to 255 -> a probability for each of `classes`."""

    def __init__(self, encoder: Encoder, mirror: bool, fit: Fit, classes: list[str]) -> None:
        super().__init__()
        self.encoder, self.mirror = frozen_copy(encoder, torch.device("cpu")), mirror
        merge_updates(self.encoder.network)
        self.scores, self.scale = fit.scores, fit.scale
        position = {name: index for index, name in enumerate(fit.names)}
        self.order = torch.tensor([position[name] for name in classes])

    def forward(self, pixels: Tensor) -> Tensor:
        def encode(flipped: bool) -> Tensor:
            return self.encoder.embed(pixels.flip(-1) if flipped else pixels)

        scores = self.scores(mirror_mean(encode, self.mirror))[0, self.order]
        return (self.scale * scores).softmax(0)


def _preprocessing(transform: TestTransform, ir_version: int) -> str:
    """The test transform in ONNX's text form."""
    mode = "cubic" if transform.interpolation == "bicubic" else "linear"
    policy, size = "stretch" if transform.squash else "not_smaller", transform.size
    return f"""
        <ir_version: {ir_version}, opset_import: ["": {OPSET}]>
        preprocessing (uint8[height, width, 3] image) => (float[1, 3, {size}, {size}] prepared)
        <int64[1] _first = {{0}}, int64[2] _resize = {{{transform.resize}, {transform.resize}}},
         int64[2] _size = {{{size}, {size}}}, float _black = {{0}}, float _white = {{255}}>
        {{
            _planes = Transpose <perm = [2, 0, 1]> (image)
            _floats = Cast <to = 1> (_planes)
            _batch = Unsqueeze (_floats, _first)
            _resized = Resize <axes = [2, 3], antialias = 1, mode = "{mode}", cubic_coeff_a = -0.5,
                exclude_outside = 1, keep_aspect_ratio_policy = "{policy}"> (_batch, , , _resize)
            _cropped = CenterCropPad <axes = [2, 3]> (_resized, _size)
            _rounded = Round (_cropped)
            prepared = Clip (_rounded, _black, _white)
        }}"""


def export(encoder: Encoder, mirror: bool, fit: Fit, classes: list[str], path: Path) -> None:
    try:
        import onnx
        import onnxscript  # noqa: F401
    except ImportError:
        raise FscilError("To export, install fscil-lab with its `onnx` extra.") from None

    size, names = (
        encoder.transform.size,
        {"input_names": ["pixels"], "output_names": ["probabilities"]},
    )
    module, example = Answering(encoder, mirror, fit, classes).eval(), torch.zeros(1, 3, size, size)
    try:
        with warnings.catch_warnings(action="ignore"):  # of torch's own deprecations
            how: Any = {"opset_version": OPSET, "dynamo": True, "verbose": False, **names}
            program: Any = torch.onnx.export(module, (example,), **how)
    except torch.onnx.errors.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise FscilError(
            f"This network or head does something that ONNX cannot: {cause}"
        ) from error
    body = program.model_proto
    front = onnx.parser.parse_model(_preprocessing(encoder.transform, body.ir_version))
    whole = onnx.compose.merge_models(front, body, [("prepared", "pixels")])
    for node in whole.graph.node:  # the exporter notes each node's source file, with its path
        node.ClearField("metadata_props")
    onnx.helper.set_model_props(whole, {"classes": json.dumps(classes)})
    storage.write_bytes(path, whole.SerializeToString())
