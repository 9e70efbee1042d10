"""The weather lecture's troubleshooting checklist, carried out. docs/diagnose.md gives each check's rule."""

from mlpkit.diagnosis.case import Case, Curves
from mlpkit.diagnosis.checklist import diagnose, glance, guess_idle, read_curves
from mlpkit.diagnosis.findings import Check, Remedy

__all__ = ["Case", "Check", "Curves", "Remedy", "diagnose", "glance", "guess_idle", "read_curves"]
