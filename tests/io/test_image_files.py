import contextlib
import io
import os
import struct
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import cv2
import numpy as np
import pillow_heif
import pytest
from image_assertions import assert_boxes_close
from PIL import Image, PngImagePlugin

from edgeface.io import image_limits, unsupported_formats
from edgeface.io.directories import find_image_files
from edgeface.io.frames import load_pixels
from edgeface.io.images import ImageFile
from edgeface.io.media_types import detect_media_type
from edgeface.ops.tone_mapping import PRIMARIES_BT2020, TRANSFER_HLG, TRANSFER_PQ, ColorTags, tone_map_to_srgb
from edgeface.utils.system import SAMPLE_IMAGE_PATH

UPRIGHT_TO_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
needs_named_pipes = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")


@pytest.mark.parametrize("orientation", UPRIGHT_TO_STORED)
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_exif_orientation_is_applied(detector, sample_image, faces, tmp_path, orientation, suffix):
    path, exif = tmp_path / f"a{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(sample_image[:400]).transpose(UPRIGHT_TO_STORED[orientation]).save(path, exif=exif)
    assert_boxes_close(detector.detect(path), faces)


def test_exif_tag_of_unexpected_type_is_ignored(detector, sample_image, faces, tmp_path):
    orientation_tag = struct.pack("<HHI4s", 0x0112, 3, 1, b"\6")
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation_tag + resolution_as_text + bytes(4)
    Image.fromarray(np.rot90(sample_image)).save(tmp_path / "a.jpg", exif=exif)
    assert_boxes_close(detector.detect(tmp_path / "a.jpg"), faces)


@pytest.mark.parametrize(
    ("mode", "file_name"),
    [
        ("CMYK", "a.jpg"),
        ("P", "a.png"),
        ("P", "a.gif"),
        ("LA", "a.png"),
        ("RGB", "a.webp"),
        ("RGB", "a.avif"),
        ("RGB", "a.ppm"),
        ("I;16", "a.png"),
        ("I;16", "a.pgm"),
        ("I;16", "a.tif"),
    ],
)
def test_formats_and_modes_are_decoded(detector, sample_image, faces, tmp_path, mode, file_name):
    image = Image.fromarray(sample_image)
    image = Image.fromarray(np.array(image.convert("L"), np.uint16) * 257) if mode == "I;16" else image.convert(mode)
    image.save(tmp_path / file_name)
    assert_boxes_close(detector.detect(tmp_path / file_name), faces)


def test_heic_is_decoded(detector, sample_image, faces, tmp_path):
    pillow_heif.from_pillow(Image.fromarray(sample_image)).save(tmp_path / "a.HEIC", quality=90)
    assert_boxes_close(detector.detect(tmp_path / "a.HEIC"), faces)


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tif"])
def test_every_page_is_decoded(tmp_path, suffix):
    expected_pages = np.random.default_rng(0).integers(0, 256, (3, 20, 30, 3), np.uint8)
    first_image, *other_images = map(Image.fromarray, expected_pages)
    first_image.save(tmp_path / f"a{suffix}", save_all=True, append_images=other_images, lossless=True)
    with ImageFile(tmp_path / f"a{suffix}") as image_file:
        np.testing.assert_array_equal([page.pixels[..., :3] for page in image_file], expected_pages)


@pytest.mark.parametrize("file_name", ["a.png", "a.tif"])
def test_large_file_emits_no_warning_and_keeps_warning_filters(sample_image, tmp_path, monkeypatch, file_name):
    Image.fromarray(sample_image).save(tmp_path / file_name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 200_000)
    with warnings.catch_warnings(action="error"):
        original_filters = list(warnings.filters)
        assert load_pixels(tmp_path / file_name).shape == sample_image.shape
        assert warnings.filters == original_filters


@pytest.mark.parametrize("byte_count", [0, 10, 9000])
def test_truncated_file_is_reported_as_corrupt(detector, tmp_path, byte_count):
    path = tmp_path / "a.jpg"
    path.write_bytes(SAMPLE_IMAGE_PATH.read_bytes()[:byte_count])
    with pytest.raises(ValueError, match=r"(?i)cannot decode .*a\.jpg: .*(corrupt|truncated)"):
        detector.detect(path)


@pytest.mark.parametrize("bit_depth", [10, 12, 16])
@pytest.mark.parametrize("has_hot_pixels", [False, True])
@pytest.mark.parametrize("name", ["gray.png", "color.png", "alpha.png", "color.tif", "alpha.tif", "color.ppm", "array"])
def test_sensor_data_in_16_bits_is_scaled_to_8(sample_image, tmp_path, name, bit_depth, has_hot_pixels):
    expected = sample_image[..., 1:2] if "gray" in name else sample_image
    frame = expected.astype(np.uint16) << (bit_depth - 8)
    if has_hot_pixels:
        frame[0, 0] = frame[7:10, 7:10] = frame[:, 500] = 65535
    if name != "array":
        alpha = np.full((512, 512, 1 if "alpha" in name else 0), 65535, np.uint16)
        cv2.imwrite(tmp_path / name, np.dstack([frame[..., ::-1], alpha]))
        frame = tmp_path / name
    np.testing.assert_array_equal(load_pixels(frame)[10:, :500, :3], expected[10:, :500])


def encode_with_ffmpeg(path, pixels, pixel_format, codec, container_format, options=None, **color_tags):
    """Write a still image from (H, W, 3) uint16 RGB pixels."""
    with av.open(str(path), "w", format=container_format) as container:
        stream = container.add_stream(codec, options=options)
        stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = *pixels.shape[:2], pixel_format
        for name, value in color_tags.items():
            setattr(stream.cctx, name, value)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb48le")))
        container.mux(stream.encode())


@pytest.mark.parametrize(
    ("codec", "pixel_format", "options"),
    [
        ("png", "rgb48be", {"flags": "+ildct"}),  # Adam7 interlacing
        ("tiff", "rgb48le", {"compression_algo": "raw"}),
        ("tiff", "rgb48le", {"compression_algo": "packbits"}),
        ("tiff", "rgb48le", {"compression_algo": "deflate"}),
    ],
)
def test_16bit_color_is_decoded_exactly(tmp_path, codec, pixel_format, options):
    expected = np.random.default_rng(0).integers(0, 4096, (70, 45, 3), np.uint16)
    encode_with_ffmpeg(tmp_path / "image", expected, pixel_format, codec, "image2pipe", options)
    with ImageFile(tmp_path / "image") as image_file:
        np.testing.assert_array_equal(image_file.read_first_page().pixels, expected)


def encode_hdr(srgb, transfer):
    """Return the BT.2020 signal, in 0..1, of an sRGB image whose white is displayed at 203 nits."""
    encoded = srgb / 255
    linear = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = 203 * linear @ to_bt2020.T
    if transfer == TRANSFER_PQ:
        power = (nits / 10000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    luminance = np.maximum(nits @ (0.2627, 0.6780, 0.0593), 1e-6)[..., None] / 1000
    scene_light = nits / 1000 * luminance ** (-0.2 / 1.2)
    logarithmic = 0.17883277 * np.log(np.maximum(12 * scene_light, 1) - 0.28466892) + 0.55991073
    return np.where(scene_light <= 1 / 12, np.sqrt(3 * scene_light), logarithmic)


def write_hdr_image(path, signal, transfer):
    pixels = np.rint(signal * 65535).astype(np.uint16)
    if path.suffix == ".heic":
        heif_file = pillow_heif.from_bytes("RGB;16", pixels.shape[1::-1], pixels.tobytes())
        tags = {"color_primaries": PRIMARIES_BT2020, "transfer_characteristics": transfer, "matrix_coefficients": 9}
        heif_file.save(path, quality=90, save_nclx_profile=True, **tags)
    elif path.suffix == ".avif":
        tags = {"color_primaries": PRIMARIES_BT2020, "color_trc": transfer, "colorspace": 6, "color_range": 1}
        # As root, SVT-AV1 gives the calling thread real-time priority, which later tests must not inherit.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(
                encode_with_ffmpeg, path, pixels, "yuv420p10le", "libsvtav1", "avif", {"crf": "8"}, **tags
            ).result()
    else:
        chunks = PngImagePlugin.PngInfo()
        chunks.add(b"cICP", bytes([PRIMARIES_BT2020, transfer, 0, 1]))
        Image.fromarray(np.rint(signal * 255).astype(np.uint8)).save(path, pnginfo=chunks)


@pytest.mark.parametrize("transfer", [TRANSFER_PQ, TRANSFER_HLG])
@pytest.mark.parametrize("suffix", [".heic", ".avif", ".png"])
def test_hdr_image_is_tone_mapped_for_detection_and_output(detect, sample_image, faces, suffix, transfer):
    expected = sample_image[:256, 96:352]
    write_hdr_image(Path(f"a{suffix}"), encode_hdr(expected, transfer), transfer)
    status, (record,), _ = detect(f"a{suffix}", "--draw", "output")
    assert status == 0
    np.testing.assert_allclose([face["xyxy"] for face in record["faces"]], faces.xyxy - (96, 0, 96, 0), atol=6)
    (output_path,) = Path("output").glob("*.png")
    below_face = np.s_[190:]
    assert abs(load_pixels(output_path)[below_face].astype(int) - expected[below_face]).mean() < 5


@pytest.mark.parametrize("transfer", [TRANSFER_PQ, TRANSFER_HLG])
def test_tone_mapping_is_monotonic_and_matches_reference_level(transfer):
    """In BT.2408, a signal of 38% is 26 nits in both systems. Relative to 203 nits, that is 100 in sRGB."""
    ramp = np.arange(65536, dtype=np.uint16)[None]
    (mapped,) = tone_map_to_srgb(ramp, ColorTags(PRIMARIES_BT2020, transfer)).astype(int)
    assert mapped[round(0.38 * 65535)] == pytest.approx(100, abs=2)
    assert mapped[0] == 0
    assert mapped[-1] > 245
    assert (np.diff(mapped) >= 0).all()


def encode_with_opencv(suffix, dtype):
    return cv2.imencode(suffix, np.ones((16, 16, 3), dtype))[1].tobytes()


def create_12bit_jpeg_header():
    content = bytearray(encode_with_opencv(".jpg", np.uint8))
    frame_header = content.index(b"\xff\xc0")
    content[frame_header + 1], content[frame_header + 4] = 0xC1, 12
    return bytes(content)


def create_raw_thumbnail():
    file = io.BytesIO()
    Image.new("RGB", (16, 16)).save(file, "TIFF", tiffinfo={0x00FE: 1})
    return file.getvalue()


UNSUPPORTED_FILES = {
    "a.jxl": ("JPEG XL", lambda: b"\xff\x0a" + bytes(99)),
    "renamed.jpg": ("JPEG XL", lambda: b"\0\0\0\x0cJXL \r\n\x87\n" + bytes(99)),
    "no-suffix": ("OpenEXR", lambda: b"v/1\x01\x02" + bytes(99)),
    "a.cr3": ("Canon raw", lambda: b"\0\0\0\x18ftypcrx " + bytes(99)),
    "a.dng": ("camera raw", create_raw_thumbnail),
    "a.hdr": ("Radiance HDR", lambda: encode_with_opencv(".hdr", np.float32)),
    "a.pam": ("PAM", lambda: encode_with_opencv(".pam", np.uint8)),
    "float.tif": ("TIFF with 3 x 64-bit", lambda: encode_with_opencv(".tif", np.float64)),
    "12-bit.jpg": ("12-bit JPEG", create_12bit_jpeg_header),
}


@pytest.mark.parametrize("file_name", UNSUPPORTED_FILES)
def test_unsupported_format_is_reported_by_name(detect, detector, caplog, file_name):
    format_name, create_content = UNSUPPORTED_FILES[file_name]
    expected_message = f"unsupported format ({format_name}"
    directory = Path("images")
    directory.mkdir()
    (directory / file_name).write_bytes(create_content())
    valid_path = directory / "valid.jpg"
    valid_path.write_bytes(SAMPLE_IMAGE_PATH.read_bytes())

    status, records, stderr = detect(directory)
    assert status == 1
    assert [len(record["faces"]) for record in records if "faces" in record] == [1]
    assert expected_message in stderr

    (error,) = detector.detect_many([create_content()])
    assert expected_message in str(error)

    caplog.clear()
    assert find_image_files(directory) == [valid_path]
    assert expected_message in caplog.text


def test_heic_without_the_extra_names_the_extra(detector, monkeypatch):
    monkeypatch.setattr(unsupported_formats, "register_heif_plugin", lambda: False)
    with pytest.raises(ValueError, match=r"edgeface\[heic\]"):
        detector.detect(b"\0\0\0\x18ftypheic" + bytes(99))


@needs_named_pipes
@pytest.mark.parametrize(
    ("file_name", "expected_type"), [("63", "video"), ("a.fifo", "video"), ("a.ts", "video"), ("a.JPG", "image")]
)
def test_pipe_is_classified_without_opening_it(tmp_path, file_name, expected_type):
    os.mkfifo(tmp_path / file_name)
    assert detect_media_type(tmp_path / file_name) == expected_type


@contextlib.contextmanager
def feed_pipe(path, chunks):
    def write_chunks():
        with contextlib.suppress(BrokenPipeError), open(path, "wb") as pipe:
            pipe.writelines(chunks)

    os.mkfifo(path)
    writer = threading.Thread(target=write_chunks, daemon=True)
    writer.start()
    yield path
    writer.join()


@needs_named_pipes
def test_image_is_read_from_a_pipe(detector, faces, tmp_path):
    with feed_pipe(tmp_path / "a.jpg", [SAMPLE_IMAGE_PATH.read_bytes()]) as path:
        assert_boxes_close(detector.detect(path), faces)


@needs_named_pipes
@pytest.mark.parametrize("as_file_object", [False, True])
def test_reading_from_a_pipe_stops_at_the_limit(detector, tmp_path, monkeypatch, as_file_object):
    monkeypatch.setattr(image_limits, "MAX_STREAM_BYTES", 2 << 20)
    chunks = (bytes(1 << 20) for _ in range(50))
    with feed_pipe(tmp_path / "a.jpg", chunks) as path, contextlib.ExitStack() as stack:
        source = stack.enter_context(open(path, "rb")) if as_file_object else path
        with pytest.raises(ValueError, match="exceeds 2 MiB"):
            detector.detect(source)
    assert len(list(chunks)) > 40
