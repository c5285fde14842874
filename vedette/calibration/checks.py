"""Which of a bundle's scores get a threshold."""

from vedette.bundle import ENSEMBLE_CHECKS, Check, Manifest
from vedette.calibration.metrics import auroc
from vedette.runtime.cascade.outcome import Scores


def guards(manifest: Manifest) -> list[Check]:
    return [check for check in manifest.checks if check not in ENSEMBLE_CHECKS]


def thresholded(manifest: Manifest, known: Scores, unknown: Scores) -> list[Check]:
    """Only Objectosphere makes the magnitude mean something, so other members get whichever score separates best."""
    if manifest.objectosphere:
        return [*guards(manifest), "magnitude", "familiarity"]
    if manifest.fitted_frames:  # so it has a distance
        return [*guards(manifest), "familiarity"]
    return [*guards(manifest), max(ENSEMBLE_CHECKS, key=lambda check: auroc(known[check], unknown[check]))]
