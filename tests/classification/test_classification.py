"""The face classification benchmark."""

import json

import numpy as np
import pytest

from edgeface.classification import features, patches
from edgeface.classification.baselines import BASELINES
from edgeface.classification.scoring import evaluate_classifier
from edgeface.cli import main
from edgeface.datasets.annotations import AnnotatedImage
from edgeface.datasets.label_discovery import read_labels
from edgeface.faces import Faces
from edgeface.io.frames import load_rgb
from edgeface.ops.boxes import build_boxes_from_centers


@pytest.fixture(scope="module")
def patch_directory(synthetic_dataset, tmp_path_factory):
    """A patch dataset with four boxes near each image's face and sixteen random boxes."""
    images, rng = read_labels(synthetic_dataset / "labels.json"), np.random.default_rng(0)
    boxes_by_pixels = {load_rgb(image.path).tobytes(): image.boxes for image in images}

    def generate_proposals(rgb):
        random_boxes = build_boxes_from_centers(rng.uniform(25, 100, (16, 2)), rng.uniform(20, 50, (16, 2)))
        face_boxes = boxes_by_pixels[rgb.tobytes()] + rng.normal(0, 2, (4, 4))
        return Faces(np.vstack([face_boxes, random_boxes]).clip(0, 128), np.ones(20))

    directory = tmp_path_factory.mktemp("patches")
    patches.build_patch_dataset(directory, images, generate_proposals, max_proposals=300, job_count=1)
    return directory


def extract_redness(batch):
    centers = batch[:, 4:20, 4:20].astype(float)
    return (centers[..., 0] - centers[..., 2]).reshape(len(batch), -1)


def extract_nan(batch):
    return np.full((len(batch), 3), np.nan)


class NegatedRednessClassifier:
    def fit(self, batch, labels):
        assert isinstance(batch, np.memmap)
        assert labels.dtype == bool

    def decision_function(self, batch):
        return -extract_redness(batch).mean(axis=1)


class FirstPixelClassifier:
    def fit(self, batch, labels):
        pass

    def decision_function(self, batch):
        return batch[:, 0, 0, 0]


def test_proposal_labels_match_worked_example():
    image = AnnotatedImage.from_boxes(None, np.array([[0, 0, 10, 10], [50, 0, 60, 10]]))
    image.ignored[1] = True
    proposals = np.array([[0, 0, 10, height] for height in (6, 4, 2)] + [[50, 0, 60, 10]])
    boxes, labels = patches.label_proposals(proposals, image)
    assert boxes[:, 3].tolist() == [6, 2]
    assert labels.tolist() == [True, False]


def test_roc_metrics_match_worked_example():
    split = patches.PatchSplit(np.array([3, 2, 2, 1]).reshape(4, 1, 1, 1), np.array([True, True, False, False]))
    metrics, curve = evaluate_classifier(FirstPixelClassifier(), split, split)
    assert curve.x.tolist() == [0, 0, 0.5, 1]
    assert curve.y.tolist() == [0, 0.5, 1, 1]
    assert (metrics["TPR at 1.0% FPR"], metrics["AUC"]) == (0.5, 0.875)


@pytest.fixture
def random_patches():
    return np.random.default_rng(0).integers(0, 256, (2, 24, 24, 3), np.uint8)


def test_last_mblbp_code_compares_the_largest_blocks(random_patches):
    codes = features.extract_mblbp(random_patches)
    block_sums = features.convert_to_gray(random_patches)[1].astype(int).reshape(3, 8, 3, 8).sum(axis=(1, 3))
    bits = [block_sums[position] >= block_sums[1, 1] for position in features.NEIGHBOR_POSITIONS]
    assert codes.shape == (2, 8464)
    assert codes[1, -1] == np.packbits(bits)[0]


def test_lbp_histograms_count_every_pixel_of_a_window(random_patches):
    assert features.UNIFORM_PATTERN_BINS.max() == 58
    assert (features.extract_lbp(random_patches).reshape(2, 25, 59).sum(axis=2) == 36).all()


def test_siltp_code_matches_worked_example():
    gray = np.array([[[0, 100, 0], [69, 100, 131], [0, 129, 0]]], float)
    assert features.compute_siltp_codes(gray, 1)[0, 1, 1] == 1 * 3 + 2


def test_lomo_of_a_uniform_patch_has_one_bin_per_histogram():
    lomo = features.extract_lomo(np.full((1, 24, 24, 3), 90, np.uint8))
    assert lomo.shape == (1, 4 * 674)
    assert lomo[lomo > 0].tolist() == [100] * 12


def test_classify_evaluates_baselines_and_user_code(patch_directory, tmp_path, capsys):
    user_classifier, plot_path = "test_classification:NegatedRednessClassifier", tmp_path / "roc.png"
    command = ["classify", str(patch_directory), "--effort", "0.03", "--json", "--plot", str(plot_path)]
    command += ["--classifier", *BASELINES, user_classifier, "--features", "test_classification:extract_redness"]
    assert main(command) == 0
    rows = {row["classifier"]: row for row in json.loads(capsys.readouterr().out)}
    assert rows.pop(user_classifier)["AUC"] < 0.2
    assert len(rows) == 8
    assert all(row["AUC"] > 0.95 and row["kB"] > 1 for row in rows.values()), rows
    assert plot_path.is_file()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--classifier", "svm"], "choose from linear"),
        (["--classifier", "builtins:dict"], "needs the methods"),
        (["--features", "test_classification:extract_nan"], "not finite"),
        (["--features", "numpy:sum"], "must have the shape"),
    ],
)
def test_invalid_classifier_error_names_the_cause(patch_directory, capsys, options, message):
    assert main(["classify", str(patch_directory), *options]) == 2
    assert message in capsys.readouterr().err


def test_patches_splits_by_image_and_does_not_overwrite(shared, tmp_path, capsys):
    command = ["patches", "fddb", str(shared / "data/fddb"), "--every", "500", "--most", "40", "--out", str(tmp_path)]
    assert main(command) == 0
    manifest = json.loads(capsys.readouterr().out)
    for name, split in zip(patches.SPLIT_NAMES, patches.load(tmp_path)):
        assert manifest[name] == {"photos": 3, "patches": len(split.patches), "faces": split.labels.sum()}
        assert 3 <= split.labels.sum() < len(split.labels) <= 120
    assert main(command) == 2
    assert "already contains" in capsys.readouterr().err
    (tmp_path / "test.patches").write_bytes(b"truncated")
    assert main(["classify", str(tmp_path)]) == 2
    assert "not a complete output directory" in capsys.readouterr().err
