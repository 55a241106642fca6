"""One conversation with an exported chat model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfdialog.errors import InputError
from tfdialog.inference.answering import Request
from tfdialog.pairs import keeps_to_list


class ChatSession:
    """Keeps the turns so far, the forced attributes and the decoding options."""

    def __init__(self, saved_model: Path, attributes: Mapping[str, str], options: Mapping[str, str]) -> None:
        self.description = Request.checked(saved_model, {}, {}).description
        if (kind := self.description["kind"]) != "chat":
            raise InputError(f"This model's kind is {kind}, so it cannot chat. Use `tfdialog predict`.")
        self.turns: list[str] = []
        self._saved_model = saved_model
        self._set_request(dict(attributes), dict(options))

    def steer(self, changes: Mapping[str, str]) -> None:
        """Sets attributes and options by name. A blank value unsets one. If any is refused, none changes."""
        attributes, options = dict(self._attributes), dict(self._options)
        known = {"seed", *self.description["defaults"]} - set(self.description["attributes"])
        for name, value in changes.items():
            (options if name in known else attributes)[name] = value
        self._set_request(attributes, options)

    def reply(self, text: str) -> dict[str, Any]:
        """The answer to the conversation with `text` as its next turn, if that is not blank."""
        if text.strip():
            self.turns.append(" ".join(text.splitlines()))
        del self.turns[: -self._request.context_turns - 1]
        (answer,) = self._request.ask(["\n".join(self.turns)])
        if answer["reply"]:
            self.turns.append(answer["reply"])
        return answer

    def _set_request(self, attributes: dict[str, str], options: dict[str, str]) -> None:
        options = {name: value for name, value in options.items() if value}
        # A blank seed selects `generate`, which unlike the default signature samples anew in each turn.
        asked = options if keeps_to_list(self.description, options) else {"seed": ""} | options
        self._request = Request.checked(self._saved_model, attributes, asked)
        self._attributes, self._options = attributes, options
