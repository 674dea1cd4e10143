"""Bugs that the users of Vowpal Wabbit, scikit-learn, statsmodels and river have reported."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError
from tests.common.oracle import ours, predictions, summary, theirs, written
from tests.common.tables import predict, train
from tests.models.arima import test_arima_exact
from tests.models.kmeans import test_kmeans
from tests.models.naive_bayes import test_bayes
from tests.vw import test_vw_flags

pytestmark = pytest.mark.usefixtures("in_tmp")

# These stand with the other tests of their learners.
test_r04 = test_vw_flags.test_sorting_gives_one_weight_to_an_unordered_pair
test_r05 = test_vw_flags.test_namespaces_that_share_a_letter_draw_a_warning_and_can_be_told_apart
test_r07 = test_vw_flags.test_an_unknown_class_stops_the_run_or_is_skipped
test_r15 = test_bayes.test_a_constant_column_and_one_row_at_a_time
test_r16 = test_bayes.test_smoothing_does_not_depend_on_the_batching
test_r17 = test_bayes.test_one_class
test_r18 = test_vw_flags.test_very_low_scores_still_give_probabilities
test_r22 = test_kmeans.test_weights_are_not_rescaled_within_each_batch
test_r23 = test_arima_exact.test_appending_in_steps_keeps_the_trend
test_r24 = test_arima_exact.test_a_regressor_may_be_constant_in_the_new_rows
test_r25 = test_arima_exact.test_bad_settings_are_refused_before_any_value_is_learnt


def text(*lines):
    Path("d.vw").write_text("".join(f"{line}\n" for line in lines))


def test_r01_an_empty_holdout_does_not_stop_the_passes():
    text("1 | tea milk", "-1 | salt", "1 | tea", "-1 | salt milk")
    assert summary(ours("d.vw --passes 5 -f model"))["passes used"] == "5"
    theirs("-d d.vw --passes 5 -c --holdout_off -f theirs")
    expected = predictions(theirs, "-d d.vw -t -i theirs")
    assert predictions(ours, "d.vw -t -i model") == pytest.approx(expected, abs=1e-5)


def test_r02_a_trailing_space_does_not_change_the_diagnosis():
    messages = set()
    for line in "word", "word ":
        text(line)
        with pytest.raises(DataError) as refusal:
            ours("d.vw -f model")
        messages.add(str(refusal.value))
    assert len(messages) == 1, messages


def test_r08_one_huge_value_is_located_and_need_not_stop_the_learning():
    text("1 | up ticks:4e19", *["1 | up"] * 9)
    with pytest.raises(BadRowError, match=r"^d.vw:1:"):
        ours("d.vw")
    assert predictions(ours, "d.vw --skip-bad-rows")[-1] > 0.9


def test_r09_values_near_zero_do_no_harm():
    text(*["1 | dust:2e-26 up", "-1 | dust:2e-26 down"] * 2)
    assert np.sign(predictions(ours, "d.vw")[-2:]).tolist() == [1, -1]


def test_r10_a_tiny_weight_has_no_visible_effect():
    text("1 | up", "1 | up")
    expected = [0, *predictions(ours, "d.vw")]
    text("1 3e-36 | up", "1 | up", "1 | up")
    assert predictions(ours, "d.vw") == pytest.approx(expected, abs=1e-5)


def test_r11_blank_lines_get_no_predictions():
    text("5 | size:2", "", "")
    assert written(ours, "d.vw").split() == ["0"]


def test_r13_a_link_does_not_change_the_classes():
    text(*["1 | oak", "2 | elm", "3 | ash"] * 3)
    flags = "d.vw --oaa 3 --loss_function logistic"
    assert written(ours, f"{flags} --link logistic") == written(ours, flags)


def test_r14_a_wildcard_crosses_the_unnamed_namespace():
    text("1 | left right")
    assert summary(ours("d.vw -q ::"))["total feature number"] == "6"


def test_r19_sparse_rows_fit_a_large_intercept_as_dense_ones_do():
    X = np.arange(100)[:, None] % 2
    dense, thin = (
        sl.LinearRegressor().fit(rows, 100 + 2 * X[:, 0]) for rows in (X, sparse.csr_array(X))
    )
    assert thin.predict([[0]]) == dense.predict([[0]]) == pytest.approx(100, abs=0.1)


@pytest.mark.parametrize("kind", [sl.LinearClassifier, sl.NaiveBayes])
def test_r20_a_string_is_not_taken_for_its_letters(kind):
    model = kind().fit(["tea", "eat"] * 20, ["drink", "food"] * 20)
    assert model.predict(["tea", "eat"]).tolist() == ["drink", "food"]


def test_r21_a_libsvm_index_means_the_same_in_a_file_that_lacks_index_0():
    Path("train.svm").write_text("1 0:1 2:7\n-1 1:7\n" * 20)
    train("train.svm", label=None)
    Path("test.svm").write_text("1 2:7\n-1 1:7\n")
    assert [row["prediction"] for row in predict("test.svm")] == ["1", "-1"]


def test_the_figures_of_the_published_inputs(shared):
    cases = shared / "cases"
    ours(f"{cases}/six_rows.vw --passes 5 -f m")
    assert predictions(ours, f"{cases}/six_rows.vw -t -i m")[0] == pytest.approx(0.730424, abs=1e-5)
    ours(f"{cases}/six_rows.vw --loss_function logistic --approximate_step -f m")
    assert summary(ours(f"{cases}/six_rows.vw -t -i m"))["average loss"] == "0.430619"
    linked = predictions(ours, f"{cases}/six_rows.vw -t -i m --link logistic")
    assert linked[0] == pytest.approx(0.629101, abs=1e-5)
    assert predictions(ours, f"{cases}/tiny_weight.vw") == pytest.approx([0, 0, 0.506931], abs=1e-5)
