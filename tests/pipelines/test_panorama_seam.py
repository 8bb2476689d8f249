"""Equirectangular panoramas: a face across the seam, and the metadata of copies."""

import numpy as np
import pytest
from PIL import Image

from edgeface.io.frames import load_rgb
from edgeface.io.images import ImageFile
from edgeface.io.panorama import parse_panorama
from edgeface.pipelines.anonymizer import Anonymizer

WIDTH = 640
XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" xmlns:exif="http://ns.adobe.com/exif/1.0/"
 exif:GPSLatitude="secret" GPano:CaptureSoftware="secret" GPano:PoseHeadingDegrees="123.5"
 GPano:PoseRollDegrees="secret"
 GPano:FullPanoWidthPixels='640'>
<GPano:ProjectionType>equirectangular</GPano:ProjectionType>
<GPano:CroppedAreaImageWidthPixels>640</GPano:CroppedAreaImageWidthPixels></rdf:Description></rdf:RDF></x:xmpmeta>"""


def write_panorama(sample_image, path, seam_x):
    """Write a panorama whose seam is at column `seam_x` of the sample photo, whose face spans 182 to 267."""
    pixels = np.pad(sample_image[:240], ((0, 0), (0, WIDTH - 512), (0, 0)), "edge")
    Image.fromarray(np.roll(pixels, -seam_x, 1)).save(path, xmp=XMP, lossless=True, method=0, quality=90)


@pytest.mark.parametrize("seam_x", [170, 195, 225, 255])
def test_face_at_the_seam_is_reported_once_and_masked_on_both_sides(detect, sample_image, seam_x):
    write_panorama(sample_image, "a.webp", seam_x)
    _, (record,), _ = detect("a.webp")
    (face,) = record["faces"]
    expected_left = (182 - seam_x) % WIDTH
    np.testing.assert_allclose(face["xyxy"], [expected_left, 68, expected_left + 85, 174], atol=14)
    _, (record,), _ = detect("a.webp", "--blur", "out", "--style", "solid", "--rotations", 0)
    assert sum(face["confidence"] > 0.5 for face in record["faces"]) == 1
    assert np.roll(load_rgb("out/a.webp"), seam_x, 1)[70:174, 174:275].max() < 20


def test_crop_and_drawing_continue_across_the_seam(detect, sample_image):
    write_panorama(sample_image, "a.webp", 225)
    assert detect("a.webp", "--crop", "crops", "--margin", 0, "--align", "aligned", "--draw", "drawn")[0] == 0
    with ImageFile("crops/a.face-0.webp") as crop:
        assert crop.get_upright_size()[0] > 75 and crop.panorama is None
    is_green = (abs(load_rgb("drawn/a.webp").astype(int) - load_rgb("a.webp")).max(2) > 60).any(0)
    assert is_green[:30].all() and is_green[-30:].all()


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".png", ".tif"])
def test_copy_keeps_only_the_projection(tmp_path, sample_image, suffix):
    write_panorama(sample_image, source := tmp_path / "a.jpg", 0)
    Anonymizer(rotations=[0], min_face=60).anonymize_file(source, copy := tmp_path / f"b{suffix}")
    with ImageFile(copy) as file:
        assert file.panorama.geometry == {"FullPanoWidthPixels": "640", "CroppedAreaImageWidthPixels": "640"}
    assert b"secret" not in copy.read_bytes() and b"Heading" not in copy.read_bytes()


def test_only_a_full_equirectangular_panorama_wraps_around():
    assert parse_panorama(XMP).wraps_around
    assert not parse_panorama(XMP.replace(b"'640'", b"'900'")).wraps_around
    assert parse_panorama(XMP.replace(b"equirectangular", b"cylindrical")) is parse_panorama(None) is None
