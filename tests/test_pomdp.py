import itertools
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import rlcmp
from rlcmp.exact.finite import exact_scores
from rlcmp.exact.policy_search import table_policy
from rlcmp.exact.solvers import known_solution
from rlcmp.numerics.chains import may_earn_more, optimal_gains
from rlcmp.tasks.pomdp import tables as pomdp_tables
from rlcmp.tasks.pomdp.format import parse_pomdp
from rlcmp.tasks.sampling import Categorical

pytestmark = pytest.mark.usefixtures("without_figures")

HEAD = "discount: 0.9\nvalues: reward\nstates: a b c\nactions: go stay\nobservations: dim lit\n"
BODY = "T: * identity\nO: * uniform\n"
EVERYTHING = """\
# A comment: with a colon.
discount : 0.95  values: cost
states: a b R
actions: 2
observations: dim lit
start: 0.5 0.25 2.5e-1
T: * uniform
T: 0
  0 1 0   # a matrix
  0 0 1
  0.333 0.333 0.333
T: 1 : a reset
T:1:R
1 0 0
T: 1 : b : * 0
T: 1 : 1 : R 1
O: * : * : dim 1
O: 1
1 0  .5 .5  0 1
O: 1 : a uniform
R: * : * : * : * 1
R: 0 : a : b 2 3
R: 1 : R
1 2 3 4 5 6
R: 1 : R : a : lit -7
"""


def example(name, **options):
    return rlcmp.make_task("pomdp", file=ROOT / "configs" / f"{name}.pomdp", **options)


def dense(table):
    return table.toarray() if sparse.issparse(table) else table


def trajectories(task, steps=40, copies=32):
    """Under random actions, with the same keys for every task."""

    def play(key):
        def advance(state, key):
            step = task.step(state, jax.random.randint(key, (), 0, task.actions), key)
            return step.state, (*step.state, step.reward, step.terminated)

        return jax.lax.scan(advance, task.reset(key), jax.random.split(key, steps))[1]

    return np.array(jax.jit(jax.vmap(play))(jax.random.split(jax.random.key(0), copies)))


def test_every_form_on_worked_numbers():
    arrays = parse_pomdp(EVERYTHING)
    assert arrays.start.tolist() == [0.5, 0.25, 0.25]
    assert arrays.transitions.toarray().tolist() == [
        [[0, 1, 0], [0, 0, 1], [0.333] * 3],
        [[0.5, 0.25, 0.25], [0, 0, 1], [1, 0, 0]],
    ]
    assert arrays.emissions.toarray().tolist() == [[[1, 0]] * 3, [[0.5, 0.5], [0.5, 0.5], [0, 1]]]
    costs = np.ones((2, 3, 3, 2))
    costs[0, 0, 1], costs[1, 2] = [2, 3], [[1, -7], [3, 4], [5, 6]]
    np.testing.assert_array_equal(arrays.rewards, -costs)
    np.testing.assert_allclose(rlcmp.FiniteTask(*arrays).transitions.toarray()[0, 2], 1 / 3)


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("", [1 / 3] * 3),
        ("start: uniform", [1 / 3] * 3),
        ("start: b", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: 1 0 0", [1, 0, 0]),
        ("start include: a 2", [0.5, 0, 0.5]),
        ("START EXCLUDE : a", [0, 0.5, 0.5]),
    ],
)
def test_every_start(line, start):
    assert parse_pomdp(f"{HEAD}{line}\n{BODY}").start.tolist() == pytest.approx(start)


def test_a_colon_may_stand_before_the_value():
    assert parse_pomdp(HEAD + BODY + "R: * : * : * : * : 7").rewards.max() == 7


@pytest.mark.parametrize(
    ("word", "reward"), [("reward", 7), ("rewards", 7), ("cost", -7), ("Costs", -7)]
)
def test_values_may_be_plural(word, reward):
    text = HEAD.replace("reward", word) + BODY + "R: * : * : * : * 7"
    assert parse_pomdp(text).rewards.item() == reward


def test_a_certain_entry_replaces_the_row_that_every_state_was_given():
    parsed = parse_pomdp(HEAD + BODY + "T: * : *\n1 0 0\nT: * : b : c 1")
    assert parsed.transitions.toarray().tolist() == [[[1, 0, 0], [0, 0, 1], [1, 0, 0]]] * 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEAD + BODY + "T: go : aa : b 1", "line 8: unknown state 'aa'. Did you mean 'a'"),
        (HEAD + BODY + "T: 2 identity", "line 8: actions go from 0 to 1"),
        (HEAD + BODY + "T: go : a : b 0.5", "line 8: the row `T: go : a` sums to 1.5"),
        (HEAD + BODY + "T: go : a : b 1\nT: go : a : c 1", "line 9: the row `T: go : a` sums to 2"),
        (HEAD + BODY + "T: go\n1 0 0\n0 1 0.5\n0 0 1", "line 10: the row `T: go : b`"),
        (HEAD + BODY + "T: go : a\n1.5 -0.5 0", "line 9: 1.5 is no probability"),
        (HEAD + BODY + "T: go : a 1 0", "line 8: expected 3 numbers here, and there are 2"),
        (HEAD + BODY + "R: go : a : * : *\n0,5", "line 9: expected a number like 0.5, not '0,5'"),
        (HEAD + BODY + "R: go 1", "line 8: R needs an action and a state"),
        (HEAD + BODY + "states: 2", "line 8: states is given twice"),
        (HEAD + "T: * identity", "line 5: no line gives the row `O: go : a`"),
        (HEAD + "start: 0.5 0.1 0.1\n" + BODY, "line 6: start sums to 0.7"),
        (HEAD.replace("actions", "action") + BODY, "no line `actions:`"),
        (HEAD.replace("a b c", "a b a") + BODY, "line 3: 'a' cannot be a name, or is one twice"),
        ("actions: 9\nstates: 1000000000", "line 2: the transitions would take 9,000,000,000 rows"),
        ("actions: 9\nstates: 9\nobservations: 1000000000", "line 3: the limit is 20,000,000 obs"),
        (
            "actions: 2\nstates: 100000\nT: 0 identity\nT: 1 uniform",
            "line 4: the rows of T would take 10,000,100,000 cells, and the limit is 20,000,000. "
            "Give each row fewer",
        ),
        (
            "actions: 9\nstates: 900\nobservations: 900\nT:* identity\nT:0 uniform\nO:*:*:0 1\n"
            "O:0 uniform\nR: 0:0:0:* 1\nR: 0:0:0:0 1",
            "line 9: the rewards would take 729,007,200 cells, and the limit is 20,000,000. "
            "Write * for the observation",
        ),
        ("hello", "line 1: expected a line like"),
    ],
)
def test_an_error_names_its_line(text, words):
    with pytest.raises(rlcmp.InputError) as caught:
        parse_pomdp(text)
    assert words in str(caught.value)


@given(st.integers(0, 2**32 - 1))
def test_entries_rows_and_matrices_mean_the_same(seed):
    random = np.random.default_rng(seed)
    actions, states, seen = random.integers(1, 4, 3)
    arrays = {
        "T": random.dirichlet(np.ones(states), (actions, states)),
        "R": random.normal(size=(actions, states, states, seen)),
        "O": random.dirichlet(np.ones(seen), (actions, states)),
    }
    lines = [f"states: {states} actions: {actions} observations: {seen}"]
    for letter, array in arrays.items():
        for where in np.ndindex(array.shape[: array.ndim - random.integers(3)]):
            lines.append(
                f"{letter}: {':'.join(map(str, where))} "
                f"{' '.join(map(str, np.ravel(array[where])))}"
            )
    for parsed, expected in zip(parse_pomdp("\n".join(lines)), arrays.values(), strict=False):
        np.testing.assert_array_equal(dense(parsed), expected)


def random_file(seed):
    """A text with wildcards and overrides, and its lines as (letter, indices, values)."""
    random = np.random.default_rng(seed)
    actions, states, seen = random.integers(1, [4, 5, 4]).tolist()
    shapes = {"T": (actions, states, states), "O": (actions, states, seen)}
    shapes["R"] = (*shapes["T"], seen)
    start = random.multinomial(4, np.ones(states) / states) / 4
    text = [f"actions: {actions} states: {states} observations: {seen} start:", *map(str, start)]
    lines = []

    def write(letter, where, values, word=None):
        lines.append((letter, where, values))
        indices = " : ".join("*" if x == slice(None) else str(x) for x in where)
        text.append(f"\n{letter}: {indices} {word or ' '.join(map(str, np.ravel(values)))}")

    def indices(sides):
        return tuple(slice(None) if random.random() < 0.4 else random.integers(x) for x in sides)

    for letter in ["T", "O", *random.choice(list("TORR"), random.integers(12))]:
        shape, form = shapes[letter], random.integers(8)
        where = indices(shape[: len(shape) - random.integers(1, 3)])
        if len(lines) < 2 and random.random() < 0.95:
            where, form = (slice(None),), random.integers(4)
        rest, width = shape[len(where) :], shape[-1]
        if letter == "R":
            where = indices(shape[: random.choice([2, 3, 4, 4, 4])])
            write(letter, where, random.integers(-2, 3, shape[len(where) :]))
        elif form == 0:
            write(letter, where, 1 / width, "uniform")
        elif form == 1 and rest == (width, width):
            write(letter, where, np.eye(width), "identity")
        elif form == 2 and letter == "T":
            write(letter, where, start, "reset")
        elif form < 5:
            write(letter, where, random.multinomial(4, np.ones(width) / width, rest[:-1]) / 4)
        elif form < 7:
            row = indices(shape[:2])
            write(letter, (*row, slice(None)), 0)
            columns = random.permutation(width)[: random.integers(1, 3)]
            for column in columns:
                write(letter, (*row, column), 1 / len(columns))
        else:
            write(letter, indices(shape), random.choice([0, 0.5, 1, 1, 1]))
    return " ".join(text), shapes, lines


def dense_reference(shape, lines, are_probabilities):
    table, general, certain = np.zeros(shape), np.zeros(shape, bool), np.zeros(shape[:2], bool)
    for where, values in lines:
        table[where] = values
        general[where] = len(where) == 1 or where[1] == slice(None)
        certain[where[:2]] = (
            len(where) == 3 and slice(None) not in where[1:] and np.all(values == 1)
        )
    if are_probabilities and (table.sum(-1) > 1.01).any():
        table[general & certain[..., None]] = 0
    return table


@settings(max_examples=400, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 1000]))
def test_the_sparse_reader_agrees_with_a_dense_one(seed, small_cells):
    text, shapes, lines = random_file(seed)
    moves, shown, rewards = (
        dense_reference(shape, [x[1:] for x in lines if x[0] == letter], letter != "R")
        for letter, shape in shapes.items()
    )
    for letter, table in {"T": moves, "O": shown}.items():
        for action, state in np.argwhere(np.abs(table.sum(-1) - 1) > 0.01):
            with pytest.raises(rlcmp.InputError, match=f"the row `{letter}: {action} : {state}`"):
                parse_pomdp(text)
            return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pomdp_tables, "_SMALL_CELLS", small_cells)
        task = rlcmp.FiniteTask(*(parsed := parse_pomdp(text)), horizon=5)
    np.testing.assert_array_equal(parsed.transitions.toarray(), moves)
    np.testing.assert_array_equal(parsed.emissions.toarray(), shown)
    chances = moves[..., None] * shown[:, None]
    np.testing.assert_array_equal(dense(task.rewards) * chances, rewards * chances)
    np.testing.assert_allclose(task.expected_rewards, (rewards * chances).sum((2, 3)), atol=1e-12)


@pytest.mark.parametrize("horizon", [None, 9])
@pytest.mark.parametrize("sides", [(2, 12, 12, 3), (2, 12, 12), (1, 1, 12, 3)])
def test_sparse_arrays_play_as_dense_ones(sides, horizon, capsys):
    random = np.random.default_rng(0)
    moves = random.multinomial(7, np.ones(12) / 12, (2, 12)) / 7.01
    moves[:, 11], shown = np.eye(12)[11], random.multinomial(3, np.ones(3) / 3, (2, 12)) / 3
    rewards = random.integers(-3, 1, sides)
    rewards[:, :, 11] = 2
    arrays = moves, rewards, shown
    whole = rlcmp.FiniteTask(*arrays, horizon=horizon)
    thin = rlcmp.FiniteTask(*map(sparse.coo_array, arrays), horizon=horizon)
    assert capsys.readouterr().err.count("lead back") == 2 * (horizon is None)
    for name in ("transitions", "rewards", "emissions"):
        np.testing.assert_array_equal(getattr(thin, name).toarray(), getattr(whole, name))
    np.testing.assert_array_equal(trajectories(thin), trajectories(whole))


def test_a_draw_is_the_outcome_whose_share_holds_the_word():
    rows = np.array([[0, 0, 8, 0, 0, 0], [1, 0, 2, 1, 3, 1], [0, 4, 0, 0, 0, 4]])
    draw = jax.vmap(Categorical(sparse.csr_array(rows / 8)).draw, (None, 0))
    eighths = np.arange(8, dtype=np.uint32) << 29
    for row, shares in enumerate(rows):
        for words in (eighths, eighths + (2**29 - 1)):
            assert draw(row, words).tolist() == np.repeat(range(6), shares).tolist()


def corridor(states, actions, observed, extra=""):
    """Action 0 earns 1 and moves on by 1,000 states, up to the last. The others stay."""
    end, any_observation = states - 1, " : *" * observed
    lines = [f"states: {states} actions: {actions} start: 0", "observations: 2" * observed]
    lines += ["T: * : * : * 0", "T: * identity", "O: * uniform" * observed]
    for state in range(end):
        following = min(state + 1000, end)
        lines += [f"T: 0 : {state} : * 0", f"T: 0 : {state} : {following} 1"]
        lines += [f"R: 0 : {state} : {following}{any_observation} 1"]
    Path("large.pomdp").write_text("\n".join([*lines, extra]))
    return "large.pomdp"


@pytest.mark.parametrize("observed", [False, True])
def test_a_large_sparse_file_costs_only_its_entries(observed):
    file = corridor(12_545, 13, observed)
    tracemalloc.start()
    task = rlcmp.make_task("pomdp", file=file, horizon=20)
    solution, peak = known_solution(task), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6  # Dense transitions would take 16e9 bytes.
    assert (task.transitions.nnz, task.rewards.nnz) == (13 * 12_545, 12_544)
    assert (solution.bound, solution.score) == (13, None if observed else 13)
    assert rlcmp.score(task, lambda observation: 0, 200, 2) == 13


@pytest.mark.parametrize(
    ("extra", "note", "score"),
    [
        ("", "lead back to the start", 13 / 14),
        ("R: 1 : 7 : 7 1", "lead back to the start", 13 / 14),  # Out of reach.
        ("R: 1 : 1000 : 1000 1", "stays there", 13 / 1400),
        ("T: 1 : 0 : * 0 T: 1 : 0 : 1 1 T: 0 : 1 : * 0 T: 0 : 1 : 0 1", "lead back", 13 / 14),
    ],
    ids=["plain", "unreachable loop", "paying loop", "loop that pays nothing"],
)
def test_a_large_continuing_file_restarts_only_if_no_loop_pays(extra, note, score, capsys):
    task = rlcmp.make_task("pomdp", file=corridor(12_545, 2, False, extra))
    assert note in capsys.readouterr().err
    assert "too many states" in known_solution(task).how
    state, rewards = task.reset(key := jax.random.key(0)), []
    step = jax.jit(task.step)
    for _ in range(1400):
        state, reward, *_ = step(state, 0, key)
        rewards.append(reward)
    assert np.mean(rewards) == pytest.approx(score)


@settings(max_examples=60, derandomize=True)
@given(st.integers(0, 2**32 - 1))
def test_value_iteration_alone_tells_whether_the_worst_end_can_be_beaten(seed):
    random = np.random.default_rng(seed)
    moves = np.eye(8)[random.integers(8, size=(random.integers(1, 3), 2, 8))].mean(0)
    moves[0, :6], moves[:, 6:] = np.eye(8)[random.integers(range(1, 7), 8)], np.eye(8)[6:]
    rows, pay = sparse.csr_array(moves.reshape(-1, 8)), random.integers(-3, 2, (2, 8)) * 1.0
    floor, best = pay[:, 6:].max(0).min(), optimal_gains(rows, pay)[0][0]
    assert may_earn_more(floor, rows, pay, np.eye(8)[0], exact=False) == (best > floor + 1e-7)


def test_an_end_that_random_play_never_finds_is_left_alone(capsys):
    back, on = np.eye(120)[[0] * 119 + [119]], np.eye(120)[[*range(1, 120), 119]]
    task = rlcmp.FiniteTask([back, on], [np.eye(120)[119]] * 2, start=np.eye(120)[0])
    assert not capsys.readouterr().err
    assert rlcmp.solve(task).score == pytest.approx(1)


JUNK = [
    "",
    ":",
    "*",
    "\n",
    "#",
    "T:",
    "O:",
    "R:",
    "start:",
    "uniform",
    "identity",
    "reset",
    "include",
]
JUNK += ["-1", "0", "9" * 5000, "1e999", "nan", "²", "٣", "states:", "observations:", "a", "\0"]


@settings(max_examples=1500)
@given(
    st.lists(st.tuples(st.integers(0, 999), st.integers(0, 6), st.sampled_from(JUNK)), max_size=4)
)
def test_a_mangled_file_loads_or_gets_a_clear_error(edits):
    words = EVERYTHING.replace("\n", " \n ").split(" ")
    for place, removed, junk in edits:
        words[place % len(words) : place % len(words) + removed] = [junk]
    try:
        task = rlcmp.FiniteTask(*parse_pomdp(" ".join(words)), horizon=5)
    except rlcmp.InputError as error:
        assert str(error).startswith("line ") and len(str(error)) < 500
    else:
        assert np.isfinite(task.expected_rewards).all()


def test_files_as_people_save_them():
    Path("a.pomdp").write_bytes(b"\xef\xbb\xbf" + EVERYTHING.upper().replace("\n", "\r\n").encode())
    saved, clean = (
        rlcmp.make_task("pomdp", file="a.pomdp"),
        rlcmp.FiniteTask(*parse_pomdp(EVERYTHING)),
    )
    np.testing.assert_array_equal(saved.expected_rewards, clean.expected_rewards)


@pytest.mark.parametrize("horizon", [None, 7])
@pytest.mark.parametrize("depends_on_action", [False, True])
def test_simulated_scores_agree_with_exact_ones(horizon, depends_on_action):
    random = np.random.default_rng(0)
    emissions = random.dirichlet(np.ones(3) / 2, (2, 4) if depends_on_action else 4)
    arrays = random.dirichlet(np.ones(4) / 2, (2, 4)), random.normal(size=(2, 4, 4, 3)), emissions
    task = rlcmp.FiniteTask(*arrays, start=[0.7, 0.3, 0, 0], horizon=horizon)
    assert task.observations.size == 3 + depends_on_action
    table, tolerance = np.array([0, 1, 1, 1])[: task.observations.size], 0.005 * (horizon or 1)
    simulated = rlcmp.score(task, table_policy(task.observations, table), 100_000, 16)
    assert simulated == pytest.approx(exact_scores(task, table[None])[0], abs=tolerance)
    best = rlcmp.solve(task)
    assert simulated - tolerance < best.score < best.bound
    assert rlcmp.score(task, best.policy, 100_000, 16) == pytest.approx(best.score, abs=tolerance)


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1))
def test_the_optimum_is_the_best_of_all_policies_also_when_periodic_or_multichain(seed):
    random = np.random.default_rng(seed)
    moves = (
        np.eye(5)[random.integers(5, size=(2, 2, 5))].mean(0)
        if seed % 2
        else np.eye(5)[random.integers(5, size=(2, 5))]
    )
    task = rlcmp.FiniteTask(moves, random.normal(size=(2, 5)))
    solution, tables = rlcmp.solve(task), np.array(list(itertools.product(range(2), repeat=5)))
    assert solution.optimal_among == "all"
    assert solution.score == pytest.approx(exact_scores(task, tables).max(), abs=1e-7)


def test_a_choice_between_two_traps_on_worked_numbers():
    moves = [[[0, 0.5, 0.5], [0, 1, 0], [0, 0, 1]], [[0, 0, 1], [0, 1, 0], [0, 0, 1]]]
    task = rlcmp.FiniteTask(moves, [[0, 3, 1], [100, 3, 1]], start=[1, 0, 0])
    assert rlcmp.solve(task).score == pytest.approx(0.5 * 3 + 0.5 * 1)


def test_the_shipped_examples_have_their_known_optima():
    assert rlcmp.solve(example("two_loop")).score == pytest.approx(0.4)
    # Always swimming right, the balance of flows gives the states these weights.
    weights = np.array([1, 3, 9, 27, 81, 81 * 3 / 7])
    assert rlcmp.solve(example("river_swim")).score == pytest.approx(
        0.3 * weights[-1] / weights.sum()
    )
    maze = rlcmp.solve(example("t_maze", horizon=10))
    assert (maze.bound, maze.optimal_among) == (1, "deterministic memoryless")
    # It can refuse to leave one sign, and always turn as the other says.
    assert maze.score == pytest.approx(0.5)


def test_absorbing_states_without_a_horizon_lead_back_to_the_start(capsys):
    task = example("t_maze")
    assert "horizon" in capsys.readouterr().err
    assert rlcmp.solve(task).bound == pytest.approx(1 / 6)


def test_they_do_so_even_if_one_action_costs_something_there():
    ends = [[0, 1], [0, 1]]
    task = rlcmp.FiniteTask([ends, ends], rewards=[[4, 0], [2, -1]], start=[1, 0])
    assert rlcmp.solve(task).score == pytest.approx(2)


def test_discounting_takes_the_wrong_loop_below_its_threshold():
    results = rlcmp.run("two_loop", overrides=["seeds=3", "trials=6"], progress=False)
    assert results.summary["mean"].tolist() == pytest.approx([0.2] * 3 + [0.4] * 4)


def test_a_changed_data_file_is_refused():
    Path("a.pomdp").write_text(EVERYTHING)
    method = {"model": "table", "gamma": 0.5, "learning_rate": 0.1}
    config = {
        "steps": 800,
        "seeds": 1,
        "tasks": {"pomdp": {"file": "a.pomdp"}},
        "methods": {"sarsa": method},
    }
    rlcmp.run(config, progress=False)
    Path("a.pomdp").write_text(EVERYTHING.replace("-7", "-8"))
    with pytest.raises(rlcmp.InputError, match=r"tasks\.pomdp: its code or data has changed"):
        rlcmp.run(config)


def test_a_goal_with_a_cost_for_each_step_also_restarts():
    wait, go = np.eye(2), [[0, 1], [0, 1]]
    task = rlcmp.FiniteTask([wait, go], [[-1, 0], [-1, 0]], start=[1, 0])
    assert rlcmp.solve(task).score == pytest.approx(-0.5)
