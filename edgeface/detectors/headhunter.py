"""HeadHunter: boosted depth-2 trees of integral channel features, in five rigid templates."""

from edgeface.detectors.boosted_templates import BoostedTemplateStage, TemplatePose


class HeadHunter(BoostedTemplateStage):
    model_name = "headhunter"
    uses_haar_features = False
    min_face_scale = 1.125
    poses = (
        TemplatePose("frontal"),
        TemplatePose("side", add_mirrored=True),
        TemplatePose("rolled", add_mirrored=True),
    )
