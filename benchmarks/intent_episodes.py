"""Two ways of training the word policy, for intent_speed.py. Each call of a `Work` plays some episodes."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfdialog import IntentClassifier, opinions
from tfdialog.layers.lstm import lstm_step
from tfdialog.models.optimizer import AdamWithSparseAdagrad
from tfdialog.rl.word_agent import WordAgent
from tfdialog.settings.intent import WordTuning

Work = Callable[[], int]


def batched_episodes(
    model: IntentClassifier, texts: list[str], labels: list[str], settings: WordTuning
) -> Work:
    agent, random = WordAgent(model, settings), np.random.default_rng(0)
    columns = np.array([texts, labels], object)

    def work() -> int:
        text, label = columns[:, random.integers(len(texts), size=settings.batch_size)]
        agent.update(tf.constant(text), tf.constant(label), 1)["loss"].numpy()
        return settings.batch_size * settings.episodes

    return work


def looped_episodes(
    model: IntentClassifier, texts: list[str], labels: list[str], settings: WordTuning
) -> Work:
    """The same network and reward, trained as ID-LSTM is: a compiled call a word, and an update a text."""
    cell, random = model.cell, np.random.default_rng(0)
    optimizer = AdamWithSparseAdagrad(settings.learning_rate)
    optimizer.build(cell.actor_weights)

    def matrix(width: int) -> tf.TensorSpec:
        return tf.TensorSpec([None, width])

    @tf.function(input_signature=[tf.TensorSpec([1], tf.string)])
    def embed(text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return model.features.look_up(model.tokenizer.split(text).tokens.values)[:2]

    @tf.function(input_signature=[matrix(model.features.width), matrix(cell.units), matrix(cell.units)])
    def step(word: tf.Tensor, h: tf.Tensor, c: tf.Tensor) -> tuple[tf.Tensor, ...]:
        h, c = lstm_step(cell._project(word) + h @ cell.recurrent_kernel, c)[:2]
        return h, c, tf.nn.softmax(cell.actor_logits(h, word))[0, 1]

    @tf.function(input_signature=[matrix(cell.units), matrix(model.features.classes), matrix(1)])
    def judge(pooled: tf.Tensor, votes: tf.Tensor, kept: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        logits = model.critic.blend(model.critic._judge(pooled, votes, kept, training=False))
        return tf.nn.softmax(logits[-1]), tf.reduce_mean(
            opinions.maximize_vacuity(logits, model._base_rate).vacuity
        )

    @tf.function(input_signature=[matrix(cell.units), matrix(model.features.width), matrix(2)])
    def update(candidates: tf.Tensor, words: tf.Tensor, advantages: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = -tf.reduce_sum(advantages * tf.nn.log_softmax(cell.actor_logits(candidates, words)))
        optimizer.apply(tape.gradient(loss, cell.actor_weights), cell.actor_weights)

    def work() -> int:
        row = random.integers(len(texts))
        words, votes = (part.numpy() for part in embed([texts[row]]))
        states, actions, rewards = [], [], []
        for _ in range(settings.episodes):
            h = c = tf.zeros([1, cell.units])
            for word in words:
                new_h, new_c, probability = step(word[None], h, c)
                states.append(new_h.numpy()[0])
                actions.append(random.random() < float(probability))
                h, c = (new_h, new_c) if actions[-1] else (h, c)
            keep = np.float32(actions[-len(words) :])[:, None]
            pooled = np.maximum.accumulate(np.maximum(states[-len(words) :] * keep, 0))
            probabilities, vacuity = judge(pooled, (votes * keep).cumsum(0), keep.cumsum(0))
            bonus = settings.mask_weight * (1 - keep.mean()) + settings.certainty_weight * (
                1 - float(vacuity)
            )
            rewards.append(probabilities.numpy()[model.labels.index(labels[row])] + bonus)
        advantages = np.repeat(rewards - np.mean(rewards), len(words))[:, None] * np.eye(2)[np.int32(actions)]
        update(np.float32(states), np.tile(words, (settings.episodes, 1)), np.float32(advantages))
        return settings.episodes

    return work
