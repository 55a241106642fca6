"""Where each line of an e-mail stands: in the writer's own part, or in an earlier or a forwarded mail."""

import enum

import tensorflow as tf

from tfdialog.text.markup import QUOTE_MARK


class Place(enum.IntEnum):
    OWN = 0
    RULED = 1
    """In the writer's own part, below a line of dashes or underscores."""
    QUOTED = 2
    """After `>`, in a `blockquote`, or below "On ... wrote:" or a block of headers."""
    FORWARDED = 3
    """In a forwarded mail, but not in that mail's own history."""


_WRAPPED_LINE = r"([^\n]{60,})\n(\p{Ll})"
_RULE = r"\s*(?:--\s*|(?:-{4}|_{4}).*)"
_MARK = r"[\x01-\x04]"
_QUOTE = rf"[\s\xA0]*[>\x01{QUOTE_MARK}]"
_GAP = r"[\t\r \xA0*]*"  # the plain twin of an HTML mail has stars around bold words
_BREAK = r"\n[\s\xA0]*"
_FROM = (
    "from|von|de|de la|da|van|od|fra|från|frá|lähettäjä|saatja|feladó|kimden|gönderen|dari|daripada|từ|nuo"
    "|от|от кого|від|από|من|מאת|จาก|发件人|寄件者|差出人|보낸 사람"
)
_FIELD = r"[^\n:：>\d]{1,28}[:：].*"
_YEAR = r"(?:\b(?:19|20)\d\d\b|\d[./-]\d\d?[./-]\d\d)"
_CLOCK = r"\d[:h]\d\d"
_WHEN = rf"(?:{_YEAR}|{_CLOCK}|(?:mon|tues|wednes|thurs|fri|satur|sun)day)"
_SENDER = rf"{_GAP}(?:{_FROM}){_GAP}[:：].*"
# A form has fields too. So headers start with a sender and a time, or with a sender's address. In a language
# that is not listed, they must have all of these.
_HEADERS = (
    rf"{_SENDER}{_BREAK}{_FIELD}{_WHEN}.*{_BREAK}{_FIELD}"
    rf"|{_SENDER}@.*(?:{_BREAK}{_FIELD}){{2,4}}{_WHEN}"
    rf"|{_FIELD}@.*[>\]]{_GAP}{_BREAK}{_FIELD}{_YEAR}.*{_CLOCK}.*(?:{_BREAK}{_FIELD}){{2}}"
)
_ORIGINAL = (
    "original|ursprüngliche|d'origine|oorspronkelijk|ursprungligt|oprindelig|исходное|原始邮件|reply above"
)
_WROTE = (
    "wrote|writes|schrieb|écrit|escribió|escreveu|scritto|schreef|skrev|napisał|napsal|kirjoitti|írta|yazdı"
    "|a scris|menulis|написал|пишет|έγραψε|写道|寫道|書きました|작성"
)
_ATTRIBUTION = (
    rf"{_GAP}(?:.*(?:{_WHEN}|@).*(?:{_WROTE})[^\n ]* ?[:：]|.*{_WHEN}.*(?:schrieb|schreef|skrev) .*:"
    rf"|.*{_WHEN}.*<.+@.+>.{{0,24}}:|on .*{_WHEN}.*(?:\n.*> ?|\n)wrote:"
    rf"|on .*{_YEAR}.* wrote: .*|on .* wrote:){_GAP}$"
)
_FORWARDED = (
    "forwarded|weitergeleitet|transféré|réexpédié|reenviado|encaminhada|inoltrato|doorgestuurd|vidarebefordr"
    "|videresend|przekazan|пересылаем|пересланн|转发|転送"
)
_FORWARD = (
    rf"[>{QUOTE_MARK}]?{_GAP}(?:-{{2,}}.*(?:{_FORWARDED}).*--|(?:\S+ ){{0,2}}(?:{_FORWARDED})\S*(?: \S+)? ?:)"
)
# Outlook writes the same headers for a reply and a forward, so only the subject or the note tells them apart.
_FORWARD_HINT = r"(?:^\s*(?:fwd?|wg|tr|rv|enc) ?:|\b(?:fyi|fwd|below|forward(?:ed|ing))\b)"
# These rewrites put a mark before a line. \1 makes that line a quotation, \2 opens an earlier mail, \3 a
# forwarded one, and \4 a forwarded one that is written as a quotation.
_MARKINGS = (
    (_MARK, " "),
    (rf"^{_FORWARD}{_GAP}$", "\3\\0"),
    (rf"^(?:{_HEADERS}|{_GAP}[#-]{{3,}}.*(?:{_ORIGINAL}).*[#-]{{3}})", "\2\\0"),
    (rf"({_MARK}.*{_BREAK})\x02", r"\1"),  # headers belong to the line that announces them
    (r"\A(\s*)\x02", r"\1"),  # a text's own headers open nothing
    (rf"\A([^\x02-\x04]*{_FORWARD_HINT}[^\x02-\x04]*)\x02", "\\1\3"),
    (rf"^{_ATTRIBUTION}", "\2\\0"),
    (rf"\x02(.*(?:\n.*wrote:{_GAP})?\n{_QUOTE})", "\1\\1"),  # the writer may go on below a marked quotation
    (rf"\x03(.*\n{_QUOTE})", "\4\\1"),
)


def split_lines(text: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The lengths [L] of the lines of all texts [N], each with one character for its end, and their places.

    A line that a mail program has wrapped counts as one.
    """

    def of_mails() -> tuple[tf.Tensor, tf.Tensor]:
        marked = text
        for pattern, marking in _MARKINGS:
            marked = tf.strings.regex_replace(marked, f"(?im){pattern}", marking)
        marked = tf.strings.regex_replace(marked, _WRAPPED_LINE, r"\1 \2")
        # With a space at its end, even an empty text has a line.
        lines = tf.raw_ops.StringSplit(input=tf.strings.join([marked, " "]), delimiter="\n", skip_empty=False)
        lengths = tf.strings.length(tf.strings.regex_replace(lines.values, _MARK, ""), unit="UTF8_CHAR")
        return lengths + 1, _places(lines.values, tf.cast(lines.indices[:, 1], tf.int32))

    def of_queries() -> tuple[tf.Tensor, tf.Tensor]:
        return tf.strings.length(text, unit="UTF8_CHAR") + 2, tf.zeros(tf.shape(text), tf.int32)

    return tf.cond(tf.reduce_all(tf.strings.regex_full_match(text, ".*")), of_queries, of_mails)


def _places(lines: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
    """The places of marked lines [L], whose `number` [L] counts from 0 in each text."""

    def matches(pattern: str) -> tf.Tensor:
        return tf.cast(tf.strings.regex_full_match(lines, pattern), tf.int32)

    def so_far(values: tf.Tensor) -> tf.Tensor:
        return tf.cumsum(values) - tf.gather(
            tf.cumsum(values, exclusive=True), tf.range(tf.size(lines)) - number
        )

    earlier, forwarded, enclosed = (so_far(matches(f"{mark}.*")) for mark in "\2\3\4")
    is_quoted = (earlier > 0) | (matches(f"{_QUOTE}.*") > enclosed)
    place = tf.where(forwarded + enclosed > 0, int(Place.FORWARDED), tf.sign(so_far(matches(_RULE))))
    return tf.where(is_quoted, int(Place.QUOTED), place)
