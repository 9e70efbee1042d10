"""Training a population: set it up, advance it a span at a time, and hand back the result."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mlpkit.engines import MOMENTS, Engine, Examples, Job, Recipe, Rows, Span, chance, choose
from mlpkit.engines.memory import empty, places, send
from mlpkit.errors import InputError, check_count
from mlpkit.networks import Population
from mlpkit.training.augmenting import Augment, Augmented
from mlpkit.training.coding import Coding
from mlpkit.training.examples import (
    as_inputs,
    as_numbers,
    class_weights,
    make_examples,
    make_rows,
    other_rows,
    weighted,
)
from mlpkit.training.options import (
    NEVER,
    Optimiser,
    as_networks,
    count_outputs,
    each,
    settle_batch,
    settle_loss,
)
from mlpkit.training.pacing import Pacing
from mlpkit.training.result import Result
from mlpkit.training.start import initialised
from mlpkit.training.state import CURVES, GOING, State
from mlpkit.training.stopping import judge, record


def fit(networks: nn.Module | Sequence[nn.Module], x: Any, y: Any, **options: Any) -> Result:
    """Train copies of `networks` together on `x` and `y`. `Training` describes the options."""
    training = Training(networks, x, y, **options)
    training._in_place = True  # Nobody sees what an interruption leaves.
    while not training.done:
        training.advance()
    return training.result()


class Training:
    """A population on its way. Nothing passed in is changed. Options marked * take one value or one a network.

    x: (rows, inputs). y: class numbers (rows,), or targets (rows, outputs).

    validation: `(x, y)` to score after every epoch; or `validation_rows`*, row numbers into `x`.
    rows*: the row numbers to train on, by default all but `validation_rows`.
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
    augment: a function `(epoch, rows, x, y) -> (x, y)` that gives those training rows as that epoch is to show
        them. Scores and validation use the rows as they are.
    state: an earlier result's, to go on from.
    """

    _in_place = False  # Whether the engine may work on the state itself. An interruption then spoils it.

    @torch.inference_mode(False)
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
        augment: Augment | None = None,
        engine: str = "auto",
        device: str | torch.device = "auto",
        state: State | None = None,
    ) -> None:
        self.networks = as_networks(networks)
        self.population = Population(self.networks)
        members = len(self.networks)
        if self.population.dtype not in (torch.float32, torch.float64):
            raise InputError(f"Networks must be float32 or float64, got {self.population.dtype}.")
        self.dtype = torch.float64 if engine == "reference" else self.population.dtype

        x, y = as_inputs("x", x, self.population.template, self.dtype), as_numbers("y", y)
        outputs = count_outputs(self.population.template, x)
        output, loss = settle_loss(self.population.template, outputs, loss)
        self.coding = Coding(outputs, output, targets).for_all(y)
        examples = make_examples(x, y, self.coding, self.dtype, sample_weight)
        self.row_count = len(x)
        held = (
            None
            if validation_rows is None
            else make_rows("validation_rows", validation_rows, members, len(x))
        )
        own = other_rows(held, len(x)) if held and rows is None else make_rows("rows", rows, members, len(x))
        balances = isinstance(class_weight, str) and len(own.table) == 1
        shared = examples.labels.cpu()[own.table[0]] if balances else None
        self.class_weights = class_weights(class_weight, self.coding.classes, shared)

        self.epochs = each("epochs", epochs, members, 0)
        self.patience = each("patience", patience, members, 1, unset=NEVER)
        self.threshold = each("threshold", threshold, members, 0.0, unset=-np.inf)
        self.seeds = each(
            "seed", [getattr(n, "seed", 0) for n in self.networks] if seed is None else seed, members, 0
        )
        if np.shape(betas) != (2,):
            raise InputError(f"betas must be a pair, such as (0.9, 0.999), got {betas!r}.")
        beta1, beta2 = each("betas", betas, 2, 0.0, 1.0).tolist()
        self.optimiser = Optimiser.settle(members, optimizer, lr, momentum, weight_decay, schedule, beta1)
        self.optimiser.penalty[:] += each("l2", l2, members, 0.0)
        longest, epsilon = int(own.counts.max()), each("epsilon", epsilon, 1, 1e-30).item()
        batch_rows = settle_batch(batch_size, own.counts, self.population.template)
        self.recipe = Recipe(
            output, loss, optimizer, batch_rows, shuffle, beta2, epsilon, augment is not None
        )

        job = self._job(engine, longest)
        self.choice = choose(job, device)
        self.send = partial(send, device=self.choice.device)
        self.augmented = (
            None
            if augment is None
            else Augmented(augment, examples, y, own, self.coding, self.class_weights, self.choice.device)
        )
        examples = self._weighted(examples)
        self.classifies = self.coding.kind != "values"
        self.engine, self.rows = self._engine(examples), self._placed(own)
        self.learner = self._engine(self.augmented.examples) if self.augmented else self.engine
        self.validator = self._validator(validation, held)
        if state is None:
            room = empty((members, self.population.size), self.population.dtype, self.population.device)
            weights, extras = self.population.stack(initialised(self.networks, examples, own), room)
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
        may_stop = self.validator is not None or threshold is not None
        self.pacing = Pacing(self.state.weights, job, self.choice.engine, keeps_history=may_stop)

    def resume(self, state: State) -> None:
        """Go on from a copy of `state`."""
        if not isinstance(state, State):
            raise InputError(f"state must be an earlier result's `state`, got {type(state).__name__}.")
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

    @torch.inference_mode(False)
    def advance(self, epochs: int | None = None) -> None:
        """Move every member that is still going on by one span, of at most `epochs`."""
        if epochs is not None:
            check_count("epochs", epochs)
        remaining = self.remaining
        members = remaining.nonzero()[0]
        if not len(members):
            return
        limits = [remaining[members].min(), self.pacing.epochs(len(members))]
        # Epochs past a member's stop are thrown away, so a span is short beside the run so far.
        share_so_far = int(self.state.epoch.max()) // 4
        limits.append(max(self.patience[members].max(), share_so_far))
        if (self.threshold[members] >= 0).any():
            limits.append(16 + share_so_far)
        if self.state.extras and not self.population.builtin:
            limits.append(1)  # Buffers change as a module trains, and the history holds only weights.
        length = int(min(*limits, epochs or NEVER))
        self.state = self.state.with_room(int(self.state.epoch.max()) + length)
        started = time.perf_counter()
        if self.augmented:
            self._advance_augmented(self.augmented, members, length)
        else:
            self._advance_in_parts(members, length)
        self.pacing.took(time.perf_counter() - started, len(members), length)

    def _advance_augmented(self, data: Augmented, members: np.ndarray, length: int) -> None:
        """An epoch at a time. Members that were interrupted may stand at different epochs."""
        for _ in range(length):
            members = members[self.remaining[members] > 0]
            epochs = self.state.epoch.numpy()[members]
            for epoch in np.unique(epochs).tolist():
                data.show(epoch)
                self._advance_in_parts(members[epochs == epoch], 1)

    def _advance_in_parts(self, members: np.ndarray, length: int) -> None:
        for part in np.array_split(members, self.pacing.parts(len(members), length)):
            self._advance(part, length)

    def _advance(self, members: np.ndarray, length: int) -> None:
        """Unless `_in_place`, the engine works on copies, so an interrupted part leaves its members as they were."""
        state, optimiser, host = self.state, self.optimiser, torch.from_numpy(members)
        index = places(members, self.choice.device) if self._in_place else self.send(members)

        def own(tensor: Tensor) -> Tensor:
            if isinstance(index, slice):
                return tensor[index]
            room = empty((len(members), *tensor.shape[1:]), tensor.dtype, tensor.device)
            return torch.index_select(tensor, 0, index, out=room)

        epoch = state.epoch.numpy()[members, None] + np.arange(length)
        span = Span(
            weights=own(state.weights),
            moments=own(state.moments),
            steps=state.steps[host],
            rows=self.rows.of(host),
            keys=torch.from_numpy(chance.epoch_key(self.seeds[members, None], epoch)).int(),
            rates=torch.from_numpy(optimiser.rates(members, epoch, self.epochs[members, None])),
            momentum=torch.from_numpy(optimiser.momentum[members]),
            penalty=torch.from_numpy(optimiser.penalty[members]),
            decay=torch.from_numpy(optimiser.decay[members]),
            history=self.pacing.history(len(members), length),
            extras={name: own(tensor) for name, tensor in state.extras.items()},
        )
        scores = [self.learner.train(span)]
        if self.validator and span.history is not None:
            engine, rows = self.validator
            extras = {name: tensor.repeat_interleave(length, 0) for name, tensor in span.extras.items()}
            scored = engine.score(span.history.flatten(0, 1), rows.of(host.repeat_interleave(length)), extras)
            scores.append(scored.view(-1, length, 2))
        # A loss shows a broken weight only in the next epoch, which the last one does not have.
        ending = epoch[:, -1] + 1 == self.epochs[members]
        total = span.weights.sum(1) if ending.any() else span.weights.new_zeros(len(members))
        broken = total[:, None, None].expand(-1, length, 1)
        found = torch.cat([*scores, broken], dim=2).cpu().numpy()  # The one wait for the device.
        found[ending & ~np.isfinite(found[:, -1, -1]), -1, 0] = np.nan
        val_loss = found[..., 2] if self.validator else None
        best = state.best_loss.numpy()[members], state.best_epoch.numpy()[members]
        verdict = judge(
            epoch + 1, found[..., 0], val_loss, *best, self.patience[members], self.threshold[members]
        )
        record(state, members, span, found[..., :-1], verdict)

    def _kept(self, state: State) -> tuple[Tensor, dict[str, Tensor]]:
        """Each member's weights and extras as training would leave them in `state`: with patience, the best ones."""
        if (self.patience == NEVER).all():
            return state.weights, state.extras
        if (self.patience < NEVER).all():
            return state.best_weights, state.best_extras
        restore = self.send(self.patience < NEVER)

        def pick(best: Tensor, last: Tensor) -> Tensor:
            return torch.where(restore.view(-1, *[1] * (last.ndim - 1)), best, last)

        extras = {name: pick(state.best_extras[name], tensor) for name, tensor in state.extras.items()}
        return pick(state.best_weights, state.weights), extras

    def score(self, rows: Any = None) -> dict[str, Tensor]:
        """The kept weights' `loss`, and for classes `accuracy`, on `rows`* of x: each (members,)."""
        own = self._placed(make_rows("rows", rows, len(self.networks), self.row_count))
        weights, extras = self._kept(self.state)
        loss, accuracy = self.engine.score(weights, own, extras).cpu().T
        return (
            {"loss": loss, "accuracy": accuracy.where(~loss.isnan(), torch.nan)}
            if self.classifies
            else {"loss": loss}
        )

    def result(self) -> Result:
        """Where the members stand now. Training on does not change it."""
        state = self.state if self.done else self.state.to(self.choice.device)
        weights, extras = self._kept(state)
        extras = {name: tensor.to("cpu", copy=True) for name, tensor in extras.items()}
        weights = (
            empty(weights.shape, weights.dtype, weights.device).copy_(weights)
            if weights.is_cpu
            else weights.cpu()
        )
        network = partial(self.population.member, self.networks, weights, extras)
        return Result(self.choice.engine, str(self.choice.device), state, self.curves, network)

    def _job(self, engine: str, rows: int) -> Job:
        if not self.population.builtin and engine in ("reference", "fused"):
            raise InputError(
                f"engine={engine} trains only a plain MLP or RBF with no frozen parameters, got "
                f"{type(self.population.template).__name__}. Use engine=autograd."
            )
        return Job(
            sizes=self.population.sizes,
            members=len(self.networks),
            rows=rows,
            epochs=int(self.epochs.max()),
            batch_size=self.recipe.batch_size,
            optimizer=self.recipe.optimizer,
            engine=engine,
            patience=int(self.patience.max()),
            double=self.dtype == torch.float64,
            builtin=self.population.builtin,
        )

    def _weighted(self, examples: Examples) -> Examples:
        return replace(examples, weight=weighted(examples.weight, examples.labels, self.class_weights))

    def _placed(self, rows: Rows) -> Rows:
        return replace(rows, table=rows.table.to(self.choice.device))

    def _engine(self, examples: Examples) -> Engine:
        placed = Examples(**{name: tensor.to(self.choice.device) for name, tensor in vars(examples).items()})
        return self.choice.build(self.population, self.recipe, placed)

    def _validator(self, data: tuple[Any, Any] | None, rows: Rows | None) -> tuple[Engine, Rows] | None:
        if data is not None and rows:
            raise InputError("Give validation or validation_rows, not both.")
        if rows:
            return self.engine, self._placed(rows)
        if data is None:
            if (self.patience < NEVER).any():
                raise InputError(
                    "patience watches the validation loss. Give validation=(x, y), or patience=None."
                )
            return None
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise InputError("validation must be a pair (x, y).")
        x = as_inputs("validation x", data[0], self.population.template, self.dtype)
        count_outputs(self.population.template, x, "validation x")
        examples = make_examples(
            x, as_numbers("validation y", data[1]), self.coding, self.dtype, prefix="validation "
        )
        examples = self._weighted(examples)
        return self._engine(examples), self._placed(make_rows("validation", None, len(self.networks), len(x)))

    def _validate_start(self) -> None:
        """The starting weights compete for best too: an RBF's ridge solution may never be bettered.

        A continued state keeps its best only if that still scores the same, since the data may be new.
        """
        if not self.validator:
            return
        state, (engine, rows) = self.state, self.validator

        def loss(weights: Tensor, extras: dict[str, Tensor]) -> Tensor:
            return engine.score(weights, rows, extras)[:, 0].cpu().nan_to_num(torch.inf, torch.inf)

        unscored = state.best_loss.isinf()
        anew = unscored.clone()
        if not unscored.all():
            same = loss(state.best_weights, state.best_extras).isclose(state.best_loss, rtol=1e-4)
            anew |= ~same & (state.stop == GOING)
        if anew.any():
            state.best_loss[anew] = loss(state.weights, state.extras)[anew]
            state.best_epoch[anew] = state.epoch[anew]
            index = places(anew.numpy().nonzero()[0], self.choice.device)
            state.best_weights[index] = state.weights[index]
            for name, tensor in state.extras.items():
                state.best_extras[name][index] = tensor[index]
