"""A `ReinforceAgent` whose state is a context and whose action is the next turn's attributes."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfdialog.chat.decoding.attributes import allowed_combinations, pick_values
from tfdialog.chat.model import HRED
from tfdialog.chat.self_chat import Rollout
from tfdialog.chat.settings import AttributeTuning
from tfdialog.nn.reinforce import choice_spec, episodes, reinforce_agent
from tfdialog.text.words import as_tensor

_BASELINE_DECAY = 0.9


class AttributeAgent:
    """Tunes the model's copy of its policy, which starts from the supervised weights.

        loss = -sum_t log pi(a_t | s_t) * (G_t - baseline) + anchor * |weights - supervised|^2

    Its gradient is the paper's equation 6, with the L2 pull that the paper describes.

    Attributes:
        part: What is tuned, as in `HRED.tuned`.
        weights: The weights of that copy.
        state: Every variable that an update changes.
    """

    def __init__(self, model: HRED, settings: AttributeTuning) -> None:
        self._model, self._settings = model, settings
        self.part = "encoders" if settings.encoders else "heads"
        self.weights, supervised = list(model.tuned_policy.weights), list(model.policy.weights)
        if settings.encoders:
            self.weights += model.tuned_encoder.weights
            supervised += model.encoder.weights
        pairs = list(zip(self.weights, supervised, strict=True))
        for weight, start in pairs:
            weight.assign(start)

        optimizer = keras.optimizers.Adam(settings.learning_rate, global_clipnorm=5.0)
        # The running baseline: a decaying sum of each turn's mean return, and the sum of its weights.
        self._mean, self._mean_weight = tf.Variable(tf.zeros(settings.turns)), tf.Variable(0.0)
        self._agent = reinforce_agent(
            tf.TensorSpec((), tf.string),
            tuple(choice_spec(len(values)) for values in model.attribute_values),
            self._logits,
            self.weights,
            optimizer,
            penalty=lambda: settings.anchor * tf.add_n([tf.reduce_sum((w - s) ** 2) for w, s in pairs]),
            advantage=self._advantage,
            gamma=settings.discount,
        )
        self.state = [
            *(v.value for v in (*self.weights, *optimizer.variables)),
            self._mean,
            self._mean_weight,
        ]
        strings = [tf.TensorSpec([None], tf.string)]
        self._log_probs = tf.function(
            lambda context: [tf.nn.log_softmax(part) for part in self._logits(context)],
            input_signature=strings,
            autograph=False,
        )
        self._train = tf.function(lambda experience: self._agent.train(experience).loss, autograph=False)

    def sample(self, contexts: Sequence[str], random: np.random.Generator) -> np.ndarray:
        """Values [B, K] drawn from the policy."""
        parts = [part.numpy() for part in self._log_probs(as_tensor(contexts))]
        return np.stack([(part + random.gumbel(size=part.shape)).argmax(1) for part in parts], axis=1)

    def pick(self, contexts: Sequence[str]) -> np.ndarray:
        """Values [B, K] as the export would pick them."""
        logits, rows = self._log_probs(as_tensor(contexts)), len(contexts)
        free, keys = tf.fill([rows, len(logits)], -1), tf.fill([rows], "")
        return pick_values(logits, free, allowed_combinations(self._model), tf.zeros(rows), keys).numpy()

    def entropy(self, contexts: Sequence[str]) -> float:
        """Of the policy, in nats a context."""
        parts = self._log_probs(as_tensor(contexts))
        return float(sum(-tf.reduce_sum(tf.exp(part) * part) for part in parts)) / len(contexts)

    def update(self, rollout: Rollout) -> float:
        """One step on a rollout whose episodes are grouped by first context. Returns the agent's loss."""
        rows, turns = rollout.reward.shape
        context = tf.reshape(as_tensor(rollout.context.ravel()), [rows, turns])
        actions = tuple(tf.unstack(tf.constant(rollout.values, tf.int32), axis=2))
        return float(
            self._train(episodes(context, actions, tf.constant(rollout.reward), tf.fill([rows], turns)))
        )

    def _logits(self, context: tf.Tensor) -> tuple[tf.Tensor, ...]:
        distinct, which = tf.unique(tf.reshape(context, [-1]))
        logits = self._model.action_logits(self._model.encode_contexts(distinct), self.part)
        return tuple(tf.gather(part, tf.reshape(which, tf.shape(context))) for part in logits)

    def _advantage(self, returns: tf.Tensor) -> tf.Tensor:
        """`G_t - baseline` [B, T]. The baseline is the mean of the context's episodes, or a running mean."""
        if self._settings.baseline == "context":
            grouped = tf.reshape(returns, [-1, self._settings.episodes, self._settings.turns])
            return tf.reshape(grouped - tf.reduce_mean(grouped, 1, keepdims=True), tf.shape(returns))
        self._mean.assign(_BASELINE_DECAY * self._mean + tf.reduce_mean(returns, 0))
        self._mean_weight.assign(_BASELINE_DECAY * self._mean_weight + 1)
        return returns - self._mean / self._mean_weight
