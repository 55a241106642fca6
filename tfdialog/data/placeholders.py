"""Putting placeholders, such as `{amount}`, in the place of a reply's facts."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tfdialog.data.details import LINK_ENDING
from tfdialog.data.keys import SCRIPTS_WITHOUT_SPACES
from tfdialog.data.records import Dialog
from tfdialog.data.sentences import addressed, unsigned

FEWEST_DIALOGS = 5
"""What stands in this many dialogs is the team's own wording, and no customer's detail."""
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
_ISO_CURRENCY = r"(?:usd|eur|gbp|cad|aud|chf|inr|jpy)"
_CURRENCY = rf"(?:[$€£]|(?:dollar|buck|euro|pound)s?\b|{_ISO_CURRENCY}\b)"
_MONTH = (
    r"(?:january|february|march|april|(?-i:May)|june|july|august|september|october|november|december"
    r"|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)"
)
_DAY = r"\d\d?(?:st|nd|rd|th)"
_STREET = r"(?:street|st|avenue|ave|road|rd|boulevard|blvd|drive|lane|way|place|court|square|plaza|parkway)"

COPYABLE = {
    "email": r"[\w.%+-]+@[\w-]+(?:\.[\w-]+)+",
    "amount": (
        rf"(?i:(?:[$€£¥₹]|\b{_ISO_CURRENCY}) ?{_FIGURE}(?: ?{_ISO_CURRENCY}\b)?"
        rf"|\b(?:{_FIGURE}|one|{_SPELLED}) ?{_CURRENCY})"
    ),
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
_LAST_DAY = re.compile(  # the day that ends a range, as in "May 8 to 20"
    rf"(?i)(\b{_MONTH} (?:{_DAY}|\d\d?)(?:[-–]| to | until ))(?:{_DAY}|\d\d?)\b"
    rf"(?![.,:]\d|{_DAY_PART}| (?:of )?{_MONTH}\b)"
)
_PATTERNS = {
    "link": rf"(?i:https?://|s?ftps?://|www\.)\S*[\w/]|{_BARE_LINK}",
    **COPYABLE,
    "name": r"@\w*[^\W\d]\w*|@\d{3,}",
    "address": rf"\b\d+\w?,? (?:(?:[A-Z][\w'.]*|\d+(?:st|nd|rd|th)) ){{1,4}}(?i:{_STREET})\b(?:,? #\w+)?",
    "number": rf"#?(?<!{_IN_WORD}){_IN_WORD}*\d(?:{_IN_WORD}|[.,:/-]{_IN_WORD}*\d)*|(?i:\b{_SPELLED}\b)",
}
_COMPILED = {kind: re.compile(pattern) for kind, pattern in _PATTERNS.items()}
_WORD = re.compile(r"\{[a-z_]+\}|[^\W\d_]+(?:['’][^\W\d_]+)*")
_OPENS_SENTENCE = re.compile(r"(?:^|(?<![MD]r)(?<!Ms)(?<!Mrs)\.|[!?:\n]|link\})[^\w}]*$")
_NEVER_A_NAME = re.compile(r"(?i)i(?:['’].*)?|ok|okay|mrs?|ms|\{.*")
_NAMES_IN_A_ROW = re.compile(r"\{name\}(?:(?:[ &'’-]+| (?:of|the|de|of the) )\{name\})+")
_PART = r"(?:[ ,#-]+\{(?:name|number|address)\})"
_ADDRESS_IN_PARTS = re.compile(rf"(?:\{{number\}}[ ,-]+)?\{{address\}}{_PART}*|\{{number\}}{_PART}{{2,}}")
_SENTENCE = re.compile(r"[^.!?]+")
_FACT = re.compile(r"\{(?!link)")
_TODAY = re.compile(r"(?i)\b(?:later )?today\b")
_GERMAN = {"und", "ist", "nicht", "sie", "ihre", "ihr", "ihnen", "ich", "wir", "der", "das", "für", "bitte"}
_GERMAN_SHARE = 0.03  # of all words; German text has over twice this
_GERMAN_SALUTATION = re.compile(r"\b(?:Herrn?|Frau|Hallo|Hi|Hey|[Ll]ieber?) $")
_GERMAN_TITLES = {"Herr", "Herrn", "Frau"}
_CAPITALISED = r"(?!I\b)[A-ZÀ-Þ][^\W\d_]*(?:['’][^\W\d_]+)*"
_PHRASE = re.compile(rf"{_CAPITALISED}(?:[ -]{_CAPITALISED})*|{_WORD.pattern}")  # or else any one word
_LEAST_HOLD, _MOST_ADDRESSED, _LEAST_SHARE = 0.6, 0.2, 0.003


class Placeholders:
    """Finds figures by their form, and names by their capitals.

    Args:
        names: Lower-case words that count as names however they are written.
        german: Whether nouns have capitals too, so that only a word after a salutation is a name.
        terms: Lower-case words that are no names whatever their capitals, such as the team's products.
    """

    def __init__(self, names: Iterable[str] = (), german: bool = False, terms: Iterable[str] = ()) -> None:
        self.terms = frozenset(terms)
        self.names, self.german = frozenset(names) - self.terms, german

    @classmethod
    def from_dialogs(cls, dialogs: Sequence[Dialog], speaker: str) -> "Placeholders":
        """Names are the words that mostly have a capital inside a sentence, or often stand for a person.

        The terms of `speaker` are none.
        """
        capitals, inside, uses, called = (Counter[str]() for _ in range(4))
        for text in (unsigned(turn.text) for dialog in dialogs for turn in dialog.turns):
            uses.update(_WORD.findall(text.lower()))
            called.update(addressed(text))
            for word in _words_inside_sentences(text):
                inside[word.lower()] += 1
                capitals[word.lower()] += word[0].isupper()
        if sum(inside[word] for word in _GERMAN) > _GERMAN_SHARE * inside.total():
            return cls(german=True)
        people = {word for word, count in called.items() if count > max(_MOST_ADDRESSED * uses[word], 1)}
        names = {word for word, count in inside.items() if capitals[word] > 0.9 * count and count > 1}
        return cls(names | people, terms=set(_terms(dialogs, speaker)) - people)

    def apply(self, text: str) -> str:
        """`@1157 Your balance is $45. ^AB` becomes `Your balance is {amount}.`"""
        text = _LAST_DAY.sub(r"\1{date}", unsigned(text))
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

        def phrase(found: re.Match[str]) -> str:
            """A term beside a name is part of that name, as in `Golden Apple Diner`."""
            words = list(_WORD.finditer(text, *found.span()))
            if all(replaced(word) == word[0] or _stem(word[0]) in self.terms for word in words):
                return found[0]
            ends = [found.start(), *(word.end() for word in words)]
            return "".join(
                text[end : word.start()] + replaced(word) for end, word in zip(ends, words, strict=False)
            )

        text = _NAMES_IN_A_ROW.sub("{name}", _PHRASE.sub(phrase, text))
        text = _ADDRESS_IN_PARTS.sub("{address}", text)
        return _SENTENCE.sub(_with_today_as_date, text)


def facts(kind: str, text: str) -> list[str]:
    """The facts of one kind in a text."""
    return _COMPILED[kind].findall(text)


def as_words(text: str) -> str:
    """Spells `{amount}` as `_amount_`, which the tokenizer reads as one word."""
    return re.sub(PLACEHOLDER, r" _\1_ ", text)


def _with_today_as_date(sentence: re.Match[str]) -> str:
    """Alone, as in "How can I help today?", the word states no fact."""
    return _TODAY.sub("{date}", sentence[0]) if _FACT.search(sentence[0]) else sentence[0]


def _terms(dialogs: Sequence[Dialog], speaker: str) -> Iterator[str]:
    """The capitalised words that belong to the speaker's wording, such as `Xbox` or `Direct Message`.

    A name fills a place in which other names stand too, as in `a table in Oslo`. A term stands in many
    dialogs, and mostly lacks its capital or has its place to itself. A place is known by the two words
    before it.
    """
    fillers: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    dialogs_with: dict[str, set[str | int]] = defaultdict(set)
    plain: Counter[str] = Counter()
    fewest = max(FEWEST_DIALOGS, _LEAST_SHARE * len(dialogs))
    for number, dialog in enumerate(dialogs):
        for text in (unsigned(turn.text) for turn in dialog.turns if speaker in ("", turn.speaker)):
            place = ("", "")
            for found in _PHRASE.finditer(_COMPILED["link"].sub("", text)):
                words = [_stem(word) for word in _WORD.findall(found[0])]
                for word in words:
                    if len(dialogs_with[word]) < fewest:
                        dialogs_with[word].add(dialog.id or number)
                is_name = not found[0].islower() and not _opens_sentence(found)
                if is_name and not _NEVER_A_NAME.fullmatch(found[0]):
                    fillers[place].update(["", *set(words)])  # the blank counts the place's uses
                elif found[0].islower():
                    plain.update(words)
                place = (place[1], words[-1])
    uses: Counter[str] = Counter()
    hold: dict[str, float] = defaultdict(float)
    for counts in fillers.values():
        for word, count in counts.items():
            uses[word] += count
            hold[word] += count * count / counts[""]
    for word, count in uses.items():
        holds = hold[word] + plain[word] >= _LEAST_HOLD * (count + plain[word])
        if holds and len(dialogs_with[word]) >= fewest:
            yield word


def _stem(word: str) -> str:
    return re.split("['’]", word.lower())[0]


def _opens_sentence(word: re.Match[str]) -> bool:
    return bool(_OPENS_SENTENCE.search(word.string, max(word.start() - 8, 0), word.start()))


def _words_inside_sentences(text: str) -> Iterator[str]:
    if not text.isupper():
        words = (word[0] for word in _WORD.finditer(text) if not _opens_sentence(word))
        yield from (word for word in words if not _NEVER_A_NAME.fullmatch(word))
