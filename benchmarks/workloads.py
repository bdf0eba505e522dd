"""The workloads of `plain_jax.py` as configs: the same work, with the same hyperparameters."""

from pathlib import Path
from typing import Any, NamedTuple


class Workload(NamedTuple):
    task: dict[str, Any]
    method: dict[str, Any]
    baseline_steps: int
    """Enough for a steady timing of 100 runs, as is `steps` for ours."""
    steps: int
    floor: float
    goal: float

    def config(self, runs: int, steps: int) -> dict[str, Any]:
        """The baseline does not evaluate, so this does as little of that as it can."""
        return {
            "steps": steps,
            "seeds": runs,
            "evaluation": {"every": steps, "steps": 100, "repeats": 1},
            "tasks": {"task": self.task},
            "methods": {"method": self.method},
        }


_TD = {
    "name": "q_learning",
    "criterion": "average",
    "workers": 16,
    "rollout": 5,
    "target_period": 40_000,
    "learning_rate": 0.02,
    "anneal": False,
    "beta": 0.01,
    "epsilon": 0.1,
    "optimizer": "rmsprop",
    "normalise_observations": False,
    "normalise_rewards": False,
    "layer_norm": False,
}
_LINEAR = _TD | {"model": "linear"}

_ACP_Q = {"name": "q_learning", "model": "table", "workers": 1, "rollout": 1, "gamma": 1.0}
_ACP_Q |= {"learning_rate": 0.005, "anneal": False, "epsilon": 0.01, "initial_value": 1.0}
_GENETIC = {
    "name": "genetic",
    "model": "table",
    "population": 50,
    "crossover": 0.2,
    "mutation": 0.06,
}
_QUEUE, _RAIN, _ACP = ({"name": name} for name in ("queue", "rain", "acp"))
_USER_QUEUE = {"name": f"{Path(__file__).resolve().with_name('user_queue.py')}:UserQueue"}
_FACTORY = {"name": "factory", "clock": "decisions"}

WORKLOADS = {
    "queue-linear": Workload(_QUEUE, _LINEAR, 160_000, 16_000_000, 12, 25),
    "queue-mlp": Workload(
        _QUEUE, _TD | {"model": "mlp", "hidden": [6, 6]}, 160_000, 6_400_000, 5, 8
    ),
    "factory-linear": Workload(_FACTORY, _LINEAR | {"epsilon": 1.0}, 2_400, 400_000, 30, 100),
    "rain-linear": Workload(_RAIN, _LINEAR, 160_000, 4_000_000, 3, 8),
    "rain-cnn": Workload(_RAIN, _TD | {"model": "cnn"}, 2_400, 80_000, 7, 14),
    "queue-linear-user": Workload(_USER_QUEUE, _LINEAR, 160_000, 4_000_000, 3, 3),
    "acp-q": Workload(_ACP, _ACP_Q, 360_000, 10_800_000, 6, 13),
    "acp-genetic": Workload(_ACP, _GENETIC, 14_400_000, 144_000_000, 2, 4),
}
