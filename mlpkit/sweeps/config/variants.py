"""The variants of a trial: the settled configs of the networks that make up its model."""

import math
from dataclasses import dataclass

from mlpkit.errors import InputError
from mlpkit.overrides import spell
from mlpkit.sweeps.config.defaults import read, settle
from mlpkit.sweeps.config.flat import AUTO, Config
from mlpkit.sweeps.config.keys import choices

# The keys that a variant has and a config has not.
BINS = "bins"
PART = "part"  # Which network of `model.init` it starts from.
BUILT_IN = ("model._target_", "model.hidden", "model.activation", "model.output")  # Into a saved network.
FURTHER_LR = 0.001  # For Adam, on a network that has learned already.
FOLDS = 5
USUAL_ROWS = 1000  # For which conf/ensembles.yaml is written.
MANY_ROWS = 100_000  # From here one split judges well enough, and its network gets the time of several.
MOST_BINS = 512  # For all columns together.
BINNED_VALUES = 2**25


@dataclass(frozen=True)
class Shape:
    """What defaults depend on in a task. `rows` leaves out the test rows; `numbers` can be cut into bins.

    `classification` also holds for coded labels. `saved` has the form of each network of `model.init`.
    """

    classification: bool
    rows: int = USUAL_ROWS
    inputs: int = 1
    numbers: int = 0
    saved: tuple[Config, ...] = ()
    picture: tuple[int, int, int] | None = None


def settle_trial(config: Config, shape: Shape) -> tuple[Config, list[Config]]:
    """The trial's config, with `auto` where its variants differ, and those. One plain network has none."""
    chosen = choices(config)
    recipe = read("ensembles.yaml").get(chosen["task"], {}).get(chosen["model"])
    ensemble = config["ensemble"]
    if ensemble == AUTO:  # An ensemble for each row of a hold-one-out would take far too long.
        ensemble = len(shape.saved) > 1 if shape.saved else bool(recipe) and config["task.folds"] != "loo"
    ensemble = ensemble if ensemble is True or ensemble > 1 else False
    varied = ensemble is True  # A number asks for that many seeds of one network.
    folds = config["train.inner_folds"]
    if folds == AUTO:
        folds = FOLDS if varied and not shape.saved and shape.rows < MANY_ROWS else 1
    config = config | {"ensemble": ensemble, "train.inner_folds": folds}
    offers = [recipe["shared"] | own for own in recipe["variants"]] if recipe else []
    if shape.saved:
        variants = _continued(config, shape)
    else:
        variants = [_variant(config, offer, shape) for offer in (offers if varied else offers[:1])]
    variants = list({repr(one): one for one in variants}.values()) or [settle(config, shape.classification)]
    if config.get("model.fields") and config["model.hidden"] == AUTO and shape.picture:
        variants = [_widened(variant, shape.picture) for variant in variants]
    first = variants[0]
    shared = {
        key: first[key] if all(one.get(key) == first[key] for one in variants) else AUTO
        for key in first
        if key not in (BINS, PART)
    }
    binned = any(form.get(BINS) for form in shape.saved)  # Only a variant can be trained on bins.
    return shared, variants if ensemble or folds > 1 or binned else []


def _widened(config: Config, picture: tuple[int, int, int]) -> Config:
    """With the first hidden layer rounded up to the same number of units for each receptive field."""
    _, height, width = picture
    fields = sum(math.ceil(height / tall) * math.ceil(width / wide) for tall, wide in config["model.fields"])
    hidden = config["model.hidden"]
    first, *rest = hidden if isinstance(hidden, list) else [hidden]
    first = fields * math.ceil(first / fields)
    return config | {"model.hidden": [first, *rest] if rest else first}


def _continued(config: Config, shape: Shape) -> list[Config]:
    """A variant for each saved network, which has the say over its own form."""
    if shape.saved[1:] and config["ensemble"] is not True:
        raise InputError(
            f"model.init holds an ensemble of {len(shape.saved)} networks. "
            f"Drop ensemble={spell(config['ensemble'])}."
        )
    if config.get("model.fields"):
        raise InputError("model.init keeps the receptive fields that it has. Leave model.fields out.")
    variants = []
    for part, form in enumerate(shape.saved):
        if choices(form)["model"] != choices(config)["model"]:
            raise InputError(f"model.init holds another kind of network. Set model={choices(form)['model']}.")
        offer = form | ({"optim.lr": FURTHER_LR} if config["optim.name"] == "adam" else {})
        open_keys = {key: value for key, value in offer.items() if config.get(key) == AUTO}
        settled = settle(config | open_keys, shape.classification)
        for key in BUILT_IN:
            if key in form and settled.get(key, form[key]) != form[key]:
                raise InputError(
                    f"model.init has {key}={spell(form[key])}, got {spell(settled[key])}. Leave {key} out."
                )
        variants.append(settled | {PART: part})
    return variants


def _variant(config: Config, offer: Config, shape: Shape) -> Config:
    growth = shape.rows / USUAL_ROWS
    batch = config["train.batch_size"]
    if batch == AUTO:
        batch = 32 if growth < 4 else 64 if growth < 30 else 128 if growth < 300 else 256
    # The rows shown grow as the root of the rows there are.
    epochs = offer["train.epochs"] * min(growth**-0.5, 4) * (3 if shape.rows >= MANY_ROWS else 1)
    offer = offer | {
        "train.batch_size": batch,
        "train.epochs": max(4, round(epochs * (10 if batch == "full" else 1))),
        "train.patience": None,
        "optim.schedule": "cosine",
        "optim.weight_decay": float(f"{offer['optim.weight_decay'] * min(growth**-0.5, 1):.2g}"),
    }
    if config["optim.name"] != "adam":
        del offer["optim.lr"], offer["optim.weight_decay"]
    elif batch != "full" and batch < 32:
        offer["optim.lr"] = float(f"{offer['optim.lr'] * (batch / 32) ** 0.5:.2g}")
    if choices(config)["model"] == "rbf":
        offer["model.hidden"] = min(offer["model.hidden"], max(2, shape.rows // 4))
    open_keys = {key: value for key, value in offer.items() if config.get(key) == AUTO}
    settled = settle(config | open_keys, shape.classification)
    room = min(MOST_BINS, BINNED_VALUES // shape.rows) - shape.inputs
    bins = min(offer.get(BINS, 0), room // shape.numbers) if shape.numbers else 0
    if bins > 1 and "model.hidden" in open_keys and settled["model.activation"] == "relu":
        settled[BINS] = bins
    return settled
