"""Viola-Jones: boosted stumps of Haar features in a variance-normalized 24x24 window."""

from edgeface.detectors.boosted_templates import BoostedTemplateStage, TemplatePose


class ViolaJones(BoostedTemplateStage):
    model_name = "vj"
    uses_haar_features = True
    poses = (TemplatePose("frontal"),)
