"""One update of the word policy: rollouts, their rewards, and REINFORCE."""

from typing import NamedTuple

import keras
import tensorflow as tf

from tfdialog.intent.keep_mask import Rollout, logistic
from tfdialog.intent.model import IntentClassifier
from tfdialog.intent.rewards import delayed_reward, noise_reward
from tfdialog.intent.sentences import OBSERVATIONS
from tfdialog.intent.settings import WordTuning
from tfdialog.intent.word_features import TextBatch
from tfdialog.nn import reinforce
from tfdialog.nn.optimizer import AdamWithSparseAdagrad

_CRITIC_RATE = 2e-3  # the critic's step size in joint updates
_FILTER_REWARD_SCALE = 4.0  # an actor that starts as a filter earns this many times more for masking noise
_RAMP_SHARE = 0.05  # the masking reward falls to zero over this much of the kept share above `min_kept`


class _Recorded(NamedTuple):
    """What the actor saw at the P steps of a rollout, in packed order."""

    candidates: tf.Tensor
    word_vectors: tf.Tensor
    """[U, D], of the distinct words."""
    which: tf.Tensor
    observations: tf.Tensor
    is_noise: tf.Tensor


class WordAgent:
    """Trains the actor by TF-Agents' `ReinforceAgent`. In joint updates, Adam also trains the critic."""

    def __init__(self, model: IntentClassifier, settings: WordTuning) -> None:
        self.model, self.settings = model, settings
        # Without an encoder, even a request often looks like noise. An actor that starts by keeping all then
        # learns to hedge, and the noise that it keeps outweighs the request. So there it starts as a filter.
        self._starts_as_filter = model.sees_sentences and model.encoder is None
        self._actor_optimizer = AdamWithSparseAdagrad(settings.learning_rate)
        self._critic_optimizer = AdamWithSparseAdagrad(_CRITIC_RATE)
        if settings.joint:
            self._critic_optimizer.build(model.critic_weights())
        # The agent reads padded episodes. Were they to hold the states, most of its work would be on padding.
        # So an observation is a step's place in the recorded rollout, which `_actor_logits` looks up. The
        # agent calls the actor once while it is built, so the spec and the first record hold a single step.
        states, vectors = tf.zeros([1, model.cell.units]), tf.zeros([1, model.features.width])
        self._recorded = _Recorded(states, vectors, tf.zeros([1], tf.int32), *_unobserved(1))
        actor = model.actor_weights() if model.sees_sentences else model.cell.actor_weights
        self.weights = actor + (model.critic_weights() if settings.joint else [])
        self._agent = reinforce.reinforce_agent(
            reinforce.choice_spec(1),
            reinforce.choice_spec(2),
            self._actor_logits,
            actor,
            self._actor_optimizer,
            penalty=self._entropy_loss if settings.entropy else None,
            gamma=0.0,  # each step is given its whole advantage
        )
        spec = tf.TensorSpec
        texts = [spec([None], tf.string), spec([None, None] if model.multi_label else [None], tf.int32)]
        words = [spec([None, OBSERVATIONS]), spec([None], bool), spec([None, None])]
        signature = [*texts, *words, spec([], tf.float32), spec([2], tf.int32), spec([], tf.bool)]
        self._update = tf.function(self._update_graph, input_signature=signature, autograph=False)

    @property
    def state(self) -> list[tf.Variable]:
        """The variables that an update changes: weights, dropout's seeds and the optimizers' slots."""
        weights = set(map(id, self.model.weights))
        seeds: list[keras.Variable] = [each for each in self.model.variables if id(each) not in weights]
        slots = [*self._actor_optimizer.variables, *self._critic_optimizer.variables]
        return [each.value for each in (*self.weights, *seeds, *slots)]

    def update(self, batch: tuple[tf.Tensor, ...], step: int, scale: float) -> dict[str, tf.Tensor]:
        """Makes update number `step`, counted from 1, on a batch from `Pool.draw`.

        The step sizes fall to zero at the last update. `scale` multiplies the rewards for masking.
        """
        settings = self.settings
        if step == 1 and self._starts_as_filter:
            self.model.context.start_as_filter()
        left = (settings.steps - step + 1) / settings.steps
        self._actor_optimizer.learning_rate = settings.learning_rate * min(2 * left, 1)
        self._critic_optimizer.learning_rate = _CRITIC_RATE * left / (settings.joint or 1)
        return self._update(*batch, scale, [settings.seed, step], left <= settings.joint)

    def _update_graph(
        self,
        text: tf.Tensor,
        truth: tf.Tensor,
        observations: tf.Tensor,
        is_noise: tf.Tensor,
        word_logits: tf.Tensor,
        scale: tf.Tensor,
        seed: tf.Tensor,
        joint: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        model, settings, texts = self.model, self.settings, tf.size(text)
        batch, rollout = self._sample(text, observations, is_noise, seed)
        recorded, log_p = self._recorded, self._log_probs()
        # `min_kept` applies to the texts' own words, and to the likelier action, which serving takes.
        would_keep = tf.cast(log_p[:, 1] > log_p[:, 0], tf.float32)
        kept = tf.reduce_mean(tf.boolean_mask(would_keep, ~recorded.is_noise))
        mask_weight = scale * settings.mask_weight
        if settings.min_kept:
            mask_weight *= tf.clip_by_value((kept - settings.min_kept) / _RAMP_SHARE, 0.0, 1.0)
        word_logits = tf.reshape(tf.tile(word_logits, [settings.episodes, 1]), [-1, len(model.classes)])
        shares = model.classifier.shares(
            batch, rollout, word_logits if model.classifier.vector_gain else None
        )
        terms = delayed_reward(
            model, rollout, shares, tf.concat([truth] * settings.episodes, 0), settings, mask_weight
        )
        # A term moves the actor only by how much it differs between the episodes of one text.
        by_text = {name: tf.reshape(term, [settings.episodes, texts]) for name, term in terms.items()}
        leads = {name: tf.reshape(term - tf.reduce_mean(term, 0), [-1]) for name, term in by_text.items()}
        advantage = tf.gather(sum(leads.values()), rollout.packing.row)
        figures = {}
        if model.sees_sentences:
            # Only masking earns this reward, so its baseline is the reward times the probability of masking.
            scale *= _FILTER_REWARD_SCALE if self._starts_as_filter else 1.0
            masking = noise_reward(rollout, recorded.is_noise, recorded.observations[:, -1], scale)
            advantage += (tf.cast(~rollout.keep, tf.float32) - tf.exp(log_p[:, 0])) * masking
            earned = rollout.packing.sum(tf.where(rollout.keep, 0.0, masking))
            figures["noise_reward"] = tf.reduce_mean(earned)
        figures |= {
            "reward": tf.reduce_mean(sum(terms.values())),
            **{f"{name}_term": tf.reduce_mean(term) for name, term in terms.items()},
            **{f"{name}_spread": tf.reduce_mean(tf.abs(lead)) for name, lead in leads.items()},
            "kept_fraction": kept,
            "entropy": _entropy(log_p),
            "loss": self._reinforce(rollout, advantage),
        }
        if settings.joint:
            keep = rollout.in_text_order(rollout.keep)[:texts].values
            tf.cond(joint, lambda: self._train_critic(text, keep, truth), lambda: None)
        return figures

    def _sample(
        self, text: tf.Tensor, observations: tf.Tensor, is_noise: tf.Tensor, seed: tf.Tensor
    ) -> tuple[TextBatch, Rollout]:
        """Samples `episodes` rollouts of each text, and records what the actor saw."""
        model, episodes = self.model, self.settings.episodes
        # With dropout, since the model is too sure of its training texts to show what a word is worth.
        batch = model.reader.read(text, training=True)
        batch = batch._replace(which=tf.gather(batch.which, tf.tile(tf.range(tf.size(text)), [episodes])))
        words = tf.size(batch.which.values)
        thresholds = logistic(tf.random.stateless_uniform([words], seed))
        if model.sees_sentences:
            observations, is_noise = tf.tile(observations, [episodes, 1]), tf.tile(is_noise, [episodes])
        else:
            observations, is_noise = _unobserved(words)
        rollout = model.reader.roll_out(batch, observations if model.sees_sentences else None, thresholds)
        packed = (tf.gather(values, rollout.packing.places) for values in (observations, is_noise))
        self._recorded = _Recorded(rollout.candidates, batch.features.vectors, rollout.which, *packed)
        return batch, rollout

    def _reinforce(self, rollout: Rollout, advantage: tf.Tensor) -> tf.Tensor:
        """Has the agent train on the recorded rollout, given each step's advantage [P]. Returns its loss."""
        places = rollout.in_text_order(tf.range(tf.size(rollout.keep))).to_tensor()
        action, reward = tf.cast(tf.gather(rollout.keep, places), tf.int32), tf.gather(advantage, places)
        return self._agent.train(reinforce.episodes(places, action, reward, rollout.packing.lengths)).loss

    def _actor_logits(self, places: tf.Tensor) -> tf.Tensor:
        recorded, cell = self._recorded, self.model.cell
        word_input = cell.actor_word_input(recorded.word_vectors)
        word_input = tf.gather(word_input, recorded.which) if cell.sees_word else word_input
        logits = cell.actor_logits(recorded.candidates, word_input)
        if self.model.sees_sentences:
            # Most words of the noise are unknown ones. If the cell's part of the actor learned from them,
            # it would mask the unknown words of real sentences too.
            logits = tf.where(recorded.is_noise[:, None], tf.stop_gradient(logits), logits)
            logits += self.model.context.keep_offsets(recorded.observations)[:, None] * [0.0, 1.0]
        return tf.gather(logits, places)

    def _log_probs(self) -> tf.Tensor:
        """The log-probabilities [P, 2] of mask and keep at each recorded step."""
        return tf.nn.log_softmax(self._actor_logits(tf.range(tf.size(self._recorded.which))))

    def _entropy_loss(self) -> tf.Tensor:
        """The entropy bonus, as a loss. The agent's own would count the padding."""
        return -self.settings.entropy * _entropy(self._log_probs())

    def _train_critic(self, text: tf.Tensor, keep: tf.Tensor, truth: tf.Tensor) -> None:
        model, weights = self.model, self.model.critic_weights()
        with tf.GradientTape() as tape:
            loss = model.training_loss(model.reader.read(text, training=True), keep, truth)["loss"]
            mean = tf.math.divide_no_nan(loss.total, loss.count)
        gradients = tape.gradient(mean, [weight.value for weight in weights])
        self._critic_optimizer.apply_gradients(zip(gradients, weights, strict=True))


def _unobserved(words: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.zeros([words, OBSERVATIONS]), tf.zeros([words], tf.bool)


def _entropy(log_p: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_mean(tf.reduce_sum(tf.exp(log_p) * log_p, 1))
