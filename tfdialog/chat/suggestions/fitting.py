"""Fitting a list of approved replies to a log: when its agents said each of them, and what goes with it."""

import random
import re
import statistics
from collections import Counter
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy import optimize, special
from sklearn.linear_model import Ridge

from tfdialog.chat.attributes import AttributeSpace
from tfdialog.chat.measures import CANDIDATES
from tfdialog.chat.settings import SUGGESTIONS
from tfdialog.chat.suggestions.approved import ApprovedReplies, ContextParts
from tfdialog.chat.suggestions.ranker import ReplyRanker
from tfdialog.data.details import turns_by_origin
from tfdialog.data.mining import CommonReply, reply_words
from tfdialog.data.placeholders import COPYABLE, FEWEST_DIALOGS, Placeholders, facts
from tfdialog.data.records import Dialog
from tfdialog.data.sentences import reply_parts
from tfdialog.data.similarity import Similarity
from tfdialog.idf import idf
from tfdialog.inference.batches import batched
from tfdialog.text.turns import Exchange, context_turns, exchanges
from tfdialog.text.words import as_tensor

_MOST_LOGGED = 8000
_CONTEXTS_AT_ONCE, _FEWEST_CONTEXTS = 512, 4
_MOST_HANDLES = 256
_RIDGE, _SHRINKAGE = 10.0, 0.004
_SOFTNESS = 0.06  # of the cosine at which a sentence begins to match
_SHARE_TO_MATCH = 0.3  # the cosine of a match is lowered until this share of the log has one
_USUAL_WEIGHTS = np.array([0.5, 0.3])  # of the ranker and of the regression, where validation says little
_SHARPNESS = 1.5  # without it, a common reply too often beats the one that fits this very context
_LOGGED_FIT_WEIGHT = 0.3  # of the fit, in a list whose every reply stands in the log
_VOTE_TEMPERATURE, _LEAST_VOTE = 0.05, 1e-3
_ALIKE = 0.7  # above this likeness, a logged reply counts as an example of an approved one
_FEWEST_EXAMPLES, _LEAST_SHARE_COPIED = 5, 0.9


class ListFitter:
    """Learns from a sample of the training log what any list needs, and then fits lists.

    Args:
        held_out: Validation exchanges, on which the ranker and the regression get their weights.
        speaker: Whose replies are suggested; blank is everyone's.
    """

    def __init__(
        self,
        ranker: ReplyRanker,
        space: AttributeSpace,
        train: Sequence[Dialog],
        held_out: Sequence[Exchange],
        speaker: str,
    ) -> None:
        self.ranker, self.space = ranker, space
        dialogs, self.log = _sample(train, ranker.turns, speaker)
        self.placeholders = Placeholders.from_dialogs(dialogs, speaker)
        self.templates = [self.placeholders.apply(exchange.reply) for exchange in self.log]
        self.parts = list(map(reply_parts, self.templates))
        self.logged = ranker.reply_vectors(ranker.text_features(self.templates))
        self.encode = ranker.turn_vectors.array if ranker.turn_vectors.width else None
        self.handles = self._common_handles(dialogs)
        _, contexts = self._read(self.log)
        counts = np.sum(contexts.words, 0)  # a rare word teaches nothing, and would outweigh those that do
        self.idf = (idf(counts, len(self.log)) * (counts >= _FEWEST_CONTEXTS)).astype(np.float32)
        self.features = contexts.features(self.idf).numpy()
        self.to_reply = self._reply_regression()
        self.weights = _SHARPNESS * self._weights(held_out)

    def fit(self, replies: Sequence[CommonReply]) -> ApprovedReplies:
        """The list with all its tables. It has yet to get its `evidence`."""
        texts, ranker = [reply.text for reply in replies], self.ranker
        templates = list(map(self.placeholders.apply, texts))
        similarity = Similarity(self.encode, [*templates, *self.templates])
        nearest = similarity.nearest(self.parts, templates)  # [log, replies]
        # Macros that are worded unlike the log seldom reach a match, so less is asked of them.
        enough = np.clip(
            np.quantile(nearest.max(1), 1 - _SHARE_TO_MATCH), similarity.related, similarity.match
        )
        matches = special.expit((nearest - enough) / _SOFTNESS)
        covered = matches.max(1, keepdims=True)
        features = ranker.text_features(texts)
        ranked = ranker.reply_vectors(features)

        counts = [len(values) for values in self.space.values.values()]
        width = ranker.turn_vectors.width
        approved = ApprovedReplies(
            replies,
            counts,
            width,
            width or ranker.meaning_width,
            _commonest(matches),
            self.handles,
            self._fit_weight(templates),
        )
        approved.idf.assign(self.idf)
        approved.to_reply.assign(self.weights[1] * self.to_reply)
        approved.to_match.assign(
            self._regression(np.hstack([matches / matches.mean(), covered / covered.mean()]))
        )
        approved.vectors.assign(np.hstack([self.weights[0] * ranked, features.encoded]))
        approved.meanings.assign(
            similarity.vectors(templates) if width else ranked[:, : ranker.meaning_width]
        )
        alike = ranker.likeness(ranked, self.logged).numpy() > _ALIKE
        approved.copies.assign(np.stack([self._copies(kind, texts, alike) for kind in COPYABLE], 1))
        if counts:
            self._tag(approved, nearest)
        return approved

    def _read(self, found: Sequence[Exchange]) -> tuple[np.ndarray, ContextParts]:
        """The contexts as the ranker reads them, and as the regressions do."""
        batches = []
        for batch in batched([exchange.context for exchange in found], _CONTEXTS_AT_ONCE):
            turns, _ = context_turns(as_tensor(batch), self.ranker.turns)
            features = self.ranker.features(turns.text)
            parts = ContextParts.of(features, turns.windows, self.handles)
            batches.append((self.ranker.context_vectors(features, turns.windows), *parts))
        ranked, *joined = map(np.concatenate, zip(*batches, strict=True))
        return ranked, ContextParts(*joined)

    def _common_handles(self, dialogs: Sequence[Dialog]) -> list[int]:
        """The hashes of the handles of five dialogs or more. They say which brand or team is asked."""
        uses = dict.fromkeys(
            (handle, origin)
            for origin, turn in turns_by_origin(dialogs)
            for handle in re.findall(r"(?<!\w)@\w+", turn.text.lower())
        )
        counts = Counter(handle for handle, _ in uses)
        common = [handle for handle, count in counts.most_common(_MOST_HANDLES) if count >= FEWEST_DIALOGS]
        return np.unique(self.ranker.text_features(common).words.values).tolist() if common else []

    def _fit_weight(self, templates: Sequence[str]) -> float:
        """The log shows when its own sentences are said, so for a list of those the fit counts less."""
        logged = {reply_words(part) for own in self.parts for part in own}
        share = statistics.fmean(reply_words(template) in logged for template in templates)
        return 1 - (1 - _LOGGED_FIT_WEIGHT) * share

    def _regression(self, targets: np.ndarray) -> np.ndarray:
        """The ridge regression [features, targets] from the log's contexts. The last feature is always 1."""
        ridge = Ridge(_RIDGE, solver="cholesky").fit(self.features[:, :-1], targets.astype(np.float32))
        return np.vstack([ridge.coef_.reshape(targets.shape[1], -1).T, ridge.intercept_])

    def _reply_regression(self) -> np.ndarray:
        """The matrix [features, D] of a context's product with a reply's encoder vector `s`.

        If `s` is normal about the regression's guess `m`, then up to a constant
        `log p(s | context) - log p(s)` is about `(m - mean) . inverse(covariance) . s`.
        """
        if not self.encode:
            return np.zeros((self.features.shape[1], 0), np.float32)
        parts = self.encode([part for own in self.parts for part in own])
        starts, sizes = np.cumsum([0, *map(len, self.parts[:-1])]), np.array(list(map(len, self.parts)))
        written = self.encode([exchange.reply for exchange in self.log])
        targets = (np.add.reduceat(parts, starts) / sizes[:, None] + written) / 2
        covariance = np.cov(parts.T, bias=True) + _SHRINKAGE * np.eye(parts.shape[1])
        return self._regression((targets - targets.mean(0)) @ np.linalg.inv(covariance))

    def _weights(self, held_out: Sequence[Exchange]) -> np.ndarray:
        """The weights under which the held-out replies are likeliest, each among a hundred of them."""
        ranked, contexts = self._read(held_out)
        replies = self.ranker.text_features([exchange.reply for exchange in held_out])
        guessed = contexts.features(self.idf).numpy() @ self.to_reply
        pairs = (
            (ranked, self.ranker.reply_vectors(replies).numpy()),
            (guessed, replies.encoded.numpy()),
        )
        groups = [
            np.stack([own[rows] @ other[rows].T for own, other in pairs], 2)
            for rows in batched(range(len(held_out)), CANDIDATES)
        ]

        def loss(weights: np.ndarray) -> float:
            log_prob = sum(special.log_softmax(scores @ weights, 1).trace() for scores in groups)
            return 10 * np.square(weights - _USUAL_WEIGHTS).sum() - log_prob

        return optimize.minimize(loss, _USUAL_WEIGHTS, bounds=[(0, None)] * 2).x

    def _tag(self, approved: ApprovedReplies, nearest: np.ndarray) -> None:
        """Sets the attributes. On those that the list does not state, the nearest logged replies vote."""
        labels = np.array([self.space.positions(exchange.labels) for exchange in self.log])
        votes = np.exp((nearest.T - 1) / _VOTE_TEMPERATURE)
        scores = []
        for k, values in enumerate(self.space.values.values()):
            counts = votes @ (labels[:, k, None] == np.arange(len(values))) + np.finfo(np.float32).tiny
            scores.append(np.log(counts / counts.max(1, keepdims=True) + _LEAST_VOTE).astype(np.float32))
        voted = np.stack(
            [np.argmax(own, 1) for own in self.space.among_choices(list(map(tf.constant, scores)))], 1
        )
        stated = np.array([self.space.positions(reply.attributes) for reply in approved.replies])
        approved.values.assign(np.where(stated >= 0, stated, voted))
        approved.tag_scores.assign(np.hstack(scores))

    def _copies(self, kind: str, texts: Sequence[str], alike: np.ndarray) -> np.ndarray:
        """For each text, whether replies like it repeat the conversation's only fact of this kind.

        "Shall I send {amount}?" does. "Your balance is {amount}." does not, even if an amount has been named.
        """
        mark, (example, copied) = f"{{{kind}}}", np.zeros((2, len(self.log)), np.float32)
        for row, exchange in enumerate(self.log):
            if self.templates[row].count(mark) == 1 and len(named := set(facts(kind, exchange.context))) == 1:
                example[row], copied[row] = 1, set(facts(kind, exchange.reply)) == named
        examples, copies = alike @ example, alike @ copied
        has_one = np.array([text.count(mark) == 1 for text in texts])
        return has_one & (examples >= _FEWEST_EXAMPLES) & (copies >= _LEAST_SHARE_COPIED * examples)


def _sample(train: Sequence[Dialog], turns: int, speaker: str) -> tuple[list[Dialog], list[Exchange]]:
    """Some dialogs, with their exchanges. Whole dialogs share their turns, so fewer need encoding."""
    dialogs, log = [], list[Exchange]()
    for number in random.Random(0).sample(range(len(train)), len(train)):
        dialogs.append(train[number])
        log += exchanges(dialogs[-1:], turns, speaker)
        if len(log) >= _MOST_LOGGED:
            break
    return dialogs, log[:_MOST_LOGGED]


def _commonest(matches: np.ndarray) -> list[int]:
    """The three replies of which one matches most turns [log, replies]: what needs no model."""
    chosen, left = list[int](), np.ones(len(matches), np.float32)
    for _ in range(min(SUGGESTIONS, matches.shape[1])):
        gains = left @ matches
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        left *= 1 - matches[:, chosen[-1]]
    return chosen
