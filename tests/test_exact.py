from pathlib import Path

import pytest

import rlcmp
from rlcmp.exact.solvers import known_solution


@pytest.mark.parametrize(
    ("name", "options", "optimum"),
    [
        ("queue", {"lookahead": 1}, 2.713784),
        ("queue", {"lookahead": 2}, 2.730945),
        ("queue", {"lookahead": 3}, 2.734279),
        ("queue", {"lookahead": 5}, 2.743265),
        ("queue", {"lookahead": 10}, 2.751490),
        ("rain", {"size": 4}, 0.413032),
    ],
)
def test_optima_match_independent_values_and_their_policies_earn_them(name, options, optimum):
    task = rlcmp.make_task(name, **options)
    solution = rlcmp.solve(task)
    assert solution.score == pytest.approx(optimum, abs=1e-6)
    assert rlcmp.score(task, solution.policy, 200_000, 16) == pytest.approx(optimum, rel=2e-3)
    assert known_solution(task) == solution


def test_large_rain_is_bounded():
    solution = rlcmp.solve(rlcmp.make_task("rain"))
    assert solution.optimal_among is None
    assert solution.score == pytest.approx(0.28613, abs=1e-5)
    assert solution.bound == pytest.approx(0.2909, abs=1e-3)


def test_a_partial_view_gets_a_bound_and_no_optimum():
    solution = rlcmp.solve(rlcmp.make_task("queue", observability="low"))
    assert (solution.score, round(solution.bound, 5)) == (None, 2.73428)


def test_the_command_answers_for_every_task(command):
    Path("c.toml").write_text(
        '[tasks.acp]\nsensors = "xoxx"\n[tasks.factory]\n[tasks.rain]\nsize = 4'
    )
    status, output, _ = command("solve", "c.toml")
    assert status == 0
    assert [line.split(" (")[0] for line in output.splitlines()] == [
        "acp: best deterministic memoryless policy 60; upper bound 100",
        "factory: no exact optimum",
        "rain: optimum 0.4130323",
    ]
