"""Writing image files."""

from __future__ import annotations

import io
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgeface.utils.atomic_write import write_atomically

if TYPE_CHECKING:
    from edgeface.io.images import ImageFile, ImagePage
    from edgeface.io.panorama import Panorama

MAX_COPY_PIXELS = 1_000_000_000
"""Limit for the pixels of all pages of one output file, which Pillow holds in memory while it encodes them."""
DEFAULT_QUALITY = 95
TIFF_XMP_TAG = 700


def check_copy_size(file: ImageFile) -> None:
    """Raise `ValueError` if the pages of `file` are too large to be copied."""
    if file.page_count > 1 and file.page_count * math.prod(file.get_upright_size()) > MAX_COPY_PIXELS:
        raise ValueError(f"its frames have over {MAX_COPY_PIXELS // 10**6} megapixels: convert it to a video")


def save_image(
    path: Path,
    pages: list[ImagePage],
    loop_count: int = 0,
    quality: int | None = None,
    panorama: Panorama | None = None,
) -> None:
    """Write an image atomically, with only its pixels, ICC profile and timing. EXIF data could contain a thumbnail.

    Args:
        path: Output path. Its suffix selects the format.
        pages: One page, or several for an animation or a multi-page TIFF file.
        loop_count: Number of times that an animation plays, or 0 for no limit.
        quality: JPEG and WebP quality, 1 to 100. Defaults to `DEFAULT_QUALITY`.
        panorama: A projection to store as well, so that viewers show the image as a panorama.
    """
    from PIL import Image

    image_format = Image.registered_extensions().get(path.suffix.lower())
    if image_format is None:
        raise ValueError(f"cannot write {path}: the suffix {path.suffix!r} is not that of an image format")
    first_image, *other_images = (Image.fromarray(page.pixels) for page in pages)
    options: dict[str, Any] = {"icc_profile": pages[0].icc_profile}
    if image_format in ("JPEG", "WEBP"):
        options["quality"] = quality or DEFAULT_QUALITY
    if image_format == "JPEG" and first_image.mode not in ("L", "RGB"):
        first_image = first_image.convert("RGB")
    if panorama:
        options |= _build_xmp_options(image_format, panorama.to_xmp())
    if other_images:
        durations = [round(page.duration_ms) for page in pages]
        options |= {"save_all": True, "append_images": other_images, "duration": durations, "loop": loop_count}
    # Given a real file, Pillow's encoders write to its descriptor and ignore short writes.
    encoded = io.BytesIO()
    first_image.save(encoded, image_format, **options)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(encoded.getvalue())


def _build_xmp_options(image_format: str, xmp: bytes) -> dict[str, Any]:
    """Return the options with which Pillow's encoder for `image_format` stores an XMP packet."""
    if image_format == "PNG":
        from PIL.PngImagePlugin import PngInfo

        chunks = PngInfo()
        chunks.add_itxt("XML:com.adobe.xmp", xmp.decode())
        return {"pnginfo": chunks}
    return {"tiffinfo": {TIFF_XMP_TAG: xmp}} if image_format == "TIFF" else {"xmp": xmp}
