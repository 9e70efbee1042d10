"""Genetic programming (Koza, 1992): breed an expression that gives each weight from its place in the network.

An expression is a tuple in prefix order, of function names, variable names and numbers. No text is ever run.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mlpkit.training.evolution.vectors import FARTHEST, elite, tournaments

Expression = tuple[str | float, ...]

# By name: the number of arguments, the function, and how it is written.
FUNCTIONS: dict[Any, tuple[int, Any, str]] = {
    "add": (2, np.add, "({} + {})"),
    "subtract": (2, np.subtract, "({} - {})"),
    "multiply": (2, np.multiply, "({} * {})"),
    "sin": (1, np.sin, "sin({})"),
    "tanh": (1, np.tanh, "tanh({})"),
}
VARIABLES = ("layer", "unit", "source", "bias", "place")
DEEPEST_START, LONGEST = 4, 100
CROSSOVER, REGROWTH, WAVES = 0.2, 0.1, 0.4  # Shares of the children. The rest have their numbers nudged.


def places(shapes: Sequence[Sequence[int]]) -> dict[str, np.ndarray]:
    """Each of VARIABLES for every weight of parameters with these shapes: name -> (weights,).

    `layer` counts matrices and vectors apart. `source` counts from 1, and is 0 for a bias. `place` counts
    all weights from 1.
    """
    layers, columns = {False: 0, True: 0}, []
    for shape in shapes:
        bias, size = len(shape) < 2, int(np.prod(shape))
        unit, source = np.divmod(np.arange(size), size // shape[0] if shape else 1)
        columns.append([np.full(size, layers[bias]), unit, source + (not bias), np.full(size, bias)])
        layers[bias] += 1
    table = np.hstack(columns).astype(float)
    return dict(zip(VARIABLES, [*table, np.arange(1.0, table.shape[1] + 1)], strict=True))


def evaluate(expression: Expression, variables: Mapping[Any, np.ndarray]) -> Any:
    stack: list[Any] = []
    for node in reversed(expression):
        if node in FUNCTIONS:
            arguments, function, _ = FUNCTIONS[node]
            stack.append(function(stack.pop(), stack.pop()) if arguments == 2 else function(stack.pop()))
        else:
            stack.append(variables.get(node, node))
    return stack[0]


def written(expression: Expression) -> str:
    def words(nodes: Iterator[str | float]) -> str:
        if (node := next(nodes)) not in FUNCTIONS:
            return str(node)
        arguments, _, form = FUNCTIONS[node]
        return form.format(*(words(nodes) for _ in range(arguments)))

    return words(iter(expression))


class GeneticProgramming:
    """Tournaments and an elite. A child takes a subtree from another parent, grows one, or has a number nudged.

    Or it adds a wave, a * sin(b * place), to a subtree. Small trees give the units of a layer much the same
    weights, and without waves the search seldom gets them to differ.
    """

    def __init__(self, shapes: Sequence[Sequence[int]], candidates: int, spread: float, seed: int) -> None:
        self.generator, self.spread, self.variables = np.random.default_rng(seed), spread, places(shapes)
        self.expressions = [self._grown(2 + place % (DEEPEST_START - 1)) for place in range(candidates)]

    def ask(self) -> np.ndarray:
        weights = np.empty((len(self.expressions), len(self.variables["layer"])))
        with np.errstate(all="ignore"):
            for own, expression in zip(weights, self.expressions, strict=True):
                own[:] = evaluate(expression, self.variables)
        return np.nan_to_num(weights).clip(-FARTHEST, FARTHEST)

    def tell(self, losses: np.ndarray) -> None:
        old = self.expressions
        kept = [old[place] for place in elite(losses)]
        pairs = tournaments(losses, 2 * (len(old) - len(kept)), self.generator).reshape(-1, 2)
        self.expressions = kept + [self._child(old[mother], old[father]) for mother, father in pairs]

    def _child(self, mother: Expression, father: Expression) -> Expression:
        draw = self.generator.random()
        numbers = [place for place, node in enumerate(mother) if isinstance(node, float)]
        if draw > CROSSOVER + REGROWTH + WAVES and numbers:
            place = self._any(numbers)
            step = self.generator.normal(0, self.spread * 10 ** -self.generator.uniform(0, 2))
            return (*mother[:place], round(float(mother[place]) + step, 4), *mother[place + 1 :])
        cut = self._subtree(mother)
        if draw < CROSSOVER:
            graft = father[self._subtree(father)]
        elif draw < CROSSOVER + REGROWTH:
            graft = self._grown(3)
        else:
            height, pace = self.generator.normal(0, 2 * self.spread), self.generator.uniform(0, np.pi)
            wave = ("multiply", round(height, 4), "sin", "multiply", round(pace, 4), "place")
            cut = slice(0, len(mother)) if self.generator.random() < 0.5 else cut
            graft = ("add", *mother[cut], *wave)
        child = mother[: cut.start] + graft + mother[cut.stop :]
        return child if len(child) <= LONGEST else self._grown(DEEPEST_START)

    def _grown(self, depth: int) -> Expression:
        if depth and self.generator.random() < 0.85:
            name = self._any(list(FUNCTIONS))
            return (name, *(node for _ in range(FUNCTIONS[name][0]) for node in self._grown(depth - 1)))
        if self.generator.random() < 0.6:
            return (self._any(VARIABLES),)
        return (round(self.generator.normal(0, 3 * self.spread), 4),)

    def _subtree(self, expression: Expression) -> slice:
        start = end = self._any(range(len(expression)))
        wanted = 1
        while wanted:
            wanted += FUNCTIONS.get(expression[end], (0,))[0] - 1
            end += 1
        return slice(start, end)

    def _any(self, items: Sequence[Any]) -> Any:
        return items[int(self.generator.random() * len(items))]
