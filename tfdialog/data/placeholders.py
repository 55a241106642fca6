"""Putting placeholders, such as `{amount}`, in the place of a reply's facts."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from tfdialog.data.details import LINK_ENDING
from tfdialog.data.keys import SCRIPTS_WITHOUT_SPACES

PLACEHOLDER = r"\{([a-z_]+)\}"
PLACEHOLDER_WORD = r"\b_([a-z_]+)_\b"
"""A placeholder as `as_words` spells it."""

_GAP = r"(?:[ .-]|\) ?|[ -] ?\()"
PHONE = "|".join(
    [
        rf"\+ ?\d+(?:{_GAP}\d+){{2,}}",
        rf"\(?\b\d{{1,4}}(?:{_GAP}\d{{2,4}}){{3,}}\b",
        r"\(?\b\d{3,5}(?:(?:[ -]|\) ?)\d{3,4}){2}\b",
        rf"\(?\b(?:\d{{1,4}}{_GAP})*(?:\d{{3}}{_GAP}\d{{4}}|\d{{3,5}}[ -]\d{{5,8}})\b",
    ]
)
NUMBER_WORDS = (
    "zero|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|thirteen|fourteen|fifteen|sixteen|seventeen|"
    "eighteen|nineteen|twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety|hundred|thousand|million"
)
_SPELLED = rf"(?:one[ -])?(?:{NUMBER_WORDS})(?:(?: and |[ -])(?:one|{NUMBER_WORDS}))*"
_FIGURE = r"\d+(?:[.,]\d+)*"
_HOUR = rf"(?:\d\d?(?:[:.]\d\d)?|one|{_SPELLED})"
_DAY_PART = r"(?: ?[ap]\.m\.| ?[ap]m\b| o['\"’ ]?clock| in the (?:morning|afternoon|evening|night))"
_CURRENCY = r"(?:[$€£]|(?:dollar|buck|euro|pound)s?\b)"
_MONTH = r"(?:january|february|march|april|(?-i:May)|june|july|august|september|october|november|december)"
_DAY = r"\d\d?(?:st|nd|rd|th)"
_STREET = r"(?:street|st|avenue|ave|road|rd|boulevard|blvd|drive|lane|way|place|court|square|plaza|parkway)"

COPYABLE = {
    "email": r"[\w.%+-]+@[\w-]+(?:\.[\w-]+)+",
    "amount": rf"(?i:[$€£¥₹] ?{_FIGURE}|\b(?:{_FIGURE}|one|{_SPELLED}) ?{_CURRENCY})",
    "date": (
        rf"(?i:\b(?:\d{{4}}-\d\d-\d\d|\d\d?/\d\d?/\d{{2,4}}|(?:the )?(?:day after )?tomorrow"
        rf"|{_MONTH} (?:the )?(?:{_DAY}|\d\d?)(?:,? \d{{4}})?"
        rf"|(?:the )?(?:{_DAY}|\d\d?) (?:of )?(?:{_MONTH}|this month)|the {_DAY}"
        r"|(?:next |this )?(?:mon|tues|wednes|thurs|fri|satur|sun)day(?: (?:next|this) week)?)\b)"
    ),
    "phone": PHONE,
    "time": (
        rf"(?i:\b(?:(?:half|quarter) (?:past|to) {_HOUR}\b{_DAY_PART}*|{_HOUR}{_DAY_PART}+|\d\d?:\d\d\b"
        r"|(?:morning|afternoon|evening|night) \d\d?(?::\d\d)?\b))"
    ),
}
"""The facts that a suggestion may copy from the conversation. TensorFlow reads these patterns too."""

# A link without its scheme has a path or a common ending. An e-mail address is left to its own pattern.
_BARE_LINK = rf"(?<![\w@.-])(?:[A-Za-z0-9-]+\.)+(?:[a-z]{{2,}}/\S*[\w/]|{LINK_ENDING}(?![.\w]*@))"
_IN_WORD = rf"[^\W{SCRIPTS_WITHOUT_SPACES}]"  # else a figure would take a whole Chinese clause with it
_PATTERNS = {
    "url": rf"(?i:https?://|s?ftps?://|www\.)\S*[\w/]|{_BARE_LINK}",
    **COPYABLE,
    "name": r"@\w*[^\W\d]\w*|@\d{3,}",
    "address": rf"\b\d+\w?,? (?:(?:[A-Z][\w'.]*|\d+(?:st|nd|rd|th)) ){{1,4}}(?i:{_STREET})\b(?:,? #\w+)?",
    "number": rf"#?(?<!{_IN_WORD}){_IN_WORD}*\d(?:{_IN_WORD}|[.,:/-]{_IN_WORD}*\d)*|(?i:\b{_SPELLED}\b)",
}
_COMPILED = {kind: re.compile(pattern) for kind, pattern in _PATTERNS.items()}
_WORD = re.compile(r"\{[a-z_]+\}|[^\W\d_]+(?:['’][^\W\d_]+)*")
_OPENS_SENTENCE = re.compile(r"(?:^|[.!?:\n])[^\w}]*$")
_NEVER_A_NAME = re.compile(r"(?i)i(?:['’].*)?|ok|okay|\{.*")
_NAMES_IN_A_ROW = re.compile(r"\{name\}(?:(?:[ &'’-]+| (?:of|the|de|of the) )\{name\})+")
_PART = r"(?:[ ,#-]+\{(?:name|number|address)\})"
_ADDRESS_IN_PARTS = re.compile(rf"(?:\{{number\}}[ ,-]+)?\{{address\}}{_PART}*|\{{number\}}{_PART}{{2,}}")
_TODAY = re.compile(r"(?i)\b(?:later )?today\b")
_GERMAN = {"und", "ist", "nicht", "sie", "ihre", "ihr", "ihnen", "ich", "wir", "der", "das", "für", "bitte"}
_GERMAN_SHARE = 0.03  # of all words; German text has over twice this
_GERMAN_SALUTATION = re.compile(r"\b(?:Herrn?|Frau|Hallo|Hi|Hey|[Ll]ieber?) $")
_GERMAN_TITLES = {"Herr", "Herrn", "Frau"}


class Placeholders:
    """Finds figures by their form, and names by their capitals.

    Args:
        names: Lower-case words that count as names however they are written.
        german: Whether nouns have capitals too, so that only a word after a salutation is a name.
    """

    def __init__(self, names: Iterable[str] = (), german: bool = False) -> None:
        self.names, self.german = frozenset(names), german

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> "Placeholders":
        """Takes for names the words that mostly have a capital inside a sentence, unless they are German."""
        capitals: Counter[str] = Counter()
        inside: Counter[str] = Counter()
        for text in texts:
            for word in _words_inside_sentences(text):
                inside[word.lower()] += 1
                capitals[word.lower()] += word[0].isupper()
        if sum(inside[word] for word in _GERMAN) > _GERMAN_SHARE * inside.total():
            return cls(german=True)
        return cls(word for word, count in inside.items() if capitals[word] > 0.9 * count and count > 1)

    def apply(self, text: str) -> str:
        """`Your balance is $45.` becomes `Your balance is {amount}.`"""
        for kind, pattern in _COMPILED.items():
            text = pattern.sub(f"{{{kind}}}", text)
        shouted = text.isupper()

        def replaced(word: re.Match[str]) -> str:
            if _NEVER_A_NAME.fullmatch(word[0]):
                return word[0]
            capital = word[0][0].isupper() and not shouted and not _opens_sentence(word)
            if capital and self.german:
                addressed = _GERMAN_SALUTATION.search(text, max(word.start() - 8, 0), word.start())
                capital = bool(addressed) and word[0] not in _GERMAN_TITLES
            return "{name}" if capital or word[0].lower() in self.names else word[0]

        text = _NAMES_IN_A_ROW.sub("{name}", _WORD.sub(replaced, text))
        text = _ADDRESS_IN_PARTS.sub("{address}", text)
        # Alone, as in "How can I help today?", the word states no fact.
        return _TODAY.sub("{date}", text) if "{" in text else text


def facts(kind: str, text: str) -> list[str]:
    """The facts of one kind in a text."""
    return _COMPILED[kind].findall(text)


def as_words(text: str) -> str:
    """Spells `{amount}` as `_amount_`, which the tokenizer reads as one word."""
    return re.sub(PLACEHOLDER, r" _\1_ ", text)


def _opens_sentence(word: re.Match[str]) -> bool:
    return bool(_OPENS_SENTENCE.search(word.string, max(word.start() - 6, 0), word.start()))


def _words_inside_sentences(text: str) -> Iterator[str]:
    if not text.isupper():
        words = (word[0] for word in _WORD.finditer(text) if not _opens_sentence(word))
        yield from (word for word in words if not _NEVER_A_NAME.fullmatch(word))
