"""REINFORCE over attributes. The state is a context, and the environment is the frozen model's self-chat."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfdialog.chat.decoding.generator import FIXED_SEED, ReplyGenerator
from tfdialog.chat.model import HRED
from tfdialog.chat.settings import AttributeTuning
from tfdialog.nn.reinforce import choice_spec, episodes, reinforce_agent
from tfdialog.text.words import as_tensor

_BASELINE_DECAY = 0.9


class Rollout(NamedTuple):
    """B episodes of T turns. Each array is [B, T], and `values` [B, T, K]. `reward` is the sum of `terms`."""

    context: np.ndarray
    values: np.ndarray
    reply: np.ndarray
    log_prob: np.ndarray
    reward: np.ndarray
    terms: Mapping[str, np.ndarray] = {}


class SelfChat(NamedTuple):
    """Episodes in which a model answers itself with its own decoding, so tuning sees what will be served."""

    generator: ReplyGenerator
    reward_terms: Callable[[Sequence[str], Sequence[str]], Mapping[str, np.ndarray]]
    turns: int

    def rollout(self, contexts: Sequence[str], choose: Callable[[Sequence[str]], np.ndarray]) -> Rollout:
        """One episode from each context. `choose` gives the attribute values [B, K] for B contexts."""
        steps = []
        for _ in range(self.turns):
            values = choose(contexts)
            reply, log_prob, terms = self._step(contexts, values)
            reward = sum(terms.values(), np.zeros(len(reply))).astype(np.float32)
            steps.append((np.array(contexts, object), values, reply, log_prob, reward, terms))
            contexts = [f"{context}\n{text}" for context, text in zip(contexts, reply, strict=True)]
        return Rollout(*tf.nest.map_structure(lambda *turns: np.stack(turns, axis=1), *steps))

    def spell(self, values: np.ndarray) -> list[str]:
        """Each row of values [B, K] as `act=question;emotion=joy`."""
        return [text.decode() for text in self.generator.space.spell(values).numpy()]

    def _step(
        self, contexts: Sequence[str], values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """One turn's replies, log-probabilities and reward terms. Equal requests are computed once."""
        requests = list(zip(contexts, self.spell(values), strict=True))
        distinct = {request: index for index, request in enumerate(dict.fromkeys(requests))}
        context, forced = zip(*distinct, strict=True)
        # The picks are passed as forced values. Serving steers and emphasizes only what a caller forces,
        # so both are off here, and the reply is the one that would be served.
        replies, _, log_prob = self.generator.replies(context, forced, f"{FIXED_SEED};steer=0;emphasis=0")
        rows = [distinct[request] for request in requests]
        terms = {name: np.asarray(term)[rows] for name, term in self.reward_terms(context, replies).items()}
        return np.array(replies, object)[rows], log_prob[rows], terms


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
        self.part: Literal["heads", "encoders"] = "encoders" if settings.encoders else "heads"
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
        self.state = [v.value for v in (*self.weights, *optimizer.variables)]
        self.state += [self._mean, self._mean_weight]
        self._log_probs = tf.function(
            lambda context: [tf.nn.log_softmax(part) for part in self._logits(context)],
            input_signature=[tf.TensorSpec([None], tf.string)],
            autograph=False,
        )
        self._train = tf.function(lambda experience: self._agent.train(experience).loss, autograph=False)

    def sample(self, contexts: Sequence[str], random: np.random.Generator) -> np.ndarray:
        """Values [B, K] drawn from the policy."""
        parts = [part.numpy() for part in self._log_probs(as_tensor(contexts))]
        return np.stack([(part + random.gumbel(size=part.shape)).argmax(1) for part in parts], axis=1)

    def pick(self, contexts: Sequence[str]) -> np.ndarray:
        """Values [B, K] as the export would pick them."""
        logits = self._log_probs(as_tensor(contexts))
        return self._model.space.pick(logits, tf.fill([len(contexts), len(logits)], -1)).numpy()

    def entropy(self, contexts: Sequence[str]) -> float:
        """The policy's entropy, in nats a context."""
        parts = self._log_probs(as_tensor(contexts))
        return float(sum(-tf.reduce_sum(tf.exp(part) * part) for part in parts)) / len(contexts)

    def update(self, rollout: Rollout) -> float:
        """One step on a rollout whose episodes are grouped by first context. Returns the agent's loss."""
        rows, turns = rollout.reward.shape
        context = tf.reshape(as_tensor(rollout.context.ravel()), [rows, turns])
        actions = tuple(tf.unstack(tf.constant(rollout.values, tf.int32), axis=2))
        experience = episodes(context, actions, tf.constant(rollout.reward), tf.fill([rows], turns))
        return float(self._train(experience))

    def _logits(self, context: tf.Tensor) -> tuple[tf.Tensor, ...]:
        distinct, which = tf.unique(tf.reshape(context, [-1]))
        logits = self._model.action_logits(self._model.reader.encode_contexts(distinct), self.part)
        return tuple(tf.gather(part, tf.reshape(which, tf.shape(context))) for part in logits)

    def _advantage(self, returns: tf.Tensor) -> tf.Tensor:
        """`G_t - baseline` [B, T]. The baseline is the mean of the context's episodes, or a running mean."""
        if self._settings.baseline == "context":
            grouped = tf.reshape(returns, [-1, self._settings.episodes, self._settings.turns])
            return tf.reshape(grouped - tf.reduce_mean(grouped, 1, keepdims=True), tf.shape(returns))
        self._mean.assign(_BASELINE_DECAY * self._mean + tf.reduce_mean(returns, 0))
        self._mean_weight.assign(_BASELINE_DECAY * self._mean_weight + 1)
        return returns - self._mean / self._mean_weight
