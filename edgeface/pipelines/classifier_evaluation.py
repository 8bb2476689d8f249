"""Training and evaluation of several classifiers on the face classification benchmark."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeface.classification import patches
from edgeface.classification.baselines import BASELINES
from edgeface.classification.scoring import Classifier, evaluate_classifier
from edgeface.classification.trees import BoostedTreeClassifier
from edgeface.evaluation.benchmark import EvaluationReport
from edgeface.utils.importing import import_callable
from edgeface.utils.validation import check_choice, check_number


@dataclass(frozen=True, kw_only=True)
class ClassifierOptions:
    """The classifiers to evaluate. If neither sequence has an element, all baselines are evaluated."""

    classifier_names: Sequence[str] = ()
    """Keys of `BASELINES`, or "MODULE:CLASS" references."""
    feature_extractors: Sequence[str] = ()
    """References of the form "MODULE:FUNCTION". Each is evaluated with boosted trees."""
    effort: float = 1.0
    """Scales the number of trees, samples and training steps."""

    def __post_init__(self) -> None:
        check_number("--effort", self.effort, 0.001, 100)


def evaluate_classifiers(directory: Path, options: ClassifierOptions) -> EvaluationReport:
    """Train each classifier on the training split in `directory`, and evaluate it on the test split."""
    train, test = patches.load(directory)
    report = EvaluationReport()
    for name, classifier in _create_classifiers(options).items():
        metrics, curve = evaluate_classifier(classifier, train, test)
        report.rows.append({"classifier": name, **metrics})
        report.curves[name] = [curve]
    return report


def _create_classifiers(options: ClassifierOptions) -> dict[str, Classifier]:
    names = options.classifier_names if options.classifier_names or options.feature_extractors else list(BASELINES)
    classifiers = {name: _create_classifier(name, options.effort) for name in names}
    for reference in options.feature_extractors:
        classifiers[reference] = BoostedTreeClassifier(import_callable(reference), options.effort)
    return classifiers


def _create_classifier(name: str, effort: float) -> Classifier:
    if ":" not in name:
        check_choice("classifier", name, BASELINES)
        return BASELINES[name](effort)
    classifier = import_callable(name)()
    if not (hasattr(classifier, "fit") and hasattr(classifier, "decision_function")):
        raise ValueError(f"{name} needs the methods fit(patches, labels) and decision_function(patches)")
    return classifier
