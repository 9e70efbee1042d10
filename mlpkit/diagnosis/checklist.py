"""The checks in the lecture's order: at a glance, or in full with trials of each remedy."""

import math
from dataclasses import replace

from mlpkit.diagnosis.capacity import examples, saturation, underfitting
from mlpkit.diagnosis.case import Case, Curves
from mlpkit.diagnosis.conflicts import conflicts, twins
from mlpkit.diagnosis.coverage import coverage
from mlpkit.diagnosis.curves import lower_rates, oscillation, overfitting, runaway
from mlpkit.diagnosis.findings import TITLES, Check
from mlpkit.diagnosis.probes import Prober

RATE_GAIN = 0.1  # Of the idle loss. Half as much will do if the loss also falls to a third.


def guess_idle(curves: Curves, outputs: int) -> float:
    """The loss of ignoring the inputs, without the data: the first epoch's, unless too high a rate blew that up.

    With classes or standardised targets, it is at most log 2 an output.
    """
    return max(min(curves["train_loss"][:1].sum(), math.log(2) * outputs), 1e-9)


def read_curves(curves: Curves, rows: int, held_rows: int, why: str, idle: float) -> list[Check]:
    """What the curves show of a run on `rows` and `held_rows` rows. The other checks are skipped, for `why`."""
    made = [oscillation(curves, idle, rows), runaway(curves, idle), overfitting(curves, idle, held_rows)]
    return list(({name: Check(name, "skipped", why) for name in TITLES} | _by_name(made)).values())


def glance(case: Case) -> list[Check]:
    """The checks that need no training. Their remedies are untried."""
    task = case.task
    why = "It takes a trained network." if not case.parts else "It takes further training."
    checks = _by_name(read_curves(case.curves, len(task.train), len(task.validation), why, case.idle_loss))
    if case.parts:
        checks |= _by_name([twins(case), saturation(case), examples(case), coverage(case)])
    return _explained(checks)


def diagnose(case: Case) -> list[Check]:
    """Every check. Each finding has the remedy that did best on the validation rows."""
    probe = Prober(case)
    if not probe.possible:
        return glance(case)
    if not case.parts and not case.curves.diverged and (network := probe({}).network):
        case = probe.case = case.with_network(network)
    checks = _by_name(glance(case))
    checks["rate"] = _rate(case, probe, checks["rate"], checks["oscillation"].found)
    cure = probe.remedy(list(checks["rate"].options)).changes if checks["rate"].found else {}
    if network := probe(cure).network:
        checks["conflicts"] = conflicts(case.with_network(network) if cure else case, probe, cure)
    if case.parts and not any(check.found for check in checks.values()):
        checks["underfitting"] = underfitting(case, probe)
    elif case.parts:
        checks["underfitting"] = Check("underfitting", "skipped", "Mend what was found first.")
    return [
        replace(check, tried=probe.remedy(list(check.options), check.name == "oscillation"))
        if check.found
        else check
        for check in _explained(checks)
    ]


def _rate(case: Case, probe: Prober, seen: Check, oscillates: bool) -> Check:
    """Too high a rate is one that a lower rate beats on the training rows, with no loss on the validation rows."""
    options = lower_rates(case.curves, 3, 10, 100)
    if seen.found:
        return replace(seen, options=[*seen.options, *options])
    before = probe({})
    if before.train_loss < RATE_GAIN / 2 or not case.curves.option("lr") or seen.verdict == "skipped":
        return seen
    gain = RATE_GAIN / 2 if oscillates else RATE_GAIN
    loss = before.train_loss
    wanted = max(min(loss - gain, 0.75 * loss), min(loss - RATE_GAIN / 2, loss / 3))
    better = [
        own
        for own in options
        if probe(own).train_loss < wanted and probe(own).val_loss < before.val_loss - RATE_GAIN / 4
    ]
    if not better:
        return replace(seen, evidence=f"No rate below {case.curves.option('lr'):g} did clearly better.")
    best = min(better, key=lambda own: probe(own).train_loss)
    outcome = (
        f"leaves a training loss of {loss * case.idle_loss:.3g}"
        if before.network is not None
        else "can diverge"
    )
    evidence = (
        f"A rate of {case.curves.option('lr'):g} {outcome}, and one of {best['optim.lr']:g} leaves "
        f"{probe(best).train_loss * case.idle_loss:.3g}."
    )
    return Check("rate", "found", evidence, "Lower the rate.", better)


def _explained(checks: dict[str, Check]) -> list[Check]:
    """Uncovered rows open a gap between training and validation too, which more rows of the same would not close."""
    if checks["coverage"].found and checks["examples"].found:
        checks["examples"] = Check("examples", "skipped", "Mend the coverage first.")
    return list(checks.values())


def _by_name(checks: list[Check]) -> dict[str, Check]:
    return {check.name: check for check in checks}
