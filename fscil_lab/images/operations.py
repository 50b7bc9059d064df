"""torchvision's image operations under AutoAugment's names, each taking one magnitude."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as TF

BILINEAR = InterpolationMode.BILINEAR


def _affine(images: Tensor, **change: Any) -> Tensor:
    unchanged = {"angle": 0.0, "translate": [0, 0], "scale": 1.0, "shear": [0.0, 0.0]}
    return TF.affine(images, interpolation=BILINEAR, **unchanged | change)


def _shear(images: Tensor, x: float, y: float) -> Tensor:
    return _affine(images, shear=[math.degrees(math.atan(s)) for s in (x, y)], center=[0, 0])


OPERATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "ShearX": lambda x, m: _shear(x, m, 0),
    "ShearY": lambda x, m: _shear(x, 0, m),
    "TranslateX": lambda x, m: _affine(x, translate=[int(m * x.shape[-1]), 0]),
    "TranslateY": lambda x, m: _affine(x, translate=[0, int(m * x.shape[-2])]),
    "Rotate": lambda x, m: TF.rotate(x, m, interpolation=BILINEAR),
    "Brightness": lambda x, m: TF.adjust_brightness(x, 1 + m),
    "Color": lambda x, m: TF.adjust_saturation(x, 1 + m),
    "Contrast": lambda x, m: TF.adjust_contrast(x, 1 + m),
    "Sharpness": lambda x, m: TF.adjust_sharpness(x, 1 + m),
    "Posterize": lambda x, m: TF.posterize(x, int(m)),
    "Solarize": lambda x, m: TF.solarize(x, 255 * m),
    "AutoContrast": lambda x, m: TF.autocontrast(x),
    "Equalize": lambda x, m: TF.equalize(x),
    "Invert": lambda x, m: TF.invert(x),
    "Hue": lambda x, m: TF.adjust_hue(x, m),
    "Grey": lambda x, m: TF.rgb_to_grayscale(x, 3),
    "Blur": lambda x, m: TF.gaussian_blur(x, [5, 5], [m, m]),
}
