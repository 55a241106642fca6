"""TF-Agents' `ReinforceAgent` around the weights of a Keras 3 model."""

import contextlib
import io
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfdialog._tfp import keras_2, tfp

# Gym, which TF-Agents imports and nothing here uses, prints a notice about itself.
with keras_2(), contextlib.redirect_stderr(io.StringIO()):
    from tf_agents.agents.reinforce.reinforce_agent import ReinforceAgent
    from tf_agents.networks.network import Network
    from tf_agents.specs import tensor_spec
    from tf_agents.trajectories import time_step
    from tf_agents.trajectories.trajectory import Trajectory

__all__ = ["ReinforceAgent", "choice_spec", "episodes", "reinforce_agent"]


def choice_spec(count: int) -> tf.TensorSpec:
    """An action that is one of `count` choices."""
    return tensor_spec.BoundedTensorSpec((), tf.int32, 0, count - 1)


def reinforce_agent(
    observation_spec: Any,
    action_spec: Any,
    logits: Callable[[Any], Any],
    weights: Sequence[keras.Variable],
    optimizer: keras.optimizers.Optimizer,
    *,
    penalty: Callable[[], tf.Tensor] | None = None,
    advantage: Callable[[tf.Tensor], tf.Tensor] | None = None,
    gamma: float = 1.0,
) -> ReinforceAgent:
    """An agent whose `train` minimises `-sum_t log pi(a_t | s_t) * advantage(G_t) / episodes + penalty`.

    Returns are not normalised: that would cancel the baseline, and make the loss depend on padding.

    Args:
        observation_spec: One step's observation.
        action_spec: A `choice_spec`, or a nest of them.
        logits: Maps observations, with any leading dimensions, to logits nested like the action.
        weights: What the agent trains.
        optimizer: A Keras 3 optimizer. It is built here.
        penalty: Added to the loss, such as a pull toward the supervised weights.
        advantage: Maps returns [B, T] to advantages, by subtracting a baseline.
        gamma: The discount.
    """
    optimizer.build(list(weights))

    class Actor(Network):
        """Lends the Keras 3 weights to TF-Agents, whose networks are Keras 2 layers and cannot track them."""

        @property
        def trainable_weights(self) -> list[tf.Variable]:
            return [weight.value for weight in weights]

        @property
        def losses(self) -> list[tf.Tensor]:
            return [penalty() if penalty else tf.constant(0.0)]

        def call(
            self, observation: Any, step_type: Any = None, network_state: Any = (), training: bool = False
        ) -> tuple[Any, Any]:
            return tf.nest.map_structure(tfp.distributions.Categorical, logits(observation)), network_state

    agent = ReinforceAgent(
        time_step.time_step_spec(observation_spec),
        action_spec,
        Actor(observation_spec, name="actor"),
        optimizer,
        advantage_fn=(lambda returns, _: advantage(returns)) if advantage else None,
        gamma=gamma,
        normalize_returns=False,
        train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
    )
    agent.initialize()
    return agent


def episodes(observation: Any, action: Any, reward: tf.Tensor, length: tf.Tensor) -> Trajectory:
    """B episodes, padded to T steps, as the agent reads them. Steps from `length` [B] on count for nothing.

    `reward` is [B, T]. An episode of no steps is passed over, but the agent refuses a batch of only those.
    """
    step = tf.range(tf.shape(reward)[1])[None]
    length = tf.cast(length, tf.int32)[:, None]
    kind = time_step.StepType
    real = step < length
    return Trajectory(
        step_type=tf.where(real, tf.where(step == 0, kind.FIRST, kind.MID), kind.LAST),
        observation=observation,
        action=action,
        policy_info=(),
        next_step_type=tf.where(real, tf.where(step == length - 1, kind.LAST, kind.MID), kind.FIRST),
        reward=tf.where(real, reward, 0.0),
        discount=tf.ones_like(reward),
    )
