"""Crop datasets, augmentation and pseudo-labels."""

import numpy as np
import pytest
from conftest import LANDMARKS, generate_synthetic_image

from edgeface.ops.boxes import compute_box_centers, compute_box_iou
from edgeface.training.data.augmentation import AugmentationConfig
from edgeface.training.data.crop_dataset import CropDataset, extract_crop
from edgeface.training.data.teacher import Teacher


@pytest.fixture
def rng():
    return np.random.default_rng(2)


@pytest.fixture
def single_face_dataset(tmp_path, rng):
    image, box, landmarks = generate_synthetic_image(rng)
    return CropDataset.open_or_create(tmp_path / "faces", [extract_crop(image, box, 2.8, landmarks)])


def test_occluders_often_cover_the_mouth_but_never_both_eyes(single_face_dataset, rng):
    config = AugmentationConfig(shift=0, zoom=0, roll=0, distortion=0, hard_augmentation_scale=1)
    samples = single_face_dataset.sample_augmentations(np.zeros(600, int), config, rng)
    (record,) = single_face_dataset.records
    is_untruncated = (samples.image_regions == record["image_region"]).all(1)
    half_planes = samples.occluders[samples.occluders.any(1) & is_untruncated, :6].reshape(-1, 2, 3)
    is_occluded = (half_planes[..., :2] @ record["landmarks"].T > half_planes[..., 2:]).any(1)
    assert len(is_occluded) > 25
    assert not is_occluded[:, :2].all(1).any()
    assert is_occluded[:, 3:].all(1).mean() > 0.4


def test_augmented_landmarks_match_the_rendered_pixels(single_face_dataset, rng):
    config = AugmentationConfig(shift=0.05, zoom=0.1, roll=40, uniform=True, distortion=0)
    samples = single_face_dataset.sample_augmentations(np.zeros(200, int), config, rng)
    rows = single_face_dataset.render(
        samples, face_size=40, window=(32, 32), input_format="cells", distortion=0, rng=rng
    )
    luma = rows.reshape(-1, 32, 32, 8)[..., :4].mean(3)
    x, y = (samples.landmarks * 20 + 16).astype(int).transpose(2, 0, 1)
    assert luma[np.arange(200)[:, None], y, x].max() < 110  # The synthetic landmarks are dark dots.
    assert (samples.landmarks[:, 0, 0] < samples.landmarks[:, 1, 0]).all()
    assert abs(samples.landmarks[:, 2] - compute_box_centers(samples.boxes)).max() < 0.11


def test_dataset_with_another_record_layout_is_rejected(tmp_path):
    np.save(tmp_path / "faces.npy", np.zeros(1, [("picture", np.int64, 4)]))
    with pytest.raises(ValueError, match="another version"):
        CropDataset(tmp_path / "faces")


def test_teacher_labels_the_sample_face(shared, sample_image, faces):
    labels = Teacher(shared / "check" / "yunet_n.onnx").label_image("sample", sample_image)
    assert compute_box_iou(labels.boxes[~labels.ignored], faces.xyxy).item() > 0.75
    np.testing.assert_allclose(labels.landmarks[~labels.ignored], LANDMARKS, atol=5)
