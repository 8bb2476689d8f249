"""Fast face detection on small CPUs."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

# In a checkout this directory shadows the installed package, which has the compiled core and the models.
__path__ = pkgutil.extend_path(__path__, __name__)

from edgeface.detector import Detector
from edgeface.faces import Face, Faces
from edgeface.inference.model_files import ModelError
from edgeface.io.video_source import VideoFrame, VideoSource
from edgeface.io.yuv import from_nv12, from_yuv420, from_yuv422
from edgeface.ops.integral_image import integral_image
from edgeface.ops.nms import nms
from edgeface.pipelines.conversions import to_face_detector_yn, to_normalized_boxes
from edgeface.tracker import Tracker, Visit

if TYPE_CHECKING:
    from edgeface.pipelines.anonymizer import AnonymizationResult, Anonymizer
    from edgeface.pipelines.edits import Edit

_LAZY_MODULES = {
    "AnonymizationResult": "edgeface.pipelines.anonymizer",
    "Anonymizer": "edgeface.pipelines.anonymizer",
    "Edit": "edgeface.pipelines.edits",
}
"""The modules of the public names that are imported on first use, because they load Pillow and the batch pipeline."""

__version__ = "0.3.0"
__all__ = [
    "AnonymizationResult",
    "Anonymizer",
    "Detector",
    "Edit",
    "Face",
    "Faces",
    "ModelError",
    "Tracker",
    "VideoFrame",
    "VideoSource",
    "Visit",
    "from_nv12",
    "from_yuv420",
    "from_yuv422",
    "integral_image",
    "nms",
    "to_face_detector_yn",
    "to_normalized_boxes",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
