import json
from pathlib import Path

import numpy as np
import pytest

from examples import pairwise_logistic, tumour_classifier
from tests.published import CANCER1

REFERENCE = json.loads(Path(__file__).with_name("pairwise_logistic.json").read_bytes())


@pytest.mark.parametrize("backend", tumour_classifier.BACKENDS)
def test_the_textbook_spelling_gives_the_published_classifier(proben1, backend):
    X, y, _ = tumour_classifier.read_biopsies(proben1 / "cancer1.dt")
    offset, coef, error = tumour_classifier.fit_classifier(X[:350], y[:350], backend)
    np.testing.assert_allclose([offset, *coef], CANCER1, rtol=0, atol=1e-9)
    assert error == pytest.approx(87.644751652295, abs=1e-9)


def test_the_classifier_prints_the_published_accuracy(proben1, capsys):
    tumour_classifier.main(proben1 / "cancer1.dt")
    printed = capsys.readouterr().out
    assert printed.count("328/350 = 93.71%") == printed.count("336/349 = 96.28%") == 4


def test_the_four_solvers_agree_on_the_shipped_table(capsys):
    tumour_classifier.main()
    errors = [line.split()[-1] for line in capsys.readouterr().out.splitlines() if "error" in line]
    assert len(errors) == 4 and np.ptp(np.array(errors, float)) < 1e-8


def test_the_whole_pairwise_path_matches_glmnet():
    (Z, labels, truth), (Z_test, _, truth_test) = pairwise_logistic.draw_data()
    path = pairwise_logistic.fit_path(Z, labels, "native")
    np.testing.assert_allclose(path.objective, REFERENCE["objective"], rtol=0, atol=1e-7)
    np.testing.assert_allclose(path[51].parameters, REFERENCE["coef_at_best"], atol=1e-6)
    np.testing.assert_allclose(path.error(Z, truth), REFERENCE["train_error"])
    np.testing.assert_allclose(path.error(Z_test, truth_test), REFERENCE["test_error"])


@pytest.mark.parametrize("backend", ["pulp", "scip", "highs", "cvxpy"])
def test_every_backend_solves_points_of_the_pairwise_path(backend):
    (Z, labels, _), _ = pairwise_logistic.draw_data()
    points = [51, 65, 80]
    path = pairwise_logistic.fit_path(Z, labels, backend, pairwise_logistic.PENALTIES[points])
    np.testing.assert_allclose(path.objective, np.take(REFERENCE["objective"], points), 0, 1e-7)
    assert np.count_nonzero(path.coef[0]) == 12


def test_the_pairwise_example_writes_its_figures(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pairwise_logistic.main()
    printed = capsys.readouterr().out
    assert "number 51, 0.0115" in printed and "12 of 55" in printed
    assert "Test error 0.110, training error 0.095" in printed
    assert [file.read_bytes()[:4] for file in tmp_path.iterdir()] == [b"\x89PNG"] * 2
