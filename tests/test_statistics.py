import itertools
import math

import numpy as np
import pytest
from helpers import evidence_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from rlcmp.analysis import aggregate, statistics
from rlcmp.analysis.decision import decide
from rlcmp.analysis.difference import compare_means
from rlcmp.analysis.findings import Findings
from rlcmp.analysis.ledger import Ledger, look_level
from rlcmp.analysis.permutation import permutation_p
from rlcmp.config.question import Question
from rlcmp.config.settings import Evaluation, Verdict

samples = st.lists(st.integers(-50, 50).map(float), min_size=2, max_size=6).map(
    lambda x: np.array([x])
)
scores = st.one_of(st.integers(-50, 50).map(float), st.sampled_from([0.0, 1.0]))
larger_samples = st.lists(scores, min_size=1, max_size=14).map(lambda x: np.array([x]))
levels = st.sampled_from([0.3, 0.03, 0.003, 1e-5])


def test_without_skew_the_interval_is_welchs():
    a, b = np.linspace(3, 4, 6), np.linspace(-6, 6, 7)
    test, welch = compare_means(a[None], b[None], 0.1), stats.ttest_ind(a, b, equal_var=False)
    p_value = max(welch.pvalue, *permutation_p(a[None], b[None]))
    assert np.ravel(test) == pytest.approx([3.5, *welch.confidence_interval(0.9), p_value])


def test_the_interval_is_longer_on_the_side_of_a_failure():
    a, b = np.array([0.0] + [1] * 19), np.zeros(20)
    test = compare_means(a[None], b[None], 0.05)
    # Johnson (1978), with a standard error of 0.05 and a third central moment of -0.04275.
    t = stats.t.isf(0.025, 19)
    shift = 0.04275 / (6 * 0.05 * 20) * (2 * t**2 + 1)
    assert np.ravel(test[:3]) == pytest.approx([0.95, 0.95 - 0.05 * t - shift, 0.95 + 0.05 * t])


def test_scores_that_never_vary_leave_room_for_failures_as_a_binomial_interval_does():
    ones = np.ones((1, 30))
    unseen = 1 - stats.binomtest(30, 30).proportion_ci(0.97).low
    test = compare_means(ones, ones, 0.03, random_play=-1)
    assert np.ravel(test) == pytest.approx([0, -2 * unseen, 2 * unseen, 1])


@given(larger_samples, larger_samples, levels)
def test_swapping_the_samples_mirrors_everything(a, b, level):
    forward, backward = compare_means(a, b, level, 0), compare_means(b, a, level, 0)
    assert np.ravel(forward[:3]) == pytest.approx(-np.ravel(backward)[[0, 2, 1]])
    assert forward.low <= forward.difference <= forward.high and 0 <= forward.p_value <= 1
    wins = (b < a.T).mean() + (b == a.T).mean() / 2
    assert statistics.probability_of_improvement(a, b) == pytest.approx(wins)


@settings(max_examples=300)
@given(larger_samples, larger_samples, levels, st.sampled_from([0, 3, 100]), st.floats(0, 200))
def test_the_answers_the_interval_and_the_p_value_agree(a, b, level, shift, margin):
    test, has_winner, is_equivalent, _ = decide(a + shift, b, level, margin, 0)
    assert has_winner == (test.p_value <= level) == (not test.low <= 0 <= test.high)
    assert is_equivalent == (-margin <= test.low and test.high <= margin)
    assert not has_winner or permutation_p(a + shift, b) <= max(level, 1e-4)


@given(larger_samples, larger_samples, st.sampled_from([1e-100, 1e100]))
def test_the_unit_does_not_matter(a, b, unit):
    plain, scaled = compare_means(a, b, 0.03, 0), compare_means(a * unit, b * unit, 0.03, 0)
    assert np.ravel(scaled[:3]) / unit == pytest.approx(np.ravel(plain[:3]), abs=1e-9)


@given(samples, samples)
def test_the_exact_permutation_test_agrees_with_scipy(a, b):
    def gap(x, y, axis):
        return np.abs(x.mean(axis) - y.mean(axis)).round(9)

    expected = stats.permutation_test((a[0], b[0]), gap, alternative="greater").pvalue
    assert permutation_p(a, b) == pytest.approx(expected)


def test_the_sampled_permutation_test_is_seeded_and_near_the_t_test():
    a, b = np.random.default_rng(0).normal([[[0.4]], [[0]]], size=(2, 5, 40))
    assert permutation_p(a, b) == pytest.approx(stats.ttest_ind(a, b, axis=1).pvalue, abs=0.015)
    assert permutation_p(a, b).tolist() == permutation_p(a, b).tolist()


def test_seeds_needed_match_a_power_table():
    # Cohen (1988): 64 for half a standard deviation, at 5% and 80% power. The score test costs one.
    unit = np.array([[-1, 1]]) / math.sqrt(2)
    assert statistics.seeds_needed(unit + 0.5, unit, np.nan, 0.05) == 64 + 1
    assert statistics.seeds_needed(unit + 0.1, unit, 0.6, 0.05) == 64 + 1


def test_all_looks_together_spend_five_percent():
    assert 0.0499 < sum(map(look_level, range(1, 10_000))) <= 0.05


questions = st.builds(
    Question,
    st.lists(st.sampled_from("abcd"), min_size=1, unique=True),
    st.builds(Verdict, st.sampled_from(["final", "area"]), st.sampled_from([None, 1.0])),
    st.sampled_from([[5], [10], [6, 10, 16]]),
    st.builds(Evaluation, seed=st.integers(0, 1)),
)


@given(st.lists(st.dictionaries(st.sampled_from("xy"), questions, min_size=1), max_size=6))
def test_the_levels_of_all_tests_ever_planned_add_up_to_five_percent_and_never_change(looks):
    levels = {}
    for taken in range(1, len(looks) + 1):
        ledger = Ledger(looks[:taken])
        for task, asked in looks[taken - 1].items():
            for pair, seeds in itertools.product(asked.pairs(), asked.rounds):
                test = task, frozenset(pair), seeds, asked.verdict.measure, asked.evaluation
                level = np.divide(*ledger.share(task, asked, pair, seeds))
                assert levels.setdefault(test, level) == level
    assert sum(levels.values()) <= 0.05


def test_the_interquartile_mean_trims_and_weighs_tasks_alike():
    scores = np.random.default_rng(0).exponential(size=(3, 8))
    assert aggregate.interquartile_mean(*scores) == pytest.approx(
        stats.trim_mean(scores.ravel(), 0.25)
    )
    doubled = aggregate.interquartile_mean(scores[0].repeat(2), *scores[1:])
    assert doubled == pytest.approx(aggregate.interquartile_mean(*scores))


def test_across_tasks_on_worked_numbers():
    scores = {
        ("x", "a"): [8, 10],
        ("x", "b"): [0, 2],
        ("y", "a"): [0, -40],
        ("y", "b"): [-100, -60],
    }
    findings = Findings(evidence_of(scores | {("x", "only here"): [5, 5]}))
    assert findings.across_tasks["method"].tolist() == ["a", "b"]
    # a has 0.6, 0.8, 1, 1. Resampling within tasks gives 0.7 at the least and 1 at the most.
    assert findings.across_tasks.iloc[0, 1:].tolist() == pytest.approx([0.9, 0.7, 1])
    own = findings.normalised.query("method == 'a'")
    assert aggregate.performance_profile(own, np.array([0.5, 0.7, 1])).tolist() == [1, 0.75, 0.5]
