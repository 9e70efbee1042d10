"""The general engine: PyTorch's autograd over stacked members, on any device and for any module."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import torch
from torch import Tensor

from mlpkit.engines import chance
from mlpkit.engines.graphs import Replayed, generators
from mlpkit.engines.losses import row_losses
from mlpkit.engines.memory import send
from mlpkit.engines.span import Examples, Recipe, Rows, Span
from mlpkit.networks import MLP, Population
from mlpkit.networks.network import classify

AT_ONCE = {"cpu": 2**22, "cuda": 2**27}  # Numbers in the largest temporary tensor.


class AutogradEngine:
    """Members with as many rows as each other take their steps together."""

    def __init__(
        self, population: Population, recipe: Recipe, examples: Examples, graphs: bool = True
    ) -> None:
        self.population = population
        self.recipe = recipe
        self.examples = examples
        self.device = examples.x.device
        self.graphs = graphs and self.device.type == "cuda"
        self.send = partial(send, device=self.device)
        self.at_once = AT_ONCE.get(self.device.type, AT_ONCE["cpu"])
        self.widest = max(
            examples.x[0].numel(), *(max(shape, default=1) for shape in population.shapes.values())
        )
        self.cohorts: dict[tuple[int, int], Cohort] = {}
        population.template.to(self.device)

    def train(self, span: Span) -> Tensor:
        scores = span.weights.new_empty(*span.keys.shape, 2)
        counts = span.rows.counts[span.rows.chosen]
        kept, self.cohorts = self.cohorts, {}  # Graphs live as long as their cohort keeps its size.
        self.population.template.train()
        for count in counts.unique().tolist():
            members = (counts == count).nonzero()[:, 0]
            size = (len(members), count)
            self.cohorts[size] = kept.get(size) or Cohort(self, span, *size)
            self.cohorts[size].train(span, members, scores)
        return scores

    @torch.no_grad()
    def score(self, weights: Tensor, rows: Rows, extras: dict[str, Tensor]) -> Tensor:
        scores = weights.new_zeros(len(weights), 2)
        self.population.template.eval()
        for chosen in rows.chosen.unique().tolist():
            count = int(rows.counts[chosen])
            piece = max(1, min(count, self.at_once // self.widest))
            everyone = self.send((rows.chosen == chosen).nonzero()[:, 0])
            for members in everyone.split(max(1, self.at_once // (self.widest * piece))):
                own = weights[members], {name: tensor[members] for name, tensor in extras.items()}
                with self.seeded(0):
                    totals = [self.totals(*own, part, []) for part in rows.table[chosen, :count].split(piece)]
                scores[members] = torch.stack(totals).sum(0) / count
        return scores

    def totals(
        self, weights: Tensor, extras: dict[str, Tensor], rows: Tensor, masks: list[Tensor | None]
    ) -> Tensor:
        """Summed weighted loss and right answers: (members, 2). rows: (members, n), or (n,) for all alike."""
        examples, output = self.examples, self.recipe.output
        logits = self._logits(
            self.population.split(weights) | extras, examples.x[rows], masks, rows.ndim == 1
        )
        losses = row_losses(logits, examples.targets[rows], output, self.recipe.loss) * examples.weight[rows]
        hits = classify(logits, output) == examples.labels[rows]
        return torch.stack([losses.sum(1), hits.sum(1).to(losses.dtype)], dim=1)

    def _logits(
        self, tensors: dict[str, Tensor], x: Tensor, masks: list[Tensor | None], shared: bool
    ) -> Tensor:
        more = (masks,) if masks else ()
        members = len(next(iter(tensors.values())))
        if (members > 1 or masks) and self.stackable:
            dims = [[None if mask is None else 0 for mask in masks]] if masks else []
            mapped = torch.vmap(
                self.population.logits, (0, None if shared else 0, *dims), randomness="different"
            )
            return mapped(tensors, x, *more)
        each = [{name: tensor[member] for name, tensor in tensors.items()} for member in range(members)]
        return torch.stack([self.population.logits(own, x if shared else x[m]) for m, own in enumerate(each)])

    @cached_property
    def stackable(self) -> bool:
        """Whether `vmap` takes the module. It refuses control flow on values, and some layers."""
        if self.population.builtin:
            return True
        template = self.population.template
        weights, extras = self.population.stack([template, template])
        x = self.examples.x[[0, -1]]
        was_training = template.training
        try:
            with warnings.catch_warnings(action="error", category=UserWarning):  # vmap warns where it loops.
                for mode in (True, False):
                    template.train(mode)
                    mapped = torch.vmap(self.population.logits, randomness="different")
                    mapped(self.population.split(weights) | extras, torch.stack([x, x]))
        except (RuntimeError, UserWarning):
            return False
        finally:
            template.train(was_training)
        return True

    @contextlib.contextmanager
    def seeded(self, key: int) -> Iterator[None]:
        """A user's module draws from the global generator: seed it, and put it back afterwards."""
        if self.population.builtin:
            yield
            return
        on_cuda = [self.device.index] if self.device.type == "cuda" else []
        with generators, torch.random.fork_rng(on_cuda):
            torch.default_generator.manual_seed(key)
            for index in on_cuda:
                torch.cuda.default_generators[index].manual_seed(key)
            yield


class Cohort:
    """Buffers for `members` members of `count` rows each. Steps touch only these, so a graph can replay them."""

    def __init__(self, engine: AutogradEngine, span: Span, members: int, count: int) -> None:
        self.engine = engine
        self.count = count
        new = span.weights.new_zeros
        self.weights = new(members, engine.population.size)
        self.moments = new(members, *span.moments.shape[1:])
        self.extras = {name: tensor[:members].clone() for name, tensor in span.extras.items()}
        self.decayed = engine.send(engine.population.decayed()).to(self.weights.dtype)
        self.decays = False
        precise = torch.float64  # Keeps Adam's 1 - beta^t, and a long epoch's total, exact.
        self.steps, self.rate, self.momentum, self.penalty, self.decay = new(5, members, 1, dtype=precise)
        self.key = new(members, 1, dtype=torch.int64)
        self.order = new(members, count, dtype=torch.int32)
        self.position = new((), dtype=torch.int64)
        self.totals = new(members, 2, dtype=precise)
        self.replays: dict[int, Callable[[], None]] = {}

    def train(self, span: Span, members: Tensor, scores: Tensor) -> None:
        engine, batch_size = self.engine, self.engine.recipe.batch_size
        index = engine.send(members)
        held = [(self.weights, span.weights), (self.moments, span.moments)]
        held += [(self.extras[name], tensor) for name, tensor in span.extras.items()]
        for own, theirs in held:
            own.copy_(theirs[index])
        for name in ("steps", "momentum", "penalty", "decay"):
            getattr(self, name).copy_(getattr(span, name)[members, None], non_blocking=True)
        if not self.decays and (span.penalty.any() or span.decay.any()):
            self.decays, self.replays = True, {}

        keys, rates = (
            engine.send(span.keys[members].long()),
            engine.send(span.rates[members].to(self.rate.dtype)),
        )
        rows = span.rows.table[engine.send(span.rows.chosen[members]), : self.count]
        for epoch, order in enumerate(self._orders(rows, keys)):
            self.order.copy_(order)
            self.key.copy_(keys[:, epoch, None])
            self.rate.copy_(rates[:, epoch, None])
            self.position.zero_()
            self.totals.zero_()
            with engine.seeded(int(span.keys[members[0], epoch])):
                for start in range(0, self.count, batch_size):
                    self._replay(min(batch_size, self.count - start))()
            scores[index, epoch] = (self.totals / self.count).to(scores.dtype)
            if span.history is not None:
                span.history[index, epoch] = self.weights

        for own, theirs in held:
            theirs[index] = own
        span.steps[members] += keys.shape[1] * -(-self.count // batch_size)

    def _orders(self, rows: Tensor, keys: Tensor) -> Iterator[Tensor]:
        """Each epoch's rows in the order shown: (members, count). Many epochs are shuffled at once."""
        positions = torch.arange(self.count, device=rows.device)
        for part in keys.T.split(max(1, self.engine.at_once // (4 * rows.numel()))):
            order = rows.expand(len(part), -1, -1)
            if self.engine.recipe.shuffle:
                places = chance.shuffled(positions, self.count, part[..., None], self.count.bit_length() - 1)
                order = order.gather(2, places)
            yield from order

    def _replay(self, size: int) -> Callable[[], None]:
        if size not in self.replays:
            step = partial(self._step, size)
            self.replays[size] = (
                Replayed(step, self.engine.device) if self.engine.graphs and self.engine.stackable else step
            )
        return self.replays[size]

    @torch.enable_grad()
    def _step(self, size: int) -> None:
        """One update from the next `size` rows."""
        engine = self.engine
        # A user's module may look across its batch, as batch normalisation does, so it gets it whole.
        piece = engine.at_once // (len(self.weights) * engine.widest) if engine.population.builtin else size
        weights = self.weights.detach().requires_grad_()
        for positions in (self.position + torch.arange(size, device=engine.device)).split(max(1, piece)):
            totals = engine.totals(weights, self.extras, self.order[:, positions], self._masks(positions))
            (totals[:, 0].sum() / size).backward(inputs=[weights])
            self.totals += totals.detach()
        self.position += size
        assert weights.grad is not None
        self._update(weights.grad)

    def _masks(self, positions: Tensor) -> list[Tensor | None]:
        network = self.engine.population.template
        if type(network) is not MLP or not any(network.dropouts):
            return []

        def mask(layer: int, share: float) -> Tensor:
            units = torch.arange(network.sizes[layer], device=positions.device)
            draws = chance.draw(self.key[..., None], layer, positions[:, None], units)
            return (draws >= chance.drop_below(share)).to(self.weights.dtype) / (1 - share)

        return [mask(layer, share) if share else None for layer, share in enumerate(network.dropouts)]

    def _update(self, gradient: Tensor) -> None:
        """The rules that `Span` states."""
        recipe, w, m = self.engine.recipe, self.weights, self.moments[:, 0]
        if self.decays:
            gradient.addcmul_(self.decayed * w, self.penalty.to(w.dtype))
        if recipe.optimizer == "sgd":
            torch.addcmul(gradient, m, self.momentum.to(w.dtype), out=m)
            w.addcmul_(m, self.rate.to(w.dtype), value=-1)
            return
        v = self.moments[:, 1]
        self.steps += 1
        m.lerp_(gradient, (1 - self.momentum).to(w.dtype))
        v.mul_(recipe.beta2).addcmul_(gradient, gradient, value=1 - recipe.beta2)
        if self.decays:
            w.addcmul_(self.decayed * w, (self.rate * self.decay).to(w.dtype), value=-1)
        root = (1 - recipe.beta2**self.steps).sqrt()
        size = self.rate * root / (1 - self.momentum**self.steps)
        w.addcmul_(m / v.sqrt().add_((recipe.epsilon * root).to(w.dtype)), size.to(w.dtype), value=-1)
