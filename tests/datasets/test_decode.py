import io
import struct
import zlib

import cv2
import numpy as np
import png
import pytest
from helpers import picture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from fscil_lab.images.decode import decode, upright_rgb
from fscil_lab.images.depth import UnreadableImage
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


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_huge_image_is_refused_from_its_header(side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    with pytest.raises(UnreadableImage, match="250 megapixels"):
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


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "CMYK"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_uncompressed_tiff_in_every_orientation(tmp_path, mode, orientation):
    # Row 0 and column 0 of the stored picture, as the TIFF specification lists them.
    pixels = np.asarray(CLEAN.convert(mode))
    flips = [(), (1,), (0, 1), (0,), (), (1,), (0, 1), (0,)][orientation - 1]
    stored = np.flip(pixels, flips).swapaxes(0, 1) if orientation > 4 else np.flip(pixels, flips)
    Image.frombytes(mode, stored.shape[1::-1], stored.tobytes()).save(
        tmp_path / "a.tif", tiffinfo={274: orientation}
    )
    clean = CLEAN.convert(mode).convert("RGB")
    assert not apart(decode(tmp_path / "a.tif"), clean).any()
    with Image.open(tmp_path / "a.tif") as opened:
        assert not apart(upright_rgb(opened), clean).any()


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow's own, of the damage
@given(
    st.integers(275, 400), st.integers(0, 14), st.integers(0, 9), st.binary(min_size=4, max_size=4)
)
def test_any_other_exif_tag_leaves_a_photo_upright(tag, kind, count, value):
    entries = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack(
        "<HHI4s", tag, kind, count, value
    )
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    file = saved(CLEAN.rotate(90, expand=True), "JPEG", quality=98, exif=exif)
    assert apart(decode(file), CLEAN).mean() < 2


@pytest.mark.parametrize("kind", ["PNG", "WEBP"])
def test_sound_pixels_with_unsound_metadata(kind):
    large = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + bytes(2_000_000)
    for odd in (
        {"icc_profile": large},
        {"icc_profile": b"junk"},
        {"exif": b"Exif\0\0" + bytes(20)},
    ):
        assert not apart(decode(saved(CLEAN, kind, lossless=True, **odd)), CLEAN).any()


def test_colour_profile_is_applied():
    """By a profile whose red and blue primaries have changed places."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    stored = Image.fromarray(np.asarray(CLEAN)[..., ::-1])
    for kind in ("PNG", "TIFF"):
        shown = decode(saved(stored, kind, icc_profile=swapped))
        assert apart(shown, CLEAN).max() <= 1 < apart(stored, CLEAN).mean()
        assert not apart(upright_rgb(shown), shown).any()


@given(st.sampled_from([8, 10, 12, 14, 16]), st.sampled_from([".png", ".tif"]), st.booleans())
def test_sensor_data_of_any_depth(bits, suffix, colour):
    clean = np.array(CLEAN if colour else CLEAN.convert("L"))
    clean[0, 0] = 250
    levels = np.rint(clean * ((2**bits - 1) / 255)).astype(np.uint16)
    file = io.BytesIO(cv2.imencode(suffix, levels[..., ::-1] if colour else levels)[1])
    assert apart(decode(file), np.atleast_3d(clean)).max() == 0


def test_dark_photo_in_sixteen_bits_stays_dark():
    dark = np.asarray(CLEAN.convert("L")) // 16
    assert not apart(
        decode(saved(Image.fromarray(dark * np.uint16(257)), "PNG")), dark[..., None]
    ).any()


def test_other_samples_are_read_or_refused_for_their_true_cause(tmp_path):
    grey, colour = (np.asarray(CLEAN.convert(mode), np.float32) for mode in ("L", "RGB"))
    assert not apart(decode(saved(Image.fromarray(grey / 255), "TIFF")), grey[..., None]).any()
    plain = [cv2.IMWRITE_TIFF_COMPRESSION, 1]
    assert not apart(
        decode(io.BytesIO(cv2.imencode(".tif", colour[..., ::-1] / 255, plain)[1])), colour
    ).any()
    preview = saved(CLEAN, "TIFF", save_all=True, append_images=[CLEAN.reduce(4)])
    assert not apart(decode(preview), CLEAN).any()
    CLEAN.save(tmp_path / "preview only.NEF", "TIFF")
    for file, cause in (
        (saved(Image.fromarray(grey * 40), "TIFF"), "floating-point samples from.*scale it"),
        (
            saved(Image.fromarray(grey.astype(np.int32) - 1000), "TIFF"),
            "whole-number samples from -",
        ),
        (saved(CLEAN, "TIFF", save_all=True, append_images=[CLEAN] * 2), "stack of 3 pages"),
        (tmp_path / "preview only.NEF", "raw file"),
    ):
        with pytest.raises(UnreadableImage, match=cause):
            decode(file)


@pytest.mark.parametrize("at_least", [None, 100])
def test_jpeg_that_lacks_its_end(at_least):
    whole = saved(picture(1, 1, (640, 480)), "JPEG", quality=95).getvalue()
    for missing in (1, 2, 50):
        cut = decode(io.BytesIO(whole[:-missing]), at_least)
        assert not apart(cut, decode(io.BytesIO(whole), at_least))[: cut.height * 29 // 31].any()
    with pytest.raises(UnreadableImage, match=r"cut short, with [45]\d%"):
        decode(io.BytesIO(whole[: len(whole) // 2]), at_least)


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(["JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP"]),
    st.integers(0, 400),
    st.binary(max_size=8),
)
def test_damage_gives_a_picture_or_a_reason(kind, place, junk):
    content = bytearray(saved(CLEAN.resize((16, 12)), kind).getvalue())
    content[place : place + len(junk)] = junk
    try:
        outcome = decode(io.BytesIO(content)).mode
    except UnreadableImage as reason:
        outcome = reason
    assert outcome == "RGB" or isinstance(outcome, UnreadableImage)
