"""report.html, from real runs, in Chromium."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browser import PHONE, overflows
from sweeping import facts, in_empty_folder, table, train  # noqa: F401

from mlpkit.cli import main
from mlpkit.reporting.report import MAX_LISTED, Contest, Listed, Report

HOSTILE = ["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "{{ 7*7 }} $x$ &amp;", "long" * 200]


@pytest.fixture
def report(visit):
    def make(line, *more, status=0):
        assert train(line, *more, "out=out") == status
        page = visit(Path("out/report.html"), PHONE)
        assert not overflows(page)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    return make


def cells(page, selector):
    rows = page.locator(f"{selector} tbody tr").all()
    return [[" ".join(text.split()) for text in row.locator("td").all_text_contents()] for row in rows]


def test_a_sweep_of_digits(report, capsys):
    page = report("-m task=digits model.hidden=1,12,13 train.epochs=6 'seed=range(3)'")
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "Report: out/report.html",
        "Curves: tensorboard --logdir out/tensorboard",
    ]
    listed = cells(page, ".settings")
    for shown, row in zip(listed, table("out/summary.csv"), strict=True):
        figures = [
            f"{float(row[f'{name}_mean']):.1%} ± {float(row[f'{name}_std']):.1%}"
            for name in ("val_accuracy", "test_accuracy")
        ]
        assert shown[:4] == [row["rank"], f"model.hidden={row['model.hidden']}", *figures]
    assert [row[-1] for row in listed] == ["best", "within noise", "worse"]
    assert [row[0] for row in cells(page, ".effect")] == ["1", "12", "13"]
    assert page.locator("svg polyline").count() == 2 * 2 * 3

    chosen, linear, constant = (float(row[1][:-1]) for row in cells(page, ".baselines"))
    row = table("out/results.csv")[facts()["chosen"][0]]
    assert chosen == pytest.approx(100 * float(row["test_accuracy"]), abs=0.05)
    assert linear > 90 and constant < 12
    pictures = {image.get_attribute("alt") for image in page.locator("img").all()}
    assert pictures >= {"Confusion matrix", "First layer", "The rise in error for each patch", *"0123456"}

    assert not page.is_visible("pre.table")
    page.click("text=Precision and recall")
    assert "recall" in page.inner_text("pre.table") and not overflows(page)


def test_one_run_and_the_command_that_repeats_it(report):
    page = report("task=points train.epochs=30 tensorboard=none")
    assert "in one trial" in page.inner_text(".lead") and "noise" not in page.inner_text("body")
    assert cells(page, ".importance")[0][0] == "x0"
    assert [row[0] for row in cells(page, ".baselines")][1:] == ["Ridge regression", "Always the mean"]
    (command,) = page.locator("#run pre").all_inner_texts()
    assert main([*shlex.split(command)[1:], "out=again", "report=false"]) == 0
    assert table("again/results.csv") == table("out/results.csv")
    assert not Path("again/report.html").exists()


def test_one_seed_makes_no_claim_and_lost_trials_are_named(report):
    page = report("-m task=points optim=sgd optim.lr=0.01,0.001,1e9 train.epochs=9 +task.test=0")
    assert "may be luck" in page.inner_text(".lead")
    assert [row[-1] for row in cells(page, ".settings")] == ["best", "not tested", "0 of 1 finished"]
    assert "1 trial diverged" in page.inner_text("#troubles")
    assert "With no test rows" in page.inner_text("body")


def test_a_run_with_no_model(report):
    page = report("task=points optim=sgd optim.lr=1e9 train.epochs=9", status=1)
    assert "No trial finished" in page.inner_text(".lead")


def test_each_target_has_its_own_ranking_tested_over_splits(report):
    sweep = "task.kind=pairs,signs model.hidden=2,5 task.split_seed=0,1,2 seed=0,1"
    page = report(f"-m task=points {sweep} train.epochs=2 tensorboard=none")
    page.click("nav >> text=kind=signs")
    assert page.url.endswith("#ranking-2")
    for section, metric in (("#ranking-1", "RMSE"), ("#ranking-2", "accuracy")):
        assert f"paired t-test of the validation {metric} over splits" in page.inner_text(section)
        assert "task.kind" not in page.inner_text(f"{section} .settings")
        assert Path("out", page.inner_text(f"{section} code:text('.safetensors')")).exists()


def test_a_network_with_no_epochs(report):
    page = report("task=points model=rbf model.hidden=5 train.epochs=0 tensorboard=none")
    assert "no epochs were trained" in page.inner_text("body")


def test_users_text_stays_text(report):
    x = np.random.default_rng(0).normal(size=(120, 4))
    frame = pd.DataFrame(x, columns=HOSTILE).assign(y=np.array(HOSTILE)[x.argmax(1)])
    frame.to_csv("<i>.csv", index=False)
    page = report("task=table task.target=y train.epochs=2 train.inner_folds=2", "task.path='<i>.csv'")
    assert page.locator("script, i, img[src=x]").count() == 0
    assert "<i>.csv" in page.inner_text("h2")
    assert {row[0] for row in cells(page, ".importance")} > set(HOSTILE[:3])


def test_a_search_of_many_settings_stays_small(visit):
    generator, count = np.random.default_rng(0), 100_000
    scores = np.sort(generator.random(count))
    labels = [
        {"optim.lr": 10 ** (3 * score - 4), HOSTILE[1]: f"{HOSTILE[0]}{place}"}
        for place, score in enumerate(scores.tolist())
    ]
    contest = Contest(
        name=HOSTILE[0],
        metric="val_loss",
        higher=False,
        labels=labels,
        scores=[{0: score} if place % 4 == 0 else {} for place, score in enumerate(scores)],
        over_splits=False,
        listed=[Listed(1, 1, {"val_loss": score}, {}) for score in scores[:MAX_LISTED]],
        curves=[],
        rows=(100, 100),
        chosen=None,
    )
    html = Report(HOSTILE[1], count, [contest], 1, [(("failed", HOSTILE[0]), 9)], {}, {}).html()
    assert len(html) < 100_000
    Path("report.html").write_bytes(html)
    page = visit(Path("report.html"), PHONE)
    assert "the best 20 of 100,000 settings" in page.inner_text("body")
    assert "And 99,988 values" in page.inner_text("body")
    assert cells(page, ".effect")[0][-1] == "3,125 of 12,500"
    assert page.locator("script, img").count() == 0 and not overflows(page)
