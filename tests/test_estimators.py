import inspect
import pickle

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn import neural_network
from sklearn.datasets import load_iris, make_classification, make_multilabel_classification, make_regression
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from mlpkit import InputError, estimators
from mlpkit.estimators import MLPClassifier, MLPRegressor, RBFClassifier, RBFRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def data(kind, rows=100):
    if kind == "multilabel":
        return make_multilabel_classification(rows, 6, n_classes=3, random_state=0)
    if kind in ("values", "pairs"):
        x, y = make_regression(rows, 6, n_targets=1 + (kind == "pairs"), noise=20, random_state=0)
        return x, y / 100
    x, y = make_classification(rows, 6, n_informative=4, n_classes=2 + (kind == "three"), random_state=0)
    return x, np.array(["no", "yes", "maybe"])[y]


def pair(kind, **options):
    name = "MLPRegressor" if kind in ("values", "pairs") else "MLPClassifier"
    options = {"hidden_layer_sizes": (7, 5), "random_state": 3, "shuffle": False, "max_iter": 40} | options
    return [getattr(home, name)(**options) for home in (estimators, neural_network)]


def assert_alike(ours, theirs, x, tolerance=1e-4):
    assert (ours.n_iter_, ours.n_layers_, ours.n_outputs_, ours.out_activation_, ours.t_) == (
        theirs.n_iter_,
        theirs.n_layers_,
        theirs.n_outputs_,
        theirs.out_activation_,
        theirs.t_,
    )
    for mine, wanted in zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True):
        np.testing.assert_allclose(mine, wanted, atol=tolerance)
    for method in ("predict_proba", "predict_log_proba") if hasattr(theirs, "classes_") else ("predict",):
        np.testing.assert_allclose(getattr(ours, method)(x), getattr(theirs, method)(x), atol=10 * tolerance)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor, RBFClassifier, RBFRegressor])
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(r["status"] == "passed" for r in results) > 50


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_every_parameter_has_scikit_learns_default(name):
    ours, theirs = getattr(estimators, name)().get_params(), getattr(neural_network, name)().get_params()
    assert {key: ours[key] for key in theirs} == theirs
    assert list(inspect.signature(getattr(estimators, name)).parameters)[:2] == [
        "hidden_layer_sizes",
        "activation",
    ]


SGD = {"solver": "sgd", "nesterovs_momentum": False, "learning_rate_init": 0.02}


@pytest.mark.parametrize("kind", ["two", "three", "multilabel", "values", "pairs"])
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.5, "epsilon": 1e-14, "activation": "tanh"},
        {"alpha": 0.1, "epsilon": 1e-14, "batch_size": 25, "activation": "logistic", "beta_1": 0.7},
        SGD | {"tol": 0.02, "n_iter_no_change": 3},
        SGD | {"tol": 0.02, "n_iter_no_change": 2, "learning_rate": "adaptive"},
        SGD | {"learning_rate": "invscaling", "power_t": 0.2, "batch_size": 20},
        SGD | {"early_stopping": True, "validation_fraction": 0.3, "n_iter_no_change": 4},
    ],
)
def test_training_follows_scikit_learns_step_for_step(kind, options):
    x, y = data(kind)
    weight = None if "batch_size" in options else np.random.default_rng(0).uniform(1, 5, len(x))
    ours, theirs = (model.fit(x, y, weight) for model in pair(kind, **options))
    assert_alike(ours, theirs, x)
    np.testing.assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-4)
    assert ours.validation_scores_ == pytest.approx(theirs.validation_scores_)
    assert ours.score(x, y) == pytest.approx(theirs.score(x, y), abs=1e-4)


@pytest.mark.parametrize("kind", ["three", "values"])
def test_lbfgs_follows_scikit_learns(kind):
    x, y = data(kind)
    ours, theirs = (model.fit(x, y) for model in pair(kind, solver="lbfgs", max_iter=10, alpha=0.3))
    assert_alike(ours, theirs, x)
    assert ours.loss_ == pytest.approx(theirs.loss_)
    assert not hasattr(ours, "partial_fit")


def test_partial_fit_keeps_the_optimiser_through_a_pickle():
    x, y = data("three")
    models = pair("three", epsilon=1e-14)
    for rows in np.split(np.argsort(y), 10):
        models = [
            pickle.loads(pickle.dumps(m.partial_fit(x[rows], y[rows], classes=np.unique(y)))) for m in models
        ]
    assert_alike(*models, x)
    with pytest.raises(InputError, match="'other'"):
        models[0].partial_fit(x[:1], ["other"])


@pytest.mark.parametrize("kind", [MLPClassifier, RBFClassifier])
def test_one_batch_learns_alike_on_either_engine(kind, monkeypatch):
    x, y = data("three")
    answers = []
    for few in (0, 10**6):
        monkeypatch.setattr("mlpkit.estimators.learner.FEW_WEIGHTS", few)
        model = kind(random_state=0, alpha=0.1)
        for rows in np.array_split(np.arange(len(x)), 3):
            model.partial_fit(x[rows], y[rows], 1 + rows % 2, np.unique(y))
        answers.append([*model.predict_proba(x).ravel(), *model.loss_curve_])
    np.testing.assert_allclose(*answers, atol=1e-8)


def test_warm_start_goes_on_from_edited_weights():
    x, y = data("values")
    models = pair("values", warm_start=True, max_iter=5, **SGD)
    for model in models:
        model.fit(x, y).coefs_[0] *= 0.5
        model.fit(x, y)
    assert_alike(*models, x)
    assert len(models[0].loss_curve_) == 10


def test_float32_training_stays_close_and_keeps_the_inputs_type():
    x, y = data("three", 1000)
    ours, theirs = (model.fit(x, y) for model in pair("three", max_iter=5, activation="tanh"))
    assert_alike(ours, theirs, x, 1e-3)
    assert ours.coefs_[0].dtype == np.float64
    assert ours.fit(x.astype("f"), y).predict_proba(x.astype("f")).dtype == np.float32


def test_inherited_nesterov_momentum_trains_as_well():
    x, y = data("three", 400)
    ours, theirs = (model.fit(x, y) for model in pair("three", solver="sgd", max_iter=100))
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=0.01)


@pytest.mark.parametrize("kind", [MLPClassifier, RBFClassifier])
def test_own_validation_set_keeps_the_epoch_of_lowest_loss(kind):
    x, y = data("three", 200)
    model = kind(scoring="loss", learning_rate_init=0.03, random_state=0)
    model.fit(x[:100], y[:100], X_val=x[100:], y_val=y[100:])
    assert model.n_iter_ < 200
    assert log_loss(y[100:], model.predict_proba(x[100:])) == pytest.approx(-max(model.validation_scores_))
    np.testing.assert_allclose(model.network_(torch.tensor(x)).detach(), model.predict_proba(x), atol=1e-12)


def test_balanced_classes_find_the_rare_one():
    x, y = make_classification(1000, weights=[0.95], class_sep=0.5, random_state=0)
    plain, balanced = (MLPClassifier(class_weight=w, max_iter=15, random_state=0) for w in (None, "balanced"))
    assert recall_score(y, balanced.fit(x, y).predict(x)) > recall_score(y, plain.fit(x, y).predict(x)) + 0.4


@pytest.mark.parametrize("kind", [MLPClassifier, RBFClassifier])
def test_a_grid_search_over_a_pipeline(kind):
    step = kind.__name__.lower()
    pipeline = make_pipeline(StandardScaler(), kind(random_state=0))
    search = GridSearchCV(pipeline, {f"{step}__alpha": np.logspace(-4, 0, 2)}, cv=3, error_score="raise")
    assert search.fit(*load_iris(return_X_y=True, as_frame=True)).best_score_ > 0.9


def test_sparse_input_gives_the_dense_result():
    x, y = data("multilabel")
    dense, thin = (MLPClassifier(random_state=0).fit(form(x), y) for form in (np.array, sparse.csr_array))
    np.testing.assert_allclose(thin.predict_proba(sparse.csc_array(x)), dense.predict_proba(x))
    with pytest.raises(InputError, match="TruncatedSVD"):
        MLPRegressor().fit(sparse.csr_array((2**12, 2**20)), np.zeros(2**12))


def test_class_weights_in_an_array_are_refused_by_name():
    with pytest.raises(ValueError, match="'class_weight' parameter of MLPClassifier"):
        MLPClassifier(class_weight=np.ones(2)).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "identity"}, r"hidden_layer_sizes=\(\)"),
        ({"loss": "poisson"}, "TransformedTargetRegressor"),
        ({"hidden_layer_sizes": (4, 0)}, "at least 1"),
        ({"solver": "sgd", "momentum": 1}, "below 1"),
        ({"solver": "newton"}, "'adam'"),
        ({"device": "tpu"}, "cuda"),
        ({"solver": "sgd", "learning_rate_init": 1e9}, "non-finite"),
    ],
)
def test_what_cannot_be_done_names_the_way_out(options, message):
    x, y = data("values")
    model = MLPRegressor(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(x, y)
    with pytest.raises(NotFittedError):
        model.predict(x)


def test_running_out_of_epochs_warns_and_verbose_prints(capsys):
    with pytest.warns(ConvergenceWarning):
        MLPRegressor(max_iter=2, verbose=True).fit(*data("values"))
    assert "Iteration 2, loss = " in capsys.readouterr().out


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [MLPClassifier, RBFClassifier])
def test_a_gpu_gives_the_cpus_model(kind):
    x, y = data("three", 600)
    cpu, gpu = (
        kind(max_iter=5, early_stopping=True, random_state=0, device=d).fit(x, y) for d in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu.predict_proba(x), cpu.predict_proba(x), atol=5e-3)
