"""How good a model's answers are, beside those of a baseline."""

from collections.abc import Mapping, Sequence

import numpy as np

from mlpkit.data.decoding import Classes, Coded, Decoding
from mlpkit.data.encoding import Baseline
from mlpkit.reporting.words import amount, cut

MATRIX_CLASSES = 20  # With more, a confusion matrix is too wide to read.
LISTED_CLASSES = 40
NAME_WIDTH = 30


class Confusion:
    """Counts answers a batch at a time. `counts` is (actual, predicted).

    The baseline always answers the class `majority`, by default the commonest actual one.
    """

    def __init__(self, names: Sequence[object], majority: int | None = None) -> None:
        self.names, self.majority = [cut(name, NAME_WIDTH) for name in names], majority
        self.counts = np.zeros((len(names), len(names)), np.int64)

    def add(self, actual: np.ndarray, answers: np.ndarray, _: Baseline | None = None) -> None:
        """actual: class numbers (rows,). answers: probabilities (rows, classes)."""
        np.add.at(self.counts, (actual, answers.argmax(1)), 1)

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    def __str__(self) -> str:
        hits, actual, predicted = self.counts.diagonal(), self.counts.sum(1), self.counts.sum(0)
        majority = int(actual.argmax()) if self.majority is None else self.majority
        headline = (
            f"Accuracy {hits.sum() / self.rows:.1%}. Baseline {actual[majority] / self.rows:.1%}, "
            f"by always answering the majority class, {self.names[majority]}."
        )
        whole = len(self.names) <= MATRIX_CLASSES
        shown = np.sort(np.argsort(-actual, kind="stable")[:LISTED_CLASSES])
        table = [
            ["actual \\ predicted" if whole else "class", *self.names * whole, "rows", "precision", "recall"]
        ]
        table += [
            [
                self.names[i],
                *map(str, self.counts[i] if whole else ()),
                str(actual[i]),
                *(f"{hits[i] / total[i]:.1%}" if total[i] else "-" for total in (predicted, actual)),
            ]
            for i in shown
        ]
        more = f"\nand {len(self.names) - len(shown):,} rarer classes" * (len(shown) < len(self.names))
        return f"{headline}\n{_aligned(table)}{more}"


class Hits:
    """Counts the right answers for each of several coded labels, a batch at a time."""

    def __init__(self, labels: Mapping[str, Sequence[str]]) -> None:
        self.labels, self.rows = labels, 0
        self.hits = np.zeros(len(labels), np.int64)
        self.counts = [np.zeros(len(own), np.int64) for own in labels.values()]

    def add(self, actual: np.ndarray, answers: np.ndarray, _: Baseline | None = None) -> None:
        """Each is (rows, labels), as places."""
        self.rows += len(actual)
        self.hits += (actual == answers).sum(0)
        for counts, places in zip(self.counts, actual.T, strict=True):
            counts += np.bincount(places, minlength=len(counts))

    def __str__(self) -> str:
        table = [["", "accuracy", "baseline: always the commonest"]]
        for name, hits, counts in zip(self.labels, self.hits, self.counts, strict=True):
            table.append([name, f"{hits / self.rows:.1%}", f"{counts.max() / self.rows:.1%}"])
        return _aligned(table)


class Errors:
    """Sums regression errors a batch at a time. Unless given a baseline, it takes `mean`, one a target."""

    def __init__(self, names: Sequence[str], mean: Sequence[float]) -> None:
        self.names, self.mean = [cut(name, NAME_WIDTH) for name in names], np.array(mean)
        self.rows, self.baseline = 0, "the training mean"
        self.sums = np.zeros((3, 3, len(names)))  # (model, baseline or mean, power or sign, targets)

    def add(self, actual: np.ndarray, answers: np.ndarray, baseline: Baseline | None = None) -> None:
        """Each is (rows, targets), in the targets' units."""
        if baseline and not self.rows and len(actual):
            self.baseline, self.mean = baseline.name, actual[0]  # Any value near them gives their variance.
        self.rows += len(actual)
        guesses = (answers, baseline.values if baseline else self.mean, self.mean)
        for sums, errors in zip(self.sums, (guess - actual for guess in guesses), strict=True):
            sums += [errors.sum(0), np.abs(errors).sum(0), np.square(errors).sum(0)]

    def __str__(self) -> str:
        bias, absolute, square = (self.sums / self.rows).transpose(1, 0, 2)
        variance = square[2] - bias[2] ** 2
        table = [["", "MAE", "RMSE", "R²"]]
        for target, name in enumerate(self.names):
            for who, title in enumerate([name, f"  baseline: {self.baseline}"]):
                varies = variance[target] > 1e-12 * square[2, target]
                r2 = f"{1 - square[who, target] / variance[target]:.3f}" if varies else "-"
                table.append([title, amount(absolute[who, target]), amount(square[who, target] ** 0.5), r2])
        return _aligned(table)


Judgement = Confusion | Hits | Errors


def judge(decoding: Decoding, majority: int | None = None) -> Judgement:
    if isinstance(decoding, Coded):
        return Hits(decoding.labels)
    if isinstance(decoding, Classes):
        return Confusion(decoding.names, majority)
    return Errors(decoding.names, decoding.mean)


def _aligned(table: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table)
