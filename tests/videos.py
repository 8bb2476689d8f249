"""Creation and inspection of test videos with PyAV alone."""

import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

SAMPLE_RATE = 48_000
PORTRAIT_FACE_BOX = [82, 68, 167, 174]
SLOW_DETECTOR = ["--detector", "videos:detect_slowly"]


def write_video(
    path,
    frames,
    codec="libx264",
    *,
    rate=15,
    pixel_format="yuv420p",
    audio_codec=None,
    audio=None,
    prepare=None,
    **options,
):
    """Write RGB `frames` to `path`, and return `path`.

    Args:
        audio: Mono int16 samples at `SAMPLE_RATE` for `audio_codec`. By default, a tone as long as the video.
        prepare: Called with the video stream before encoding starts.
        options: Passed to `av.open`.
    """
    with av.open(f"file:{path}", "w", **options) as container:
        stream = container.add_stream(codec, rate)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = pixel_format
        stream.cctx.bit_rate = 0 if codec == "libx264" else 2_000_000
        if prepare:
            prepare(stream)
        if audio_codec:
            audio_stream = container.add_stream(audio_codec, SAMPLE_RATE, layout="mono")
            samples = create_tone(len(frames) / rate) if audio is None else audio
            audio_frame = av.AudioFrame.from_ndarray(samples[None], layout="mono")
            audio_frame.sample_rate, audio_frame.pts = SAMPLE_RATE, 0
            container.mux([*audio_stream.encode(audio_frame), *audio_stream.encode(None)])
        matrix = {1: "ITU709", 9: "BT2020"}.get(stream.cctx.colorspace)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels), "rgba" if pixels.shape[2] == 4 else "rgb24"
            )
            frame = frame.reformat(
                format=pixel_format, dst_colorspace=matrix, dst_color_range=stream.cctx.color_range or None
            )
            frame.pts, frame.time_base = index, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def create_tone(duration):
    """Return `duration` seconds of int16 samples, whose standard deviation is 0.19 of full scale."""
    return (9000 * np.sin(np.arange(round(duration * SAMPLE_RATE)) / 9)).astype(np.int16)


def read_video(path, **options):
    """Return the `av.VideoFrame`s of the first video stream. `options` go to the demuxer."""
    with av.open(f"file:{path}", container_options=options) as container:
        return list(container.decode(video=0))


def read_audio(path, **options):
    """Return the float samples of the first audio stream's first channel. `options` go to the demuxer."""
    with av.open(f"file:{path}", container_options=options) as container:
        return np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)])


def read_durations(path, stream_type="video"):
    """Return the duration in seconds of each stream of the type."""
    with av.open(f"file:{path}") as container:
        return [float(stream.duration * stream.time_base) for stream in container.streams if stream.type == stream_type]


def find_only_video(directory):
    """Return the path of the only MP4 file in `directory`. A live source's output has a timestamp in its name."""
    (path,) = Path(directory).glob("*.mp4")
    return path


def crop_portrait(sample_image):
    """Return a 256x240 frame of the sample photo, with the face at `PORTRAIT_FACE_BOX`."""
    return sample_image[:240, 100:356]


def detect_slowly(image):
    """A custom detector that takes 0.1 s and finds nothing."""
    time.sleep(0.1)
    return [], []
