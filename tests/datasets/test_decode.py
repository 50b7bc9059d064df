import io
import struct
import zlib

import numpy as np
import png
import pytest
from helpers import picture
from PIL import Image

from fscil_lab.images.decode import UnreadableImage, decode
from fscil_lab.images.walk import image_files

CLEAN = picture(1, 1, (64, 48))


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    buffer.seek(0)
    return buffer


def apart(image, other):
    return np.abs(np.asarray(image, int) - np.asarray(other, int))


@pytest.mark.parametrize(
    ("kind", "mode", "options", "tolerance"),
    [
        ("PNG", "RGBA", {}, 0),
        ("TIFF", "RGB", {}, 0),
        ("TIFF", "CMYK", {}, 0),
        ("WEBP", "RGB", {"lossless": True}, 0),
        ("BMP", "RGB", {}, 0),
        ("JPEG", "CMYK", {"quality": 98}, 1),
        ("HEIF", "RGB", {"quality": 95}, 2),
        ("MPO", "RGB", {"quality": 98, "save_all": True, "append_images": [CLEAN]}, 2),
    ],
)
def test_formats_and_modes(kind, mode, options, tolerance):
    assert apart(decode(saved(CLEAN.convert(mode), kind, **options)), CLEAN).mean() <= tolerance


def test_palette_grey_and_sixteen_bits():
    palette, grey = CLEAN.quantize(), CLEAN.convert("L")
    assert not apart(decode(saved(palette, "PNG")), palette.convert("RGB")).any()
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    for file in (saved(grey, "PNG"), saved(deep, "PNG"), saved(deep, "TIFF")):
        assert not apart(decode(file), grey.convert("RGB")).any()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize(("orientation", "stored_turn"), [(6, 90), (3, 180), (8, 270), (0, 0)])
def test_rotated_photo_comes_upright(kind, orientation, stored_turn):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"exif": exif.tobytes()} | ({} if kind in ("TIFF", "PNG") else {"quality": 98})
    file = saved(CLEAN.rotate(stored_turn, expand=True), kind, **options)
    assert apart(decode(file), CLEAN).mean() < 2


def test_colour_under_transparency_does_not_matter():
    hidden = [Image.new("RGBA", (8, 8), (red, 0, 0, 0)) for red in (0, 200)]
    assert not apart(*(decode(saved(image, "PNG")) for image in hidden)).any()


@pytest.mark.parametrize("side", [13_200, 60_000])
def test_huge_image_is_refused_from_its_header(side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    with pytest.raises(UnreadableImage, match="170 megapixels"):
        decode(io.BytesIO(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"")))


def test_pngsuite_matches_an_independent_decoder(shared):
    files = sorted((shared / "data/pngsuite").glob("*.png"))
    assert len(files) > 150
    for file in files:
        ours = decode(file)
        reader = png.Reader(bytes=file.read_bytes())
        reader.preamble()
        reader.sbit = None  # compare the stored values, not those cut to their significant bits
        if reader.bitdepth == 16:
            width, height, rows, _ = reader.asRGBA()
            rgba = np.array(list(rows), float).reshape(height, width, 4) / 65535
            on_white = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
            assert apart(ours, np.rint(on_white)).max() <= 1, file.name


def test_every_clothing_photo_loads(shared):
    root = shared / "data/clothing"
    files = image_files(root)
    assert len(files) == sum(path.is_file() for path in root.glob("*/*"))
    assert {decode(root / file).mode for file in files} == {"RGB"}
