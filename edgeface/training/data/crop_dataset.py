"""A memory-mapped dataset of image crops, from which augmented samples are rendered for each batch."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from edgeface import _training
from edgeface.ops.boxes import build_boxes_from_centers, compute_box_centers, compute_face_sizes
from edgeface.training.data.augmentation import AugmentationConfig, AugmentedSamples, sample_augmentations
from edgeface.utils.atomic_write import write_atomically

MIN_STORED_FACE_SIZE = 30
"""A crop is downscaled by the largest power of two that leaves its face at least this size, in pixels."""

MIN_CONFIDENT_LABEL = 0.66
"""A face with a lower soft label is used only by losses that accept soft targets."""

RECORD_DTYPE = np.dtype(
    [
        ("image_region", np.int64, 4),  # byte offset, width, height and row stride
        ("box", np.float32, 4),  # xyxy, in pixels of the stored crop
        ("landmarks", np.float32, (5, 2)),
        ("landmark_weight", np.float32),  # in the landmark loss
        ("sampling_weight", np.float32),
        ("soft_label", np.float32),  # the probability that the box is a face
        ("held_out", bool),
    ]
)

type InputFormat = Literal["cells", "evened", "npd"]
"""What the renderer outputs for each cell of 2x2 pixels: 8 bytes of luma and chroma ("cells"), the same with the
brightness and contrast of each sample normalized ("evened"), or NPD's features ("npd")."""


class CropSample(NamedTuple):
    pixels: np.ndarray
    """(H, W, 3) uint8 RGB."""
    record: np.ndarray
    """A scalar array of `RECORD_DTYPE`."""


def extract_crop(
    image: Image.Image, box: np.ndarray, crop_scale: float, landmarks: np.ndarray | float = np.nan
) -> CropSample:
    """Crop a square around a box, clip it to the image, and downscale it for storage.

    Args:
        box: (4,) xyxy box in pixels.
        crop_scale: The side of the square, in face sizes.
        landmarks: (5, 2) landmarks in pixels, or NaN.
    """
    face_size = float(compute_face_sizes(box))
    downscale_factor = 1 << max(int(face_size / MIN_STORED_FACE_SIZE).bit_length() - 1, 0)
    square = build_boxes_from_centers(compute_box_centers(box), np.full(2, face_size * crop_scale))
    left, top = np.clip(square[:2], 0, np.subtract(image.size, 1)).astype(int).tolist()
    right, bottom = np.clip(np.ceil(square[2:]), (left + 1, top + 1), image.size).astype(int).tolist()
    pixels = np.asarray(image.reduce(downscale_factor, (left, top, right, bottom)))

    height, width = pixels.shape[:2]
    record = np.zeros((), RECORD_DTYPE)
    record["image_region"] = 0, width, height, 3 * width
    record["box"] = (box - (left, top, left, top)) / downscale_factor
    record["landmarks"] = np.subtract(landmarks, (left, top)) / downscale_factor
    record["sampling_weight"] = record["soft_label"] = 1
    return CropSample(pixels, record)


class CropDataset:
    """Crops stored in two files: the pixels in `PATH.pixels`, and one record for each crop in `PATH.npy`."""

    def __init__(self, path: Path) -> None:
        self.records: np.ndarray = np.load(path.with_suffix(".npy"))
        if self.records.dtype != RECORD_DTYPE:
            raise ValueError(f"{path}.npy was written by another version of edgeface: train in a new work directory")
        self._pixels = np.memmap(path.with_suffix(".pixels"), np.uint8, "r")

    def __len__(self) -> int:
        return len(self.records)

    @classmethod
    def open_or_create(cls, path: Path, crops: Iterable[CropSample], allow_empty: bool = False) -> CropDataset:
        """Open the dataset at `path`. `crops` is consumed only if the dataset does not exist yet."""
        if not path.with_suffix(".npy").exists():
            record_bytes = bytearray()
            with path.with_suffix(".pixels").open("wb") as file:
                for pixels, record in crops:
                    record["image_region"][0] = file.tell()
                    file.write(pixels.tobytes())
                    record_bytes += record.tobytes()
                file.write(b"\0")  # An empty file cannot be memory-mapped.
            if not record_bytes and not allow_empty:
                raise ValueError(f"the images gave no samples for the dataset {path.name!r}: add more images")
            with write_atomically(path.with_suffix(".npy")) as temporary_path:
                np.save(temporary_path, np.frombuffer(record_bytes, RECORD_DTYPE))
        return cls(path)

    def compute_sampling_weights(self, held_out: bool = False, include_low_confidence: bool = False) -> np.ndarray:
        """Return (N,) sampling weights that are zero outside the training split, or outside the held-out split.

        If the requested split is empty, the whole dataset is used. Crops with a soft label below `MIN_CONFIDENT_LABEL`
        have a weight of zero unless `include_low_confidence` is set.
        """
        is_in_split = self.records["held_out"] == held_out
        weights = self.records["sampling_weight"] * (is_in_split if is_in_split.any() else 1.0)
        if include_low_confidence:
            return weights
        return weights * (self.records["soft_label"] >= MIN_CONFIDENT_LABEL)

    def sample_augmentations(
        self,
        indices: np.ndarray,
        config: AugmentationConfig,
        rng: np.random.Generator,
        mirror_signs: np.ndarray | None = None,
    ) -> AugmentedSamples:
        """Apply `augmentation.sample_augmentations` to the records at `indices`."""
        return sample_augmentations(self.records[indices], config, rng, mirror_signs)

    def render(
        self,
        samples: AugmentedSamples,
        *,
        face_size: float | np.ndarray,
        window: tuple[int, int],
        input_format: InputFormat,
        distortion: float,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Render N samples, and return one row of uint8 values for each.

        Args:
            face_size: The size of a face in the output, in pixels: one value, or (N,) values.
            window: The output's columns and rows, in cells of 2x2 pixels.
            distortion: Multiplies the probabilities of the photometric distortions.
        """
        poses = samples.poses.copy()
        poses[:, 2] /= face_size
        seed = int(rng.integers(2**63))
        return _training.render_samples(
            self._pixels, samples.image_regions, poses, samples.occluders, *window, input_format, distortion, seed
        )
