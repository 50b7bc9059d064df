"""From an image file, as people really save them, to the upright sRGB picture a viewer shows."""

import contextlib
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import IO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageFile, PngImagePlugin, UnidentifiedImageError

from fscil_lab.images.depth import UnreadableImage, eight_bit, read_deep

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF", "BMP", "GIF", "PPM", "JPEG2000")
# Pictures that need another program. Several are TIFF files whose first page is only a preview.
CAMERA_RAW = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf", ".pef", ".srw"}
OTHER_PICTURES = {".jxl", ".psd", ".svg", ".tga", ".exr", ".dcm", ".fits", ".czi", ".nd2", ".svs"}
UNSUPPORTED = CAMERA_RAW | OTHER_PICTURES
MAX_PIXELS = 250_000_000  # above a 200-megapixel phone
TOO_LARGE = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
MOST_MISSING = 0.03  # of a JPEG that is cut short, which a viewer shows as a grey end

pillow_heif.register_heif_opener()
# Pillow has its limits only as globals. Ours are finite too, and lower none.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 2**25)  # a scanner's profile

UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextlib.contextmanager
def _reasons() -> Iterator[None]:
    try:
        yield
    except UnreadableImage:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadableImage(TOO_LARGE) from None
    except Exception as error:  # on a damaged file, a decoder may raise any kind
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from None


def is_image(path: str) -> bool:
    """By its first bytes, for a file whose suffix does not say."""
    try:
        with _reasons(), Image.open(path, formats=FORMATS):
            return True
    except UnreadableImage as reason:
        return str(reason) == TOO_LARGE


def decode(file: Path | IO[bytes], at_least: int | None = None) -> Image.Image:
    """A JPEG is decoded at 1/2 to 1/8 scale, much faster, if both edges stay `at_least` long."""
    if isinstance(file, Path) and (suffix := file.suffix.lower()) in UNSUPPORTED:
        kind = "a camera's raw file" if suffix in CAMERA_RAW else f"a {suffix} file"
        raise UnreadableImage(f"{kind}, which is not read: export it as JPEG, PNG or TIFF")
    # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles a rotated one.
    with (
        _reasons(),
        file.open("rb") if isinstance(file, Path) else contextlib.nullcontext(file) as stream,
    ):
        try:
            image = Image.open(stream, formats=FORMATS)
        except UnidentifiedImageError:  # such as a TIFF of floating-point colours
            return to_rgb(read_deep(stream))
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImage(TOO_LARGE)
        _refuse_stack(image)
        if _loses_its_low_bits(image):
            samples = read_deep(stream)
            samples.info = image.info
            return to_rgb(samples if image.format == "TIFF" else _upright(samples))
        return to_rgb(_upright(_loaded(image, stream, at_least)))


def upright_rgb(image: Image.Image) -> Image.Image:
    """The same for an image that the user has opened, which is left as it is."""
    if getattr(image, "tile", None) and image.tell() == 0 and Path(image.filename).is_file():  # type: ignore[attr-defined]
        return decode(Path(image.filename))  # type: ignore[attr-defined]
    with _reasons():
        image.load()
        return to_rgb(_upright(image).copy())


def _refuse_stack(image: Image.Image) -> None:
    """Smaller pages are previews of the first. Pages of its own size are other pictures."""
    if image.format == "TIFF" and (pages := getattr(image, "n_frames", 1)) > 1:
        size = image.size
        image.seek(1)
        if image.size == size:
            raise UnreadableImage(
                f"a stack of {pages} pages, such as channels or slices: save the page that counts, "
                "or a colour composite, as a file of its own"
            )
        image.seek(0)


def _loses_its_low_bits(image: ImageFile.ImageFile) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, which is black for a 12-bit sensor."""
    stored_as = str([tile.args for tile in image.tile[:1]])  # names the raw mode, as in RGB;16B
    return image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and ";16" in stored_as


def _loaded(image: Image.Image, stream: IO[bytes], at_least: int | None) -> Image.Image:
    if at_least:
        image.draft("RGB", (at_least, at_least))
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
        # Given an end marker, libjpeg paints what is missing in mid-grey.
        stream.seek(0)
        image = Image.open(BytesIO(stream.read() + b"\xff\xd9"), formats=["JPEG"])
        image.draft("RGB", (at_least or image.width, at_least or image.height))
        grey = np.asarray(np.isin(np.atleast_3d(np.asarray(image)), (127, 128)).all(2))
        missing = grey[np.logical_and.accumulate(grey[::-1, -1])[::-1]].sum() / grey.size
        if missing > MOST_MISSING:
            raise UnreadableImage(f"cut short, with {missing:.0%} of the picture missing") from None
    return image


def _upright(image: Image.Image) -> Image.Image:
    """By the orientation tag alone. A viewer shows a photo whatever state its metadata is in."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:
        return image
    return image.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else image


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is broken or is not for this mode."""
    with contextlib.suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        if "srgb" not in (source.profile.profile_description or "").lower():
            target, shared = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE  # by threads
            return ImageCms.buildTransform(source, target, mode, "RGB", flags=shared)
    return None


def to_rgb(image: Image.Image) -> Image.Image:
    """What is transparent becomes white, as on a page: the colour under it is arbitrary.

    It may return `image` itself, without its metadata.
    """
    profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):
        levels, clear = np.asarray(image), image.info.get("transparency", np.nan)
        image = Image.fromarray(np.where(levels == clear, np.uint8(255), eight_bit(levels)))
    if image.has_transparency_data:
        white, grey = Image.new("RGBA", image.size, "white"), image.mode in ("L", "LA")
        image = Image.alpha_composite(white, image.convert("RGBA")).convert("L" if grey else "RGB")
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    # Other formats' readers go on using their `info`, so those are copied.
    picture = image if (image.mode, image.format) == ("RGB", "JPEG") else image.convert("RGB")
    picture.info = {}  # or its orientation and profile would be applied again
    return picture
