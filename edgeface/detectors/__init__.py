"""The named detectors. To add one, write a module with a `Stage` subclass and list it in `REGISTRY`."""

from __future__ import annotations

import pkgutil

from edgeface.detectors.stage import Stage
from edgeface.utils.validation import check_choice

REGISTRY = {
    "npd": "edgeface.detectors.npd:Npd",
    "mtcnn": "edgeface.detectors.mtcnn:Mtcnn",
    "headhunter": "edgeface.detectors.headhunter:HeadHunter",
    "hr": "edgeface.detectors.hr:Hr",
    "vj": "edgeface.detectors.vj:ViolaJones",
    "hog": "edgeface.detectors.hog:Hog",
    "fcn": "edgeface.detectors.fcn:Fcn",
    "dpm": "edgeface.detectors.dpm:Dpm",
}


def get_stage_class(name: str) -> type[Stage]:
    """Import and return the class of the detector `name`, which is a key of `REGISTRY`."""
    check_choice("detector", name, REGISTRY)
    return pkgutil.resolve_name(REGISTRY[name])
