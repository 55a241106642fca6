"""One update of the word policy: episodes, their delayed reward, and REINFORCE."""

import keras
import tensorflow as tf

from tfdialog import opinions
from tfdialog.layers.keep_mask import logistic
from tfdialog.models.intent import Episodes, IntentClassifier, Reading
from tfdialog.models.intent_answers import step_opinions
from tfdialog.models.optimizer import AdamWithSparseAdagrad
from tfdialog.rl import reinforce
from tfdialog.settings.intent import WordTuning

_PRICE_RAMP = 0.05  # the masking reward fades over this much of the kept share, down to `min_kept`


def delayed_reward(
    model: IntentClassifier,
    episodes: Episodes,
    truth: tf.Tensor,
    settings: WordTuning,
    mask_weight: tf.Tensor,
) -> tf.Tensor:
    """`p(true label | kept words) + lambda * masked / length + beta * mean over the words of (1 - u_t)`. [N]

    `u_t` is the vacuity or the dissonance of the critic's opinion after word t.
    """
    probabilities = tf.nn.softmax(model._logits(episodes))
    by_word = mask_weight * tf.cast(~episodes.keep, tf.float32)
    if settings.certainty_weight:
        opinion = step_opinions(model, episodes)
        uncertainty = (
            opinion.vacuity if settings.certainty == "vacuity" else opinions.dissonance(opinion.belief)
        )
        by_word += settings.certainty_weight * (1 - uncertainty)
    lengths = tf.cast(tf.maximum(episodes.packing.lengths, 1), tf.float32)
    right = tf.reduce_sum(probabilities * tf.one_hot(truth, len(model.labels)), 1)
    return right + episodes.packing.sum(by_word) / lengths


class WordAgent:
    """TF-Agents' `ReinforceAgent` on the actor's weights, and in joint updates Adam on the classifier's."""

    def __init__(self, model: IntentClassifier, settings: WordTuning) -> None:
        self.model, self.settings = model, settings
        self._optimizers = [
            AdamWithSparseAdagrad(settings.learning_rate),
            AdamWithSparseAdagrad(settings.classifier_rate),
        ]
        if settings.joint:
            self._optimizers[1].build(model._classifier_weights)
        # The agent reads padded episodes. Were they to hold the states, most of its work would be on padding.
        # So an observation is a step's place in the recorded pass, whose candidates `_actor_logits` looks up.
        self._recorded = (
            tf.zeros([1, model.cell.units]),
            tf.zeros([1, model.features.width]),
            tf.zeros([1], tf.int32),
        )
        self._agent = reinforce.reinforce_agent(
            reinforce.choice_spec(
                1
            ),  # the bound only picks the observation on which the agent tries the actor
            reinforce.choice_spec(2),
            self._actor_logits,
            model.cell.actor_weights,
            self._optimizers[0],
            penalty=self._sureness if settings.entropy else None,
        )
        self._update = tf.function(self._updated, reduce_retracing=True, autograph=False)

    @property
    def state(self) -> list[tf.Variable]:
        """All that updates change, the dropout's seeds too."""
        variables: list[keras.Variable] = [v for v in self.model.variables if v.dtype != "float16"]
        return [v.value for v in variables + [v for each in self._optimizers for v in each.variables]]

    def update(self, text: tf.Tensor, label: tf.Tensor, step: int) -> dict[str, tf.Tensor]:
        """Update number `step`, from 1, on a batch. Both step sizes fall to zero at the last."""
        settings = self.settings
        left = (settings.steps - step + 1) / settings.steps
        self._optimizers[0].learning_rate = settings.learning_rate * min(2 * left, 1)
        self._optimizers[1].learning_rate = settings.classifier_rate * left / (settings.joint or 1)
        return self._update(
            text, label, tf.constant([settings.seed, step]), tf.constant(left <= settings.joint)
        )

    def _updated(
        self, text: tf.Tensor, label: tf.Tensor, seed: tf.Tensor, joint: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        model, settings = self.model, self.settings
        text, truth = model._labelled((tf.ensure_shape(text, [None]), tf.ensure_shape(label, [None])))
        # With dropout, since the classifier is too sure of its training texts to show what a word is worth.
        reading = model._read(text, training=True)
        texts = tf.size(text)
        rows = tf.tile(tf.range(texts), [settings.episodes])
        repeated = reading._replace(which=tf.gather(reading.which, rows))
        episodes = model._play(
            repeated, logistic(tf.random.stateless_uniform([tf.size(repeated.which.values)], seed))
        )

        self._record(reading, episodes)
        log_p = self._log_probs()
        # The floor is on the share that the policy would keep when serving, where it does not sample.
        kept = tf.reduce_mean(tf.cast(log_p[:, 1] > log_p[:, 0], tf.float32))
        price = settings.mask_weight
        if settings.min_kept:
            price *= tf.clip_by_value((kept - settings.min_kept) / _PRICE_RAMP, 0.0, 1.0)
        reward = delayed_reward(model, episodes, tf.gather(truth, rows), settings, price)
        baseline = tf.gather(tf.reduce_mean(tf.reshape(reward, [settings.episodes, texts]), 0), rows)
        figures = {
            "reward": tf.reduce_mean(reward),
            "kept_fraction": kept,
            "entropy": _entropy(log_p),
            "loss": self._reinforce(episodes, reward - baseline),
        }
        if settings.joint:
            keep = episodes.in_text_order(episodes.keep)[:texts]
            tf.cond(joint, lambda: self._teach_classifier(text, keep, truth), lambda: None)
        return figures

    def _record(self, reading: Reading, episodes: Episodes) -> None:
        self._recorded = episodes.candidates, reading.features.vectors, episodes.which

    def _reinforce(self, episodes: Episodes, advantage: tf.Tensor) -> tf.Tensor:
        """Has the agent train on the recorded episodes, and returns its loss."""
        lengths = episodes.packing.lengths
        places = episodes.in_text_order(tf.range(tf.size(episodes.keep))).to_tensor()
        action = tf.cast(tf.gather(episodes.keep, places), tf.int32)
        reward = advantage[:, None] * tf.one_hot(lengths - 1, tf.shape(places)[1])
        return self._agent.train(reinforce.episodes(places, action, reward, lengths)).loss

    def _actor_logits(self, places: tf.Tensor) -> tf.Tensor:
        candidates, words, which = self._recorded
        glance = self.model.cell._glance(words)
        glance = tf.gather(glance, which) if self.model.cell.sees_word else glance
        return tf.gather(self.model.cell._choose(candidates, glance), places)

    def _log_probs(self) -> tf.Tensor:
        """Of mask and keep at each recorded step, [P, 2]."""
        return tf.nn.log_softmax(self._actor_logits(tf.range(tf.size(self._recorded[2]))))

    def _sureness(self) -> tf.Tensor:
        """The entropy bonus, as a loss. The agent's own would count the padding."""
        return -self.settings.entropy * _entropy(self._log_probs())

    def _teach_classifier(self, text: tf.Tensor, keep: tf.RaggedTensor, truth: tf.Tensor) -> None:
        weights = self.model._classifier_weights
        with tf.GradientTape() as tape:
            loss = self.model.supervised_loss(self.model._read(text, training=True), keep, truth)["loss"]
            mean = tf.math.divide_no_nan(loss.total, loss.count)
        self._optimizers[1].apply_gradients(
            zip(tape.gradient(mean, [w.value for w in weights]), weights, strict=True)
        )


def _entropy(log_p: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_mean(tf.reduce_sum(tf.exp(log_p) * log_p, 1))
