"""Training on labelled rows, and then on those together with model-labelled ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mlpkit.errors import InputError
from mlpkit.networks.network import OUTPUTS, classify
from mlpkit.networks.population import logits_in_pieces
from mlpkit.training.coding import Coding
from mlpkit.training.examples import as_inputs, as_numbers
from mlpkit.training.options import count_outputs, each, settle_loss
from mlpkit.training.result import Result
from mlpkit.training.training import fit

# These options of `fit` speak of one fixed set of rows, and here the rows change.
REFUSED = ("rows", "validation_rows", "sample_weight", "augment", "state")


def fit_model_labelled(
    networks: Sequence[nn.Module],
    teachers: Sequence[int],
    x: Any,
    y: Any,
    extra: Any,
    name: str,
    joint_epochs: int | Sequence[int] | None,
    options: dict[str, Any],
) -> Result:
    """Network i gets the rows `extra` as network `teachers[i]` labels them. Errors call those rows `name`."""
    for option in REFUSED:
        if options.get(option) is not None:
            raise InputError(
                f"{option} does not apply to training on {name} rows. Leave it out: give only the labelled "
                "training rows as x and y, and any others as validation=(x, y)."
            )
    if isinstance(options.get("class_weight"), str):
        raise InputError(
            "Each network's model-labelled classes differ. Give class_weight a weight for each class."
        )
    joint = options
    if joint_epochs is not None:
        joint = options | {"epochs": each("joint_epochs", joint_epochs, len(networks), 0)}
    dtype = next(networks[0].parameters(), torch.empty(0)).dtype
    x, y = as_inputs("x", x, networks[0], dtype), as_numbers("y", y)
    extra = as_inputs(name, extra, networks[0], dtype).to(x.device)
    if extra.shape[1:] != x.shape[1:]:
        raise InputError(
            f"{name} must have rows like those of x, {tuple(x.shape)}, got {tuple(extra.shape)}."
        )

    first = fit(networks, x, y, **options)
    if "diverged" in first.status:
        raise InputError(
            f"Network {first.status.index('diverged')} diverged, so it can label nothing. Lower lr."
        )
    trained = first.networks
    outputs = count_outputs(trained[0], x)
    output, _ = settle_loss(trained[0], outputs, options.get("loss"))
    coding = Coding(outputs, output, options.get("targets")).for_all(y)
    y = y.reshape(len(y), -1)
    labels = torch.stack([_labels(trained[teacher], extra, y, coding) for teacher in teachers])

    # Members share one data set, which holds a row once for each different label that it was given.
    numbers = torch.arange(len(extra), device=labels.device).expand(len(networks), -1)
    pairs = torch.cat([numbers[..., None].double(), labels.double()], 2).flatten(0, 1)
    pairs, place = pairs.unique(dim=0, return_inverse=True)
    x = torch.cat([x, extra[pairs[:, 0].long()]])
    rows = [torch.cat([torch.arange(len(y)), len(y) + own]) for own in place.cpu().view(len(networks), -1)]
    targets = pairs[:, 1:].to(dtype if coding.kind == "values" else y.dtype)
    y = torch.cat([y.to(targets), targets])
    return fit(trained, x, y, **joint | {"rows": rows})


@torch.no_grad()
def _labels(network: nn.Module, x: Tensor, y: Tensor, coding: Coding) -> Tensor:
    """The network's answers for `x`, written as y: (labelled rows, columns) is: (rows, columns)."""
    device = next(network.parameters()).device
    logits = logits_in_pieces(network, x, device).to(y.device)
    if coding.kind == "numbers":
        return classify(logits, coding.output)[:, None]
    outputs = OUTPUTS[coding.output](logits)
    if coding.kind == "values":
        return outputs
    codes = y.unique(dim=0)
    return codes[torch.cdist(outputs, codes.to(outputs)).argmin(1)]
