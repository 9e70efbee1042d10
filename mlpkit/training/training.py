"""Training a population: set it up, advance it a span at a time, and hand back the result."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mlpkit.engines import MOMENTS, Engine, Examples, Recipe, Rows, Span, chance, choose
from mlpkit.errors import InputError, check_count
from mlpkit.networks import Population
from mlpkit.training.examples import Coding, as_numbers, class_weights, make_examples, make_rows, weighted
from mlpkit.training.options import NEVER, Optimiser, count_outputs, each, settle_loss
from mlpkit.training.pacing import Pacing
from mlpkit.training.result import Result
from mlpkit.training.start import initialised
from mlpkit.training.state import CURVES, DIVERGED, GOING, State
from mlpkit.training.stopping import judge


def fit(networks: nn.Module | Sequence[nn.Module], x: Any, y: Any, **options: Any) -> Result:
    """Train copies of `networks` together on `x` and `y`. `Training` describes the options."""
    training = Training(networks, x, y, **options)
    while not training.done:
        training.advance()
    return training.result()


class Training:
    """A population on its way. Nothing passed in is changed. Options marked * take one value or one a network.

    x: (rows, inputs). y: class numbers (rows,), or targets (rows, outputs).

    validation: `(x, y)` to score after every epoch; or `validation_rows`*, row numbers into `x`.
    rows*: the row numbers to train on, by default all.
    sample_weight: a weight a row. class_weight: a weight a class, or "balanced".
    targets: the low and high target for class numbers, such as `(0.1, 0.9)`.
    epochs*: the epoch to train up to, counting those that `state` has had.
    batch_size: 1 is online learning and "full" is batch learning.
    loss: "sse" or "cross_entropy", by default the latter for softmax outputs alone.
    optimizer: "sgd" with `momentum`*, or "adam" with `betas` and `epsilon`.
    lr*: by default 0.1 for SGD and 0.001 for Adam. schedule: "constant", or "cosine" down to 0 over `epochs`.
    weight_decay*: as in `torch.optim.SGD` and `AdamW`. l2*: added, times each weight, to its gradient.
    patience*: stop after this many epochs without a lower validation loss, and keep the best epoch's weights.
        With None, the last epoch's are kept.
    threshold*: stop once an epoch's training loss is this low.
    seed*: for order and dropout; by default each network's own. shuffle: False shows the rows in order.
    state: an earlier result's, to go on from.
    """

    def __init__(
        self,
        networks: nn.Module | Sequence[nn.Module],
        x: Any,
        y: Any,
        *,
        validation: tuple[Any, Any] | None = None,
        validation_rows: Any = None,
        rows: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        targets: Sequence[float] | None = None,
        epochs: int | Sequence[int] = 100,
        batch_size: int | str = 32,
        loss: str | None = None,
        optimizer: str = "adam",
        lr: float | Sequence[float] | None = None,
        momentum: float | Sequence[float] = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float | Sequence[float] = 0.0,
        l2: float | Sequence[float] = 0.0,
        schedule: str = "constant",
        patience: int | Sequence[int | None] | None = None,
        threshold: float | Sequence[float | None] | None = None,
        seed: int | Sequence[int] | None = None,
        shuffle: bool = True,
        engine: str = "auto",
        device: str | torch.device = "auto",
        state: State | None = None,
    ) -> None:
        self.networks = _as_list(networks)
        self.population = Population(self.networks)
        members = len(self.networks)
        if self.population.dtype not in (torch.float32, torch.float64):
            raise InputError(f"Networks must be float32 or float64, got {self.population.dtype}.")
        self.dtype = torch.float64 if engine == "reference" else self.population.dtype

        x = as_numbers("x", x)
        outputs = count_outputs(self.population.template, x)
        output, loss = settle_loss(self.population.template, outputs, loss)
        self.coding = Coding(outputs, output, targets)
        examples = make_examples(x, y, self.coding, self.dtype, sample_weight)
        own = make_rows("rows", rows, members, len(x))
        shared = examples.labels.cpu()[own.table[0]] if len(own.table) == 1 else None
        self.class_weights = class_weights(class_weight, self.coding.classes, shared)

        self.epochs = each("epochs", epochs, members, 0)
        self.patience = each("patience", patience, members, 1, unset=NEVER)
        self.threshold = each("threshold", threshold, members, 0.0, unset=-np.inf)
        self.seeds = each(
            "seed", [getattr(n, "seed", 0) for n in self.networks] if seed is None else seed, members, 0
        )
        self.optimiser = Optimiser.settle(members, optimizer, lr, momentum, weight_decay, schedule, betas[0])
        self.optimiser.penalty[:] += each("l2", l2, members, 0.0)
        longest = int(own.counts.max())
        beta2, floor = (
            float(each("betas", betas[1], 1, 0.0, 1.0)[0]),
            float(each("epsilon", epsilon, 1, 1e-30)[0]),
        )
        self.recipe = Recipe(output, loss, optimizer, _batch_rows(batch_size, longest), shuffle, beta2, floor)

        self.choice = choose(
            engine, device, self.population, self.recipe, members, longest * int(self.epochs.max())
        )
        examples = replace(examples, weight=weighted(examples.weight, examples.labels, self.class_weights))
        self.classifies = bool(examples.labels[0] >= 0)
        self.engine, self.rows = self._engine(examples), self._placed(own)
        self.validator = self._validator(validation, validation_rows, len(x))
        if state is None:
            weights, extras = self.population.stack(initialised(self.networks, examples, own))
            placed = {name: tensor.to(self.choice.device) for name, tensor in extras.items()}
            self.state = State.start(weights.to(self.choice.device, self.dtype), placed, MOMENTS[optimizer])
        else:
            self.resume(state)
            if self.done and (self.state.stop == GOING).any():
                raise InputError(
                    f"This state has had {int(self.state.epoch.max())} epochs already. `epochs` counts from the "
                    f"start of training, so raise it to go on."
                )
        self._validate_start()
        self.pacing = Pacing(self.state.weights, longest, self.validator is not None or threshold is not None)

    def resume(self, state: State) -> None:
        """Go on from a copy of `state`."""
        wanted = (len(self.networks), MOMENTS[self.recipe.optimizer], self.population.size)
        if state.moments.shape != wanted:
            raise InputError(
                f"state belongs to other networks or another optimizer: it has (members, moments, weights) = "
                f"{tuple(state.moments.shape)}, and these need {wanted}."
            )
        self.state = state.to(self.choice.device, self.dtype)

    @property
    def remaining(self) -> np.ndarray:
        """The most epochs that each member has left: (members,)."""
        return np.maximum(self.epochs - self.state.epoch.numpy(), 0) * (self.state.stop.numpy() == GOING)

    @property
    def done(self) -> bool:
        return not self.remaining.any()

    @property
    def curves(self) -> tuple[str, ...]:
        """Which of CURVES have values."""
        kept = [name for name in CURVES if self.validator or not name.startswith("val")]
        return tuple(name for name in kept if self.classifies or not name.endswith("accuracy"))

    def advance(self, epochs: int | None = None) -> None:
        """Move every member that is still going on by one span, of at most `epochs`."""
        remaining = self.remaining
        members = remaining.nonzero()[0]
        if not len(members):
            return
        # Epochs past a member's stop are thrown away, so a span does not reach far beyond where one may come.
        limits = [remaining[members].min(), self.patience[members].max(), self.pacing.epochs(len(members))]
        if (self.threshold[members] >= 0).any():
            limits.append(16 + int(self.state.epoch.max()) // 2)
        if self.state.extras and not self.population.builtin:
            limits.append(1)  # Buffers change as a module trains, and the history holds only weights.
        length = int(min(*limits, epochs or NEVER))
        self.state = self.state.with_room(int(self.state.epoch.max()) + length)
        started = time.perf_counter()
        for part in np.array_split(members, self.pacing.parts(len(members), length)):
            self._advance(part, length)
        self.pacing.took(time.perf_counter() - started, len(members), length)

    def _advance(self, members: np.ndarray, length: int) -> None:
        """The engine works on copies, so an interrupted part leaves its members as they were."""
        state, optimiser, host = self.state, self.optimiser, torch.from_numpy(members)
        index = self._send(members)
        epoch = state.epoch.numpy()[members, None] + np.arange(length)
        span = Span(
            weights=state.weights.index_select(0, index),
            moments=state.moments.index_select(0, index),
            steps=state.steps[host],
            rows=self.rows.of(host),
            keys=torch.from_numpy(chance.epoch_key(self.seeds[members, None], epoch)).int(),
            rates=torch.from_numpy(optimiser.rates(members, epoch, self.epochs[members, None])),
            momentum=torch.from_numpy(optimiser.momentum[members]),
            penalty=torch.from_numpy(optimiser.penalty[members]),
            decay=torch.from_numpy(optimiser.decay[members]),
            history=self.pacing.history(len(members), length),
            extras={name: tensor[index] for name, tensor in state.extras.items()},
        )
        scores = [self.engine.train(span)]
        if self.validator and span.history is not None:
            engine, rows = self.validator
            extras = {name: tensor.repeat_interleave(length, 0) for name, tensor in span.extras.items()}
            scored = engine.score(span.history.flatten(0, 1), rows.of(host.repeat_interleave(length)), extras)
            scores.append(scored.view(-1, length, 2))
        # A loss shows a broken weight only in the next epoch, which the last one does not have.
        broken = torch.stack(span.weights.aminmax(dim=1), dim=1)[:, None].expand(-1, length, -1)
        found = torch.cat([*scores, broken], dim=2).cpu().numpy()  # The one wait for the device.
        found[(epoch[:, -1] + 1 == self.epochs[members]) & ~np.isfinite(found[:, -1, -2:]).all(1), -1, 0] = (
            np.nan
        )
        self._record(members, span, epoch, found[..., :-2])

    def _record(self, members: np.ndarray, span: Span, epoch: np.ndarray, scores: np.ndarray) -> None:
        """Take from a span what happened up to each member's stop. scores: (members, epochs, 2 or 4)."""
        state = self.state
        before = state.best_loss.numpy()[members], state.best_epoch.numpy()[members]
        val_loss = scores[..., 2] if self.validator else None
        verdict = judge(
            epoch + 1, scores[..., 0], val_loss, *before, self.patience[members], self.threshold[members]
        )

        improved = (verdict.best_loss < before[0]).nonzero()[0]
        stopped = (verdict.stop != GOING).nonzero()[0]
        if span.history is not None and len(improved):
            among, best = self._send(improved), self._send((verdict.best_epoch - epoch[:, 0] - 1)[improved])
            state.best_weights[self._send(members[improved])] = span.history[among, best]
            for name, tensor in span.extras.items():
                state.best_extras[name][self._send(members[improved])] = tensor[among]
        if len(stopped):
            # What the engine did after a stop depends on the span, so none of it is kept.
            among = self._send(stopped)
            if span.history is not None:
                span.weights[among] = span.history[among, self._send(verdict.last[stopped])]
            span.weights.index_fill_(0, self._send((verdict.stop == DIVERGED).nonzero()[0]), torch.nan)
            span.moments.index_fill_(0, among, 0)
            span.steps[stopped] = 0

        index = self._send(members)
        state.weights.index_copy_(0, index, span.weights)
        state.moments.index_copy_(0, index, span.moments)
        for name, tensor in span.extras.items():
            state.extras[name][index] = tensor
        counted = np.arange(epoch.shape[1]) <= verdict.last[:, None]
        state.curves.numpy()[members[:, None], epoch, : scores.shape[2]] = np.where(
            counted[..., None], scores, np.nan
        )
        state.steps.numpy()[members] = span.steps.numpy()
        state.epoch.numpy()[members] += verdict.last + 1
        state.stop.numpy()[members] = verdict.stop
        state.best_loss.numpy()[members] = verdict.best_loss
        state.best_epoch.numpy()[members] = verdict.best_epoch

    def kept(self) -> tuple[Tensor, dict[str, Tensor]]:
        """Each member's weights and extras as training would leave them now: with patience, the best ones."""
        state = self.state
        if (self.patience == NEVER).all():
            return state.weights, state.extras
        restore = self._send(self.patience < NEVER)

        def pick(best: Tensor, last: Tensor) -> Tensor:
            return torch.where(restore.view(-1, *[1] * (last.ndim - 1)), best, last)

        extras = {name: pick(state.best_extras[name], tensor) for name, tensor in state.extras.items()}
        return pick(state.best_weights, state.weights), extras

    def score(self, rows: Any = None) -> dict[str, Tensor]:
        """The kept weights' `loss`, and for classes `accuracy`, on `rows`* of x: each (members,)."""
        own = self._placed(make_rows("rows", rows, len(self.networks), self.row_count))
        weights, extras = self.kept()
        loss, accuracy = self.engine.score(weights, own, extras).cpu().T
        return (
            {"loss": loss, "accuracy": accuracy.where(~loss.isnan(), torch.nan)}
            if self.classifies
            else {"loss": loss}
        )

    def result(self) -> Result:
        """Where the members stand now. Training on does not change it."""
        state = self.state if self.done else self.state.to(self.choice.device)
        weights, extras = self.kept()
        weights, extras = (
            weights.to("cpu", copy=True),
            {name: t.to("cpu", copy=True) for name, t in extras.items()},
        )
        population, networks = self.population, self.networks

        def network(member: int) -> nn.Module:
            return population.network(
                networks[member], weights[member], {n: t[member] for n, t in extras.items()}
            )

        return Result(self.choice.engine, str(self.choice.device), state, self.curves, network)

    def _send(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.choice.device, non_blocking=True)

    def _placed(self, rows: Rows) -> Rows:
        return replace(rows, table=rows.table.to(self.choice.device))

    def _engine(self, examples: Examples) -> Engine:
        placed = Examples(**{name: tensor.to(self.choice.device) for name, tensor in vars(examples).items()})
        return self.choice.build(self.population, self.recipe, placed)

    def _validator(self, data: tuple[Any, Any] | None, rows: Any, total: int) -> tuple[Engine, Rows] | None:
        self.row_count, members = total, len(self.networks)
        if data is not None and rows is not None:
            raise InputError("Give validation or validation_rows, not both.")
        if rows is not None:
            return self.engine, self._placed(make_rows("validation_rows", rows, members, total))
        if data is None:
            if (self.patience < NEVER).any():
                raise InputError(
                    "patience watches the validation loss. Give validation=(x, y), or patience=None."
                )
            return None
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise InputError("validation must be a pair (x, y).")
        examples = make_examples(*data, self.coding, self.dtype, prefix="validation ")
        count_outputs(self.population.template, examples.x, "validation x")
        examples = replace(examples, weight=weighted(examples.weight, examples.labels, self.class_weights))
        return self._engine(examples), self._placed(make_rows("validation", None, members, len(examples.x)))

    def _validate_start(self) -> None:
        """The starting weights compete for best too: an RBF's ridge solution may never be bettered."""
        state = self.state
        if self.validator and state.best_loss.isinf().all():
            engine, rows = self.validator
            loss = engine.score(state.weights, rows, state.extras)[:, 0].cpu()
            state.best_loss = loss.nan_to_num(torch.inf, torch.inf)
            state.best_epoch, state.best_weights = state.epoch.clone(), state.weights.clone()
            state.best_extras = {name: tensor.clone() for name, tensor in state.extras.items()}


def _as_list(networks: nn.Module | Sequence[nn.Module]) -> list[nn.Module]:
    listed = [networks] if isinstance(networks, nn.Module) else list(networks)
    if not listed or not all(isinstance(network, nn.Module) for network in listed):
        raise InputError("networks must be a network, such as MLP([2, 4, 1]), or a list of at least one.")
    return listed


def _batch_rows(batch_size: int | str, rows: int) -> int:
    if batch_size == "full":
        return rows
    check_count("batch_size, unless 'full',", batch_size)
    return min(int(batch_size), rows)
