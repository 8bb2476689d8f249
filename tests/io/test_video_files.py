"""`edgeface detect` on video files of many formats, and the copies that it writes."""

import os
import re
import shutil
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from videos import (
    PORTRAIT_FACE_BOX,
    SAMPLE_RATE,
    create_tone,
    crop_portrait,
    find_only_video,
    read_audio,
    read_durations,
    read_video,
    write_video,
)

from edgeface.io.video_writer import COLOR_TAGS


@pytest.fixture(scope="module")
def clip(sample_image):
    return [crop_portrait(sample_image)] * 12


def assert_face_in_each_frame(records, frame_count=12):
    boxes = [record["faces"][0]["xyxy"] for record in records]
    np.testing.assert_allclose(boxes, [PORTRAIT_FACE_BOX] * frame_count, atol=9)
    assert {(record["width"], record["height"], len(record["faces"])) for record in records} == {(256, 240, 1)}


def is_face_blurred(rgb):
    return abs(np.diff(rgb[90:160, 110:140].mean(2), axis=0)).max() < 12


def to_rgb(frame, **options):
    return frame.to_ndarray(format="rgb24", **options).astype(int)


def test_track_draw_crop_and_blur(detect, sample_image):
    write_video("http:clip.mp4", [sample_image[:300, 2 * k : 400 + 2 * k] for k in range(8)], rate=10)
    status, records, _ = detect("http:clip.mp4", "--track", "--draw", "drawn", "--frames", 6)
    assert status == 0
    assert [(r["frame"], r["time"], [face["track_id"] for face in r["faces"]]) for r in records] == [
        (k, k / 10, [1]) for k in range(6)
    ]
    drawn = read_video("drawn/http:clip.mp4")
    green_pixel_count = (abs(to_rgb(drawn[0]) - (0, 255, 0)).sum(2) < 130).sum()
    assert len(drawn) == 6 and green_pixel_count > 200
    assert detect("http:clip.mp4", "--blur", "blurred", "--crop", "crops")[0] == 0 and len(os.listdir("crops")) == 8
    blurred = read_video("blurred/http:clip.mp4")
    assert [frame.time for frame in blurred] == pytest.approx(np.arange(8) / 10)
    assert is_face_blurred(to_rgb(blurred[0])[:, 100:])


def test_tracking_crops_each_person_once(detect, clip):
    write_video("a.mp4", clip)
    assert detect("a.mp4", "--track", "--crop", "best")[0] == 0
    assert detect("a.mp4", "--track", "--crop", "all", "--every-frame")[0] == 0
    assert os.listdir("best") == ["a.mp4.id-1.jpg"] and len(os.listdir("all")) == 12


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(detect, clip, degrees, flip):
    # A player rotates the stored frame counterclockwise, and then mirrors it.
    stored = np.rot90(clip[0][:, ::-1] if flip else clip[0], -degrees // 90)
    write_video("a.mov", [stored] * 2, prepare=lambda stream: stream.set_display_rotation(degrees, hflip=flip))
    assert_face_in_each_frame(detect("a.mov", "--blur", "out", "--margin", 0)[1], 2)
    copy = read_video("out/a.mov.mp4")[0]
    assert copy.rotation == 0 and is_face_blurred(to_rgb(copy))
    assert abs(to_rgb(copy) - clip[0])[:, :50].mean() < 6


@pytest.mark.parametrize("degrees", [0, 90])
def test_pixel_aspect_ratio_is_applied(detect, clip, degrees):
    def prepare(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(degrees)

    write_video("a.mp4", [np.rot90(clip[0], -degrees // 90)[:, ::2]] * 2, prepare=prepare)
    assert_face_in_each_frame(detect("a.mp4", "--blur", "out")[1], 2)
    with av.open("out/a.mp4") as copy:
        assert copy.streams.video[0].display_aspect_ratio == Fraction(256, 240)
    assert is_face_blurred(to_rgb(read_video("out/a.mp4")[0], width=256, height=240))


def insert_clean_aperture(path, width, height, center_offset):
    """Add a `clap` box to an H.264 QuickTime file whose `moov` box follows its data."""
    data = bytearray(Path(path).read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, center_offset[0], 1, center_offset[1], 1)
    offset = data.rindex(b"moov")
    for box_type in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        offset = data.index(box_type, offset)
        (size,) = struct.unpack_from(">I", data, offset - 4)
        struct.pack_into(">I", data, offset - 4, size + len(box))
    offset = data.index(b"avcC", offset) - 4
    Path(path).write_bytes(data[:offset] + box + data[offset:])


@pytest.mark.parametrize("name", ["a.mov", "a.mkv"])
@pytest.mark.parametrize("degrees", [0, 90])
def test_container_cropping_is_applied(detect, clip, name, degrees):
    stored = np.rot90(clip[0], -degrees // 90)
    padded = np.pad(stored, [(20, 4), (200, 10), (0, 0)], "wrap")
    write_video("a.mov", [padded] * 2, prepare=lambda stream: stream.set_display_rotation(degrees))
    insert_clean_aperture("a.mov", stored.shape[1], stored.shape[0], center_offset=(95, 8))
    with av.open("a.mov") as source, av.open("a.mkv", "w") as matroska:
        stream = matroska.add_stream_from_template(source.streams.video[0])
        for packet in filter(bytes, source.demux()):
            packet.stream = stream
            matroska.mux(packet)
    assert_face_in_each_frame(detect(name, "--draw", "out")[1], 2)
    assert abs(to_rgb(read_video(find_only_video("out"))[0]) - clip[0])[:, :50].mean() < 6


def test_transparent_pixels_are_not_revealed(detect, clip):
    write_video("a.mov", [np.dstack([clip[0], np.zeros((240, 256), np.uint8)])] * 2, "png", pixel_format="rgba")
    assert detect("a.mov", "--blur", "out")[0] == 0
    assert to_rgb(read_video("out/a.mov.mp4")[0]).min() > 250


def test_frames_of_another_shape_are_letterboxed(detect, clip):
    wide = np.pad(clip[0], [(0, 0), (0, 256), (0, 0)], constant_values=255)
    segments = [Path(write_video("a.h264", [frame] * 4)).read_bytes() for frame in (wide, clip[0])]
    Path("a.h264").write_bytes(b"".join(segments))
    status, records, _ = detect("a.h264", "--blur", "out", "--margin", 0)
    assert status == 0 and [record["width"] for record in records] == [512] * 4 + [256] * 4
    last = to_rgb(read_video("out/a.h264.mp4")[-1])
    assert last.shape == wide.shape and last[:, :120].mean() < 2 and last[:, 392:].mean() < 2
    assert is_face_blurred(last[:, 128:384]) and abs(last[:, 128:384] - clip[0])[210:].mean() < 6


def test_pixel_aspect_ratio_can_change_in_mid_stream(detect, clip):
    def set_wide_pixels(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    first = Path(write_video("a.h264", clip)).read_bytes()
    second = Path(write_video("a.h264", [clip[0][:, ::2]] * 12, prepare=set_wide_pixels)).read_bytes()
    Path("a.h264").write_bytes(first + second)
    records = detect("a.h264")[1]
    assert_face_in_each_frame(records[:6] + records[-6:])


@pytest.mark.parametrize(
    ("name", "codec", "container_format"),
    [
        ("a.h264", "libx264", "h264"),
        ("a.264", "libx264", "h264"),
        ("a.ts", "libx264", "mpegts"),
        ("a.M2TS", "libx264", "mpegts"),
        ("a.flv", "libx264", "flv"),
        ("a.mkv", "libx264", "matroska"),
        ("a.avi", "mpeg4", "avi"),
        ("no suffix", "libx264", "mp4"),
    ],
)
def test_containers_are_discovered_and_keep_their_timing(detect, clip, name, codec, container_format):
    os.mkdir("in")
    write_video(Path("in", name), clip, codec, format=container_format)
    status, records, errors = detect("in", "--draw", "out")
    assert (status, errors) == (0, "")
    assert_face_in_each_frame(records)
    assert [record["time"] for record in records] == pytest.approx(np.arange(12) / 15, abs=0.002)
    assert read_durations(f"out/{name}.mp4") == pytest.approx([0.8], abs=0.003)


def test_concatenated_jpegs_are_a_video(detect, clip):
    write_video("a.mjpeg", clip, "mjpeg", pixel_format="yuvj420p")
    assert_face_in_each_frame(detect("a.mjpeg")[1])


def test_time_increases_across_concatenated_recordings(detect, clip):
    Path("b.ts").write_bytes(2 * Path(write_video("a.ts", clip)).read_bytes())
    assert [record["time"] for record in detect("b.ts")[1]] == pytest.approx(np.arange(24) / 15, abs=0.002)


@pytest.mark.parametrize(
    ("pixel_format", "tags"),
    [
        ("yuv420p", (1, 1, 1, 1)),
        ("yuv420p", (6, 1, 6, 6)),
        ("yuv420p", (2, 1, 2, 2)),
        ("yuv420p", (5, 2, 1, 13)),
        ("yuv444p", (1, 1, 1, 1)),
        ("yuv420p10le", (9, 1, 9, 18)),
        ("yuv422p10le", (9, 1, 9, 16)),
    ],
)
def test_copy_preserves_colors(detect, clip, pixel_format, tags):
    def set_tags(stream):
        for name, value in zip(COLOR_TAGS, tags):
            setattr(stream.cctx, name, value)

    write_video("a.mp4", clip[:2], pixel_format=pixel_format, prepare=set_tags)
    assert_face_in_each_frame(detect("a.mp4", "--blur", "out", "--margin", 0)[1], 2)
    source, copy = read_video("a.mp4")[0], read_video("out/a.mp4")[0]
    assert [getattr(copy, name) or 1 for name in COLOR_TAGS] == list(tags)
    assert copy.format.components[0].bits == source.format.components[0].bits
    assert abs((to_rgb(copy) - to_rgb(source))[210:].mean((0, 1))).max() < 1.5 and is_face_blurred(to_rgb(copy))


@pytest.mark.parametrize("has_x264", [True, False])
@pytest.mark.parametrize(
    ("codec", "pixel_format"), [("png", "rgb24"), ("ffv1", "gray"), ("ffv1", "yuv444p"), ("ffv1", "yuv420p10le")]
)
def test_other_pixel_formats_and_odd_sizes(detect, clip, monkeypatch, codec, pixel_format, has_x264):
    write_video("a.avi", [clip[0][:239, :255]] * 2, codec, pixel_format=pixel_format)
    if not has_x264:
        monkeypatch.setattr(av, "codecs_available", av.codecs_available - {"libx264"})
    assert detect("a.avi", "--blur", "out", "--margin", 0)[0] == 0
    source, copy = to_rgb(read_video("a.avi")[0]), to_rgb(read_video("out/a.avi.mp4")[0])
    assert copy.shape == (240, 256, 3) and abs((copy[:239, :255] - source)[210:].mean((0, 1))).max() < 2.5
    with av.open("out/a.avi.mp4") as container:
        assert container.streams.video[0].cctx.name == ("h264" if has_x264 else "mpeg4")
    assert read_durations("out/a.avi.mp4") == pytest.approx([2 / 15])


def test_copy_preserves_duration_of_last_frame(detect, clip):
    first, *others = (Image.fromarray(np.roll(clip[0], k, 1)) for k in range(3))
    first.save("a.gif", save_all=True, append_images=others, duration=[100, 200, 1500])
    assert [record["time"] for record in detect("a.gif", "--blur", "out")[1]] == [0, 0.1, 0.3]
    assert read_durations("out/a.gif.mp4") == pytest.approx([1.8])


@pytest.mark.parametrize(("name", "audio_codec"), [("a.mp4", "aac"), ("a.mov", "pcm_s16le"), ("a.ts", "mp2")])
def test_audio_is_copied_only_on_request(detect, clip, name, audio_codec):
    write_video(name, clip, audio_codec=audio_codec)
    assert detect(name, "--blur", "silent")[0] == 0
    assert read_durations(find_only_video("silent"), "audio") == []
    assert detect(name, "--blur", "blurred", "--draw", "drawn", "--keep-sound")[0] == 0
    for copy in (find_only_video("blurred"), find_only_video("drawn")):
        assert read_durations(copy, "audio") == pytest.approx([0.8], abs=0.05)
        assert read_audio(copy).std() == pytest.approx(0.19, abs=0.02)
    assert detect(name, "--keep-sound")[0] == 2


def test_untrimmed_aac_is_copied_losslessly(detect, clip):
    write_video("a.mp4", clip, audio_codec="aac")
    assert detect("a.mp4", "--draw", "out", "--keep-sound")[0] == 0
    source = read_audio("a.mp4")
    np.testing.assert_array_equal(read_audio("out/a.mp4")[: len(source)], source)


def replace_edit_lists(path, segments):
    """Make each track of a file, whose `moov` box is last, show only the (start, duration) `segments` in seconds."""
    data = bytearray(Path(path).read_bytes())
    moov = data.rindex(b"moov")
    (movie_timescale,) = struct.unpack_from(">I", data, data.index(b"mvhd", moov) + 16)
    for offset in reversed([match.start() for match in re.finditer(b"elst", data) if match.start() > moov]):
        (timescale,) = struct.unpack_from(">I", data, data.index(b"mdhd", offset) + 16)
        entry_count, _, codec_delay = struct.unpack_from(">IIi", data, offset + 8)
        assert entry_count == 1
        entries = b"".join(
            struct.pack(">IiI", round(duration * movie_timescale), codec_delay + round(start * timescale), 1 << 16)
            for start, duration in segments
        )
        data[offset + 8 : offset + 24] = struct.pack(">I", len(segments)) + entries
        for parent in (offset, data.rindex(b"edts", 0, offset), data.rindex(b"trak", 0, offset), moov):
            (size,) = struct.unpack_from(">I", data, parent - 4)
            struct.pack_into(">I", data, parent - 4, size + len(entries) - 12)
    Path(path).write_bytes(data)


@pytest.mark.parametrize("audio_codec", ["aac", "pcm_s16le"])
@pytest.mark.parametrize("segments", [[(2, 1)], [(0, 1)], [(1, 1)], [(0, 0.6), (2, 0.4)]], ids=str)
def test_copy_omits_what_edit_list_excludes(detect, segments, audio_codec):
    # The excluded frames are white and loud. The others are black and, apart from the codec's ringing, silent.
    frames, audio = np.full((45, 64, 64, 3), 255, np.uint8), create_tone(3)
    for start, duration in segments:
        frames[round(15 * start) : round(15 * (start + duration))] = 0
        audio[round(SAMPLE_RATE * start) : round(SAMPLE_RATE * (start + duration))] = 0
    write_video("a.mov", frames, audio_codec=audio_codec, audio=audio)
    replace_edit_lists("a.mov", segments)
    status, records, errors = detect("a.mov", "--draw", "out", "--keep-sound")
    assert (status, errors, len(records)) == (0, "", 15)
    stored_frames = read_video("out/a.mov.mp4", ignore_editlist="1")
    assert len(stored_frames) == 15 and max(to_rgb(frame).max() for frame in stored_frames) < 5
    played_count, stored_count = (
        (abs(read_audio("out/a.mov.mp4", ignore_editlist=flag)) > 0.1).sum() for flag in ("0", "1")
    )
    # FFmpeg starts each edit after the first at a packet boundary, in players too.
    assert played_count < (20 if len(segments) == 1 else 1024)
    # AAC that is trimmed only at its end is remuxed, and its last packet is stored whole.
    is_remuxed = audio_codec == "aac" and segments == [(0, 1)]
    assert stored_count < played_count + (1024 if is_remuxed else 20)
    assert read_durations("out/a.mov.mp4") == pytest.approx([1])
    assert read_durations("out/a.mov.mp4", "audio") == pytest.approx([1], abs=0.03)


def test_second_video_stream_is_reported(detect, clip):
    with av.open("a.mp4", "w") as container:
        streams = [container.add_stream("libx264", 15, width=256, height=240) for _ in range(2)]
        for stream in streams:
            for pixels in clip:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))))
            container.mux(stream.encode(None))
    status, records, errors = detect("a.mp4", "--draw", "out")
    assert status == 1 and "video stream 1 was skipped" in errors
    assert len(records) == len(read_video("out/a.mp4")) == 12


def test_unsupported_codec_is_reported_in_directory_scan(detect, clip):
    os.mkdir("in")
    data = Path(write_video("a.avi", clip, "mpeg4")).read_bytes()
    Path("in/no suffix").write_bytes(data.replace(b"FMP4", b"ZZZZ"))
    status, _, errors = detect("in")
    assert status == 1 and "no suffix: unsupported video codec" in errors


def test_old_pyav_is_reported_only_for_videos(detect, clip, monkeypatch):
    os.mkdir("in")
    Image.fromarray(clip[0]).save("in/a.png")
    Path("in/notes.txt").write_text("not a video")
    write_video("a.mp4", clip[:2])
    monkeypatch.setattr(av, "__version__", "14.2.0")
    assert detect("in")[0] == 0
    status, _, errors = detect("a.mp4")
    assert status == 1 and "PyAV 19.2 or later, but 14.2.0 is installed: pip install 'edgeface[video]'" in errors


def test_corrupt_frame_is_skipped_and_reported(detect, clip):
    data = bytearray(Path(write_video("a.avi", clip, "mjpeg", pixel_format="yuvj420p")).read_bytes())
    with av.open("a.avi") as container:
        packet = list(container.demux())[6]
        start = data.index(bytes(packet), packet.pos)
        data[start : start + packet.size] = bytes(packet.size)
    Path("a.avi").write_bytes(data)
    status, records, errors = detect("a.avi", "--blur", "out")
    assert status == 1 and "corrupt frames: 6" in errors
    assert [record["frame"] for record in records] == [*range(6), *range(7, 12)]
    assert len(read_video("out/a.avi.mp4")) == 11 and read_durations("out/a.avi.mp4") == pytest.approx([0.8])


@pytest.mark.parametrize("fraction", [0.5, 0.72])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv", "a.ts", "a.h264"])
def test_truncated_video_is_processed_and_reported(detect, clip, name, fraction):
    noisy = np.random.default_rng(0).normal(clip * 2, 12).clip(0, 255).astype(np.uint8)
    options = {"options": {"movflags": "faststart"}} if name == "a.mp4" else {}
    data = Path(write_video(name, noisy, **options)).read_bytes()
    assert detect(name)[0] == 0
    Path(name).write_bytes(data[: int(len(data) * fraction)])
    status, records, errors = detect(name, "--draw", "out")
    assert status == 1 and ("truncated" in errors or "corrupt" in errors)
    assert 3 < len(records) == len(read_video(find_only_video("out"))) < 24


def test_shared_sample_videos(detect, shared):
    names = ["camera.h264", "cropped-video.mov", "mirrored.mp4", "recorder.ts", "sound.mp4", "trimmed-sound.mp4"]
    names += ["wide-pixels.mp4", "one-bad-frame.avi"]
    os.mkdir("in")
    for name in names:
        shutil.copy(shared / "data/awkward" / name, "in")
    status, records, errors = detect("in", "--draw", "out", "--keep-sound")
    assert (status, errors) == (1, "edgeface: in/one-bad-frame.avi: corrupt frames: 6\n")
    assert [len(record["faces"]) for record in records] == [1] * (12 * len(names) - 1)
    assert len(os.listdir("out")) == len(names)
