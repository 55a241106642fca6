"""The sentences of an agent's turn, without the handles, greetings by name and sign-offs round them."""

import html
import re

_NAME = r"(?!(?:I|OK|DM|PM)\b)[^\W\d_a-zß-ÿ][^\W\d_]*(?:[ '’-][A-Z][a-z]+)?"
_LINKS = r"(?:\s*(?:https?://\S+|\{link\}))*"
_GREETING = r"(?i:h(?:i+|iya|ey+|ello|allo|ola)|dear|bonjour|good (?:morning|afternoon|evening)|liebe[r]?)"
_TITLE = r"(?:(?:Mr|Mrs|Ms|Miss|Dr|Herr|Frau)\.? )?"
_THANKS = r"(?i:thanks|thank you|thx|ty|cheers|sincerely|(?:kind |best |warm )?regards|best(?: wishes)?)"
_SMILEY = r"(?:[:;=]-?[()DP]|[\u2600-\u27bf\U0001f300-\U0001faff]\ufe0f?)"
_CLOSED = rf"(?:[.!?。！？…)]|{_SMILEY}|https?://\S+(?=\s))"

_SIGN_OFF_CHARACTERS = 400
_HANDLES = re.compile(r"^[\s.]*(?:@\w+[\s,:]*)+")
_PART_NUMBER = re.compile(rf"^\(?[1-9]/[2-9]\)?(?=\s)|(?<=\s)\(?[1-9]/[2-9]\)?(?={_LINKS}\s*$)")
_SIGN_OFFS = (
    rf"(?P<closed>{_CLOSED})\s*(?:{_THANKS}[,.!]?\s*)?(?:--?|[–—~*/])\s*(?:{_NAME}\.?){{1,3}}",  # Thanks - Jo
    rf"(?P<line>\S)[^\S\n]*\n\s*{_THANKS}[,.!]?\s+{_NAME}\.?(?:\n.{{0,60}}){{0,4}}",  # as under a mail
    rf"(?P<initials>{_CLOSED})\s*(?!(?:OK|DM|PM|AM)\b)[A-Z]{{2,3}}",
    r"\^\s?[^\W\d]{0,15}\.?",
    rf"(?<=\s)[-~*/]{_NAME}",
)
_SIGN_OFF = re.compile(rf"(?:{'|'.join(_SIGN_OFFS)})(?={_LINKS}\s*$)")
_OPENING = re.compile(
    rf"^(?:{_GREETING}(?:,? there)?,? {_TITLE}(?:{_NAME}|\{{name\}})|\{{name\}})"
    rf"\s*(?:{_SMILEY}|[,.!:;–—-]+|\n|$)\s*"
    rf"|^{_GREETING},? \{{name\}}\s+|^{_GREETING}(?:,? there)?\s*[,.!:;–—-]+\s*(?=\S)"
)
_CALLING = rf"\b(?:{_GREETING}|(?i:thanks|thank you|name is|name['’]s))(?: there)?,? {_TITLE}"
_NOBODY = r"(?i:there|all|again|team|too|guys|anyways?|alot|though|kindly)\b"
_ADDRESSED = re.compile(
    rf"{_CALLING}(?!{_NOBODY})({_NAME}|[^\W\d_]+)(?=\s*(?:[,.!?]|$))"
    rf"|(?:(?i:sorry|welcome)|(?<=[a-z]),) ({_NAME})(?=\s*(?:[.!?]|$))"
)
_VOCATIVE = re.compile(r"(?i)(?:,|(?<=\bthanks)|(?<=\byou)|(?<=\bsorry)|(?<=\bwelcome)) \{name\}(?=[,.!?]*$)")
_ABBREVIATION = r"(?<!\b[A-Za-z]\.)(?<!\b[A-Z][rst]\.)(?<!\bMrs\.)"
_BOUNDARY = re.compile(
    rf"(?:(?<=[.!?؟।]){_ABBREVIATION}\s+|(?<=[。！？])|\s*\n\s*)(?!{_LINKS}[\s.]*$)(?=\S)"
    r"|(?<=\{link\})\s+(?=[A-Z])"
)


def unsigned(text: str) -> str:
    """A turn without the handles that open it, its number in a thread and its sign-off.

    >>> unsigned("@1157 We are on it. ^AB 1/2")
    'We are on it.'
    """
    bare = _PART_NUMBER.sub("", _HANDLES.sub("", html.unescape(text))).strip()
    body, end = bare[:-_SIGN_OFF_CHARACTERS], bare[-_SIGN_OFF_CHARACTERS:]
    return (body + _SIGN_OFF.sub(r"\g<closed>\g<line>\g<initials>", end, count=1)).strip() or text


def addressed(text: str) -> list[str]:
    """The words that stand where a person is spoken to or introduced, in lower case."""
    return [word for found in _ADDRESSED.findall(text) for word in "".join(found).lower().split()]


def sentences(text: str) -> list[str]:
    """The sentences of an `unsigned` turn, without its greeting. A link at the end stays with the last.

    >>> sentences("Hi {name}, we are sorry, {name}. Write to us. {link}")
    ['We are sorry.', 'Write to us. {link}']
    """
    body = _OPENING.sub("", text)
    if body != text:
        body = body[:1].upper() + body[1:]
    parts = (_VOCATIVE.sub("", " ".join(part.split())) for part in _BOUNDARY.split(body))
    return [part for part in parts if part]


def reply_parts(text: str) -> list[str]:
    """What an approved reply may match of an `unsigned` turn: one of its sentences, or all of them."""
    parts = sentences(text) or [text]
    return parts if len(parts) == 1 else [*parts, " ".join(parts)]
