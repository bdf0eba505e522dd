"""The options by which a method chooses its networks."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from rlcmp.errors import InputError
from rlcmp.models.heads import ActionValue, ActionValues, Head
from rlcmp.models.network import Network
from rlcmp.models.table import Table
from rlcmp.models.torsos import Cnn, Gru, Mlp, Torso, UsersModule
from rlcmp.options.declaration import AllBut, Depends, option
from rlcmp.options.references import Custom

_HIDDEN = (64, 64)
_LAYERED = {"model": ("mlp", "cnn", "gru")}


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A part that builds networks.

    >>> import jax, rlcmp
    >>> task = rlcmp.TaskSpec.of(rlcmp.make_task("queue", lookahead=1))
    >>> q = Architecture(model="mlp", hidden=(8,)).network(rlcmp.ActionValues(task))
    >>> q(q.init(jax.random.key(0)), rlcmp.Observation(jax.numpy.array([8, 3]))).shape
    (2,)
    """

    torso: Custom | None = option(
        None, "A flax module from features to a hidden layer, in place of model's layers."
    )
    model: Literal["table", "linear", "mlp", "cnn", "gru"] | Custom = option(
        "mlp",
        "The kind of network. gru is only for pqn, ppo and the searches of policies.",
        when={"torso": (None,)},
    )
    channels: tuple[int, ...] = option(
        (8,), "Channels of each 3x3 convolution.", when={"model": ("cnn",)}, at_least=1
    )
    hidden: tuple[int, ...] = option(
        Depends("model", {"cnn": (32,), "gru": (32,)}, _HIDDEN),
        "Widths of the dense layers. In a gru the last is that of its memory.",
        when=_LAYERED,
        at_least=1,
    )
    activation: Literal["relu", "tanh"] = option(
        "relu", "What follows each hidden layer.", when=_LAYERED
    )
    layer_norm: bool | None = option(
        None,
        "Normalise each hidden layer. Unset: only in networks of action values.",
        when=_LAYERED,
    )
    initial_value: float = option(
        1e-20,
        "Cells start uniformly between 0 and this. The default only breaks ties, in any unit.",
        when={"model": ("table",)},
    )
    head: Custom | None = option(
        None,
        "A flax module from the hidden layer to the outputs, in place of a linear layer.",
        when={"model": AllBut(["table"])},
    )
    normalise_observations: bool = option(
        True,
        "Standardise inputs by running statistics. false: scale them by their bounds.",
        when={"model": AllBut(["table"])},
    )

    def network(self, head: Head) -> Network:
        """The network that ends in `head`, such as `ActionValues(task)`."""
        is_layered = self.torso is None and self.model in ("mlp", "cnn")
        if isinstance(head, ActionValue) and not (is_layered and self.hidden and self.head is None):
            # The others cannot mix an action with the observation, and so shape only the actor.
            model, hidden = (self.model, self.hidden) if is_layered else ("mlp", ())
            own: Any = {"model": model, "hidden": hidden or _HIDDEN}
            return replace(self, torso=None, head=None, **own).network(head)
        last_layer: Torso | None = None
        if self.head is not None:
            last_layer = UsersModule(self.head.target, "head", head.outputs)
        elif self.torso is None and isinstance(self.model, Custom):
            last_layer = Torso()  # A user's whole model has its own.
        torso = self._torso(head)
        return Network(torso, head, last_layer, normalise=self.normalise_observations)

    def _torso(self, head: Head) -> Torso | Table:
        space = head.task.observations
        if self.torso is not None:
            return UsersModule(self.torso.target, "torso", head.outputs)
        if isinstance(self.model, Custom):
            return UsersModule(self.model.target, "module", head.outputs)
        if self.model == "table":
            return Table(space, head.outputs, self.initial_value)
        if self.model == "linear":
            return Torso()
        has_action_values = isinstance(head, ActionValues | ActionValue)
        layer_norm = has_action_values if self.layer_norm is None else self.layer_norm
        if self.model == "cnn":
            cnn = Cnn(self.hidden, self.activation, layer_norm, self.channels)
            cnn.check(space.feature_shapes())
            return cnn
        if self.model == "gru" and not self.hidden:
            raise InputError('hidden is empty, and model "gru" needs the width of its memory.')
        return (Gru if self.model == "gru" else Mlp)(self.hidden, self.activation, layer_norm)
