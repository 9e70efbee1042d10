"""How good a model's answers are, beside those of a baseline that ignores the input."""

from collections.abc import Sequence

import numpy as np

from mlpkit.data.decoding import Classes, Decoding

MATRIX_CLASSES = 20  # With more, a confusion matrix is too wide to read.
LISTED_CLASSES = 40
NAME_WIDTH = 30


class Confusion:
    """Counts answers a batch at a time. `counts` is (actual, predicted).

    The baseline always answers the class `majority`, by default the commonest actual one.
    """

    def __init__(self, names: Sequence[object], majority: int | None = None) -> None:
        self.names, self.majority = [_printable(name) for name in names], majority
        self.counts = np.zeros((len(names), len(names)), np.int64)

    def add(self, actual: np.ndarray, answers: np.ndarray) -> None:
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


class Errors:
    """Sums regression errors a batch at a time. The baseline always answers `mean`, one for each target."""

    def __init__(self, names: Sequence[str], mean: Sequence[float]) -> None:
        self.names, self.mean = [_printable(name) for name in names], np.array(mean)
        self.rows = 0
        self.sums = np.zeros((2, 3, len(names)))  # (model or baseline, power or sign, targets)

    def add(self, actual: np.ndarray, answers: np.ndarray) -> None:
        """Each is (rows, targets), in the targets' units."""
        self.rows += len(actual)
        for sums, errors in zip(self.sums, (answers - actual, self.mean - actual), strict=True):
            sums += [errors.sum(0), np.abs(errors).sum(0), np.square(errors).sum(0)]

    def __str__(self) -> str:
        bias, absolute, square = (self.sums / self.rows).transpose(1, 0, 2)
        variance = square[1] - bias[1] ** 2
        table = [["", "MAE", "RMSE", "R²"]]
        for target, name in enumerate(self.names):
            for who, title in enumerate([name, "  baseline: the training mean"]):
                varies = variance[target] > 1e-12 * square[1, target]
                r2 = f"{1 - square[who, target] / variance[target]:.3f}" if varies else "-"
                table.append([title, _amount(absolute[who, target]), _amount(square[who, target] ** 0.5), r2])
        return _aligned(table)


def judge(decoding: Decoding, majority: int | None = None) -> Confusion | Errors:
    if isinstance(decoding, Classes):
        return Confusion(decoding.names, majority)
    return Errors(decoding.names, decoding.mean)


def _amount(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e15 else f"{value:.4g}"


def _printable(name: object) -> str:
    """Control characters in a user's labels must not reach a terminal."""
    return "".join(c if c.isprintable() else "?" for c in str(name)[:NAME_WIDTH])


def _aligned(table: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table)
