"""Subjective logic: opinions over K classes, and the Dirichlet distributions that they stand for.

An opinion splits a unit of mass into a belief `b` for each class and a vacuity `u`, the part that no
evidence has claimed: `sum(b) + u = 1`. The base rate `a` says how that part falls when one must guess.
Every function takes any leading dimensions, and has finite gradients.

Example:
    >>> import tensorflow as tf
    >>> from tfdialog import opinions
    >>> opinion = opinions.maximize_vacuity(tf.math.log([0.7, 0.2, 0.1]))
    >>> [round(float(mass), 3) for mass in (*opinion.belief, opinion.vacuity)]
    [0.6, 0.1, 0.0, 0.3]
    >>> round(float(opinions.dissonance(opinion.belief)), 3)
    0.2
"""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tfdialog._tfp import tfp

__all__ = [
    "Opinion",
    "dissonance",
    "from_beta",
    "from_dirichlet",
    "from_evidence",
    "maximize_vacuity",
    "projected_probability",
    "to_dirichlet",
]

TOO_LITTLE, CONFLICTING = "too little evidence", "conflicting evidence"
"""The reasons for which a model abstains."""

_LEAST_VACUITY = 1e-20  # at zero, the Dirichlet's concentration is infinite
_LEAST_BELIEF = 1e-12  # less than this counts as none: its reciprocal would overflow a gradient
_PAIRS_AT_ONCE = 2**17  # of classes, over all rows: what stays in a core's cache


class Opinion(NamedTuple):
    """A multinomial opinion.

    Args:
        belief: [..., K].
        vacuity: [...].
        base_rate: [K], summing to 1.
    """

    belief: tf.Tensor
    vacuity: tf.Tensor
    base_rate: tf.Tensor


def projected_probability(opinion: Opinion) -> tf.Tensor:
    """`P = b + a * u`, which is also the mean of the opinion's Dirichlet. [..., K]"""
    return opinion.belief + opinion.base_rate * opinion.vacuity[..., None]


def from_dirichlet(dirichlet: Any, base_rate: Any = None, prior_weight: float | None = None) -> Opinion:
    """The opinion that a `tfp.distributions.Dirichlet` stands for: `u = W / sum(alpha)`, `b = P - a * u`.

    The base rate `a` defaults to uniform, and the prior weight `W` to K, here and in the other functions.
    """
    base_rate, weight = _prior(dirichlet.concentration, base_rate, prior_weight)
    vacuity = tf.minimum(weight / tf.reduce_sum(dirichlet.concentration, -1), 1.0)
    return Opinion(tf.nn.relu(dirichlet.mean() - base_rate * vacuity[..., None]), vacuity, base_rate)


def from_beta(beta: Any, base_rate: Any = 0.5, prior_weight: float = 2.0) -> Opinion:
    """The binomial opinion that a `tfp.distributions.Beta` stands for: `u = W / (alpha + beta)`.

    Its two classes are a label and its absence, so `belief` [..., 2] holds the belief and the disbelief.
    """
    rate, mean = tf.cast(base_rate, tf.float32), beta.mean()
    vacuity = tf.minimum(prior_weight / (beta.concentration1 + beta.concentration0), 1.0)
    rates = tf.stack([rate, 1 - rate], -1)
    return Opinion(tf.nn.relu(tf.stack([mean, 1 - mean], -1) - rates * vacuity[..., None]), vacuity, rates)


def to_dirichlet(opinion: Opinion, prior_weight: float | None = None) -> Any:
    """The `tfp.distributions.Dirichlet` of an opinion: `alpha = W * P / u`."""
    _, weight = _prior(opinion.belief, opinion.base_rate, prior_weight)
    vacuity = tf.maximum(opinion.vacuity, _LEAST_VACUITY)[..., None]
    return tfp.distributions.Dirichlet(weight * projected_probability(opinion) / vacuity)


def from_evidence(evidence: Any, base_rate: Any = None, prior_weight: float | None = None) -> Opinion:
    """The opinion after seeing `evidence` [..., K] for each class: `alpha = evidence + W * a`."""
    evidence = tf.cast(evidence, tf.float32)
    base_rate, weight = _prior(evidence, base_rate, prior_weight)
    return from_dirichlet(tfp.distributions.Dirichlet(evidence + weight * base_rate), base_rate, weight)


def maximize_vacuity(logits: Any, base_rate: Any = None) -> Opinion:
    """The most vacuous opinion that projects to `P = softmax(logits)`: `u = min over a_i > 0 of P_i / a_i`.

    This is the opinion of Guo et al. (2023). It takes logits or log-probabilities [..., K], because a
    sure classifier's smallest probability underflows.
    """
    log_probability = tf.nn.log_softmax(tf.cast(logits, tf.float32))
    base_rate, weight = _prior(log_probability, base_rate, None)
    possible = base_rate > 0
    log_ratio = tf.where(possible, log_probability - tf.math.log(tf.where(possible, base_rate, 1.0)), 0.0)
    log_vacuity = tf.clip_by_value(tf.reduce_min(log_ratio, -1, keepdims=True), math.log(_LEAST_VACUITY), 0.0)
    return from_dirichlet(
        tfp.distributions.Dirichlet(weight * tf.exp(log_probability - log_vacuity)), base_rate
    )


def dissonance(belief: Any) -> tf.Tensor:
    """How far beliefs [..., K] contradict each other, from 0 to `1 - u`. [...]

    `sum_i b_i * (sum_{j != i} b_j * Bal(b_j, b_i)) / (sum_{j != i} b_j)`, where 0/0 is 0 and
    `Bal(x, y) = 1 - |x - y| / (x + y) = 2 * min(x, y) / (x + y)`. It costs K squared a row, so rows are
    taken a few at a time.
    """
    belief = tf.cast(belief, tf.float32)
    classes = belief.shape[-1]
    rows = tf.reshape(tf.where(belief < _LEAST_BELIEF, 0.0, belief), [-1, classes])
    others = 1.0 - tf.eye(classes)

    def of_rows(some: tf.Tensor) -> tf.Tensor:
        apart = some + tf.cast(tf.equal(some, 0.0), tf.float32)  # any divisor but 0 does, since min is 0
        balance = tf.minimum(some[:, None], some[:, :, None]) / (apart[:, None] + apart[:, :, None])
        opposed = 2.0 * tf.reduce_sum(balance * others * some[:, None], -1)
        return tf.reduce_sum(some * tf.math.divide_no_nan(opposed, some @ others), -1)

    count, size = tf.shape(rows)[0], max(_PAIRS_AT_ONCE // classes**2, 1)
    parts = tf.maximum((count + size - 1) // size, 1)
    size = (count + parts - 1) // parts
    padded = tf.reshape(tf.pad(rows, [[0, parts * size - count], [0, 0]]), [parts, size, classes])
    flat = tf.reshape(tf.map_fn(of_rows, padded), [-1])[:count]
    return tf.reshape(flat, tf.shape(belief)[:-1])


def _prior(like: tf.Tensor, base_rate: Any, prior_weight: float | None) -> tuple[tf.Tensor, float]:
    classes = like.shape[-1]
    rate = tf.fill([classes], 1.0 / classes) if base_rate is None else tf.cast(base_rate, tf.float32)
    return rate, float(classes if prior_weight is None else prior_weight)
