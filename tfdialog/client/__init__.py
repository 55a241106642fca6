"""A typed client for `tfdialog serve` and stock TF Serving. Over REST it loads no TensorFlow."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from tfdialog.client import answers
from tfdialog.client.answers import Explanation, Intent, Reply, Suggestions, Tag, VersionStatus, Word
from tfdialog.client.rest import InvalidRequest, NotFound, RestTransport, ServingError, Timeout, Unavailable
from tfdialog.errors import InputError
from tfdialog.pairs import join_pairs, keeps_to_list, unpadded_suggestions
from tfdialog.work import assumed_work, slices

__all__ = [
    "Client",
    "Conversation",
    "Explanation",
    "Intent",
    "InvalidRequest",
    "NotFound",
    "Reply",
    "ServingError",
    "Suggestions",
    "Tag",
    "Timeout",
    "Unavailable",
    "VersionStatus",
    "Word",
]

# These sizes stay well within the servers' default limits, and a request takes a few seconds at most.
_ROWS_PER_REQUEST = 128
_WORK_PER_REQUEST = 2500
_CONTEXT_CHARACTERS = 2**14


class Client:
    """Calls the models of one server. It may be shared between threads.

    A long list goes in several requests, each of at most 128 rows and about 30 KB of text. A call is never
    retried. One that fails raises a `ServingError`, of the same subclass over both protocols.

    Args:
        address: `http://host:port` or `https://...` for REST, `grpc://host:port` for gRPC.
        timeout: Seconds to wait for each request.
        version: Ask this version of a model, not the latest.
        label: Ask the version that has this label.

    Example:
        >>> from tfdialog.server import Server
        >>> with Server(["runs/intent"], rest_api_port=0, port=0) as server, Client(server.url) as client:
        ...     client.classify("intent", ["i lost my card"])[0].label
        'card'
    """

    def __init__(
        self,
        address: str = "http://127.0.0.1:8501",
        *,
        timeout: float = 30.0,
        version: int | None = None,
        label: str | None = None,
    ) -> None:
        if version is not None and label is not None:
            raise InputError("give a version or a label, not both")
        if address.startswith("grpc://"):
            from tfdialog.client.rpc import GrpcTransport  # It loads TensorFlow.

            self._transport: GrpcTransport | RestTransport = GrpcTransport(address, timeout, version, label)
        elif address.startswith(("http://", "https://")):
            self._transport = RestTransport(address, timeout, version, label)
        else:
            raise InputError(f"{address!r} does not say which protocol: start it with http:// or grpc://")

    def predict(
        self, model: str, inputs: Mapping[str, Iterable[Any]], signature: str = "serving_default"
    ) -> list[dict[str, Any]]:
        """Calls any signature of any SavedModel. Long columns go in several requests.

        Args:
            model: The name under which the model is served.
            inputs: A column of values for each input.
            signature: The signature's name.

        Returns:
            A dict of the outputs for each row.
        """
        columns = {name: _as_list(column) for name, column in inputs.items()}
        if len({len(column) for column in columns.values()}) != 1:
            raise InvalidRequest("give at least one input, and the same number of rows for each")
        rows: list[dict[str, Any]] = []
        for sent in slices(assumed_work(columns), _WORK_PER_REQUEST, _ROWS_PER_REQUEST):
            part = {name: column[sent] for name, column in columns.items()}
            outputs = self._transport.predict(model, signature, part)
            rows += (dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True))
        return rows

    def status(self, model: str) -> list[VersionStatus]:
        """The versions that the server knows, highest first."""
        statuses = [
            VersionStatus(int(entry["version"]), entry["state"], entry["status"]["error_message"])
            for entry in self._transport.status(model)["model_version_status"]
        ]
        return sorted(statuses, key=lambda status: -status.version)

    def describe(self, model: str) -> dict[str, Any]:
        """The model's kind, labels, attributes, defaults and limits."""
        return json.loads(self.predict(model, {"input": [""]}, "describe")[0]["description"])

    def classify(self, model: str, texts: Iterable[str]) -> list[Intent]:
        """Asks an intent model for labels.

        Args:
            model: The name under which the model is served.
            texts: The texts.

        Returns:
            One answer for each text. A row that failed says so in its `error`.
        """
        return [answers.intent_from_row(row) for row in self.predict(model, {"text": texts})]

    def explain(self, model: str, texts: Iterable[str]) -> list[Explanation]:
        """Asks an intent model which words it kept, and its opinion after each.

        Args:
            model: The name under which the model is served.
            texts: The texts.

        Returns:
            One explanation for each text.
        """
        return [answers.explanation_from_row(row) for row in self.predict(model, {"text": texts}, "explain")]

    def tag(self, model: str, dialogs: Iterable[Sequence[str]]) -> list[Tag]:
        """Asks a tagger for the label of each dialog's last turn.

        Args:
            model: The name under which the model is served.
            dialogs: Each is a list of turns.

        Returns:
            One answer for each dialog.
        """
        contexts = [_context(turns) for turns in _as_list(dialogs)]
        return [answers.from_row(Tag, row) for row in self.predict(model, {"context": contexts})]

    def reply(
        self, model: str, turns: Sequence[str], attributes: Mapping[str, str] | None = None, **options: float
    ) -> Reply:
        """Asks a chat model for the next turn.

        A model with approved replies gives the best of them, or a blank one if it abstains. It writes freely
        only if a decoding option is given.

        Args:
            model: The name under which the model is served.
            turns: The dialog so far.
            attributes: Attributes to force. The others are predicted.
            **options: Decoding options, such as `temperature=0.8`.

        Returns:
            The reply, with its attributes and the scored candidates.
        """
        if not options and keeps_to_list(self.describe(model), options):
            return answers.approved_from_row(self._next_turn(model, "suggest", turns, attributes, options))
        return answers.reply_from_row(self._next_turn(model, "generate", turns, attributes, options))

    def suggest(
        self, model: str, turns: Sequence[str], attributes: Mapping[str, str] | None = None, **options: float
    ) -> Suggestions:
        """Asks a chat model which of its approved replies could come next.

        Args:
            model: The name under which the model is served.
            turns: The dialog so far.
            attributes: Attributes that each suggestion must have.
            **options: `spread`, which says how different the suggestions should be.

        Returns:
            Up to three suggestions, and whether the model abstains.
        """
        row = self._next_turn(model, "suggest", turns, attributes, options)
        return answers.from_row(Suggestions, unpadded_suggestions(row))

    def conversation(self, model: str, history: Sequence[str] = ()) -> "Conversation":
        """A dialog with a chat model, which remembers its turns."""
        return Conversation(self, model, history)

    def _next_turn(
        self,
        model: str,
        signature: str,
        turns: Sequence[str],
        attributes: Mapping[str, str] | None,
        options: Mapping[str, float],
    ) -> dict[str, Any]:
        pairs = {"attributes": [join_pairs(attributes or {})], "options": [join_pairs(options)]}
        (row,) = self.predict(model, {"context": [_context(turns)], **pairs}, signature)
        if row["error"]:
            raise InvalidRequest(row["error"])
        return row

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Conversation:
    """A dialog with a chat model. The server keeps no state: `history` holds the turns.

    Args:
        client: Where the model is served.
        model: The model's name.
        history: The turns so far.

    Example:
        >>> from tfdialog.server import Server
        >>> with Server(["served/chat"], rest_api_port=0, port=0) as server, Client(server.url) as client:
        ...     conversation = client.conversation("chat")
        ...     answer = conversation.say("Tell me about tea.", {"act": "question"})
        >>> answer.attributes["act"], conversation.history == ["Tell me about tea.", answer.reply]
        ('question', True)
    """

    def __init__(self, client: Client, model: str, history: Sequence[str] = ()) -> None:
        self._client, self._model = client, model
        self.history: list[str] = _as_list(history)

    def say(self, text: str = "", attributes: Mapping[str, str] | None = None, **options: float) -> Reply:
        """Adds `text` and the reply to the history, or neither if the call fails.

        Args:
            text: The user's turn. If it is blank, the model speaks again.
            attributes: Attributes to force. The others are predicted.
            **options: Decoding options, such as `temperature=0.8`.

        Returns:
            The model's reply.
        """
        turns = [*self.history, text] if text.strip() else self.history
        reply = self._client.reply(self._model, turns, attributes, **options)
        self.history = [*turns, reply.reply] if reply.reply else turns
        return reply


def _as_list(values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str | bytes):
        raise InvalidRequest("expected a list, but got one string: put it in a list")
    return list(values)


def _context(turns: Sequence[str]) -> str:
    """Joins the turns, one on each line. Old turns, far beyond what a model reads, are left out."""
    lines = [" ".join(turn.splitlines()) for turn in _as_list(turns)]
    size = sum(map(len, lines)) + len(lines)
    first = 0
    while size > _CONTEXT_CHARACTERS and first < len(lines) - 1:
        size -= len(lines[first]) + 1
        first += 1
    return "\n".join(lines[first:])
