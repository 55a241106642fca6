"""Reading HTML as its text, inside the graph, with a way back to the offsets of the source.

Only the names of HTML's own elements make a tag, so code such as `vector<int>` or `a < b` stays.
"""

import html.entities
from typing import NamedTuple

import tensorflow as tf

QUOTE_MARK = "\x0e"
"""This control character, which is no word, opens each line of a `blockquote`."""

_CONTAINERS = "html|body|div|p|table|ul|ol|blockquote"
_BLOCKS = f"{_CONTAINERS}|br|hr|tr|li|d[ltd]|h[1-6]|pre|center|section|article|header|footer|main|nav|address"
_BLOCKS += "|aside|caption|details|summary|figure|figcaption|form"
_INLINE = "[abisuq]|em|strong|span|font|small|big|su[bp]|code|tt|kbd|strike|del|ins|mark|abbr|cite|label|time"
_UNSEEN = "head|meta|link|base|img|picture|source|wbr|t(?:body|head|foot)|col|colgroup|input|button|map|area"
_HIDDEN = ("style", "script", "title", "xml", "svg")
_NAME = rf"{_BLOCKS}|{_INLINE}|{_UNSEEN}|t[dh]|(?:[ovwmx]|st1):\w+"  # Office writes tags such as <o:p>
_ATTRIBUTES = r"""(?:[\s/](?:=\s*"[^"<]*"|=\s*'[^'<]*'|[^<>])*)?"""
_SIGN = rf"(?is).*(?:</(?:{_NAME})>|<(?:br|html|body)\s*/?>|<(?:br|html|body|div|p|img)\s+[\w:-]+=).*"
_ENTITY = r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z][a-zA-Z0-9]{1,7});"
_MARKUP = "|".join(
    [
        *(rf"<{name}{_ATTRIBUTES}>.*?</{name}\s*>" for name in _HIDDEN),
        r"<!--.*?-->|<(?:!doctype|!\[(?:end)?if|\?xml)[^<>]*>",
        rf"</?(?:{_NAME}){_ATTRIBUTES}(?:>|$)",  # a text may have been cut inside a tag
        _ENTITY,
        r"\r?\n",
    ]
)
# What is never closed stays as it is, in one piece. Else each such start would be searched to the end.
_UNCLOSED = rf"(?:<!--|<(?:{'|'.join(_HIDDEN)}){_ATTRIBUTES}>).*"
_NAMED = [
    f"&{name};" for name in (*html.entities.name2codepoint, "apos", *(f"#{n}" for n in range(128, 160)))
]


class Plain(NamedTuple):
    """B texts without their markup. Each of their P pieces stands for a piece of the source."""

    text: tf.Tensor
    lengths: tf.Tensor
    """[P], in code points."""
    source_lengths: tf.Tensor
    """[P]"""
    row: tf.Tensor
    """[P]"""

    def source_offsets(self, row: tf.Tensor, begin: tf.Tensor, end: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Where the spans [W] of the texts `row` [W] begin and end in the source."""
        start, source_start = (
            tf.gather(tf.cumsum(tf.math.unsorted_segment_sum(n, self.row, tf.size(self.text)), 0, True), row)
            for n in (self.lengths, self.source_lengths)
        )
        ends, removed = tf.cumsum(self.lengths), self.source_lengths - self.lengths
        first, last = (tf.searchsorted(ends[None], (start + at)[None])[0] for at in (begin + 1, end))
        shift = start - source_start
        return (
            begin + shift + tf.gather(tf.cumsum(removed, exclusive=True), first),
            end + shift + tf.gather(tf.cumsum(removed), last),
        )


def is_html(text: tf.Tensor) -> tf.Tensor:
    """Whether each text [B] has a closing tag, or an opening one that is unlikely to be code."""
    return tf.strings.regex_full_match(text, _SIGN)


def read_html(text: tf.Tensor, chosen: tf.Tensor) -> Plain:
    """The `chosen` [B] texts without tags, styles and scripts, and with entities decoded. Others stay.

    A block ends a line. The source's own line breaks count only in a `pre` and outside all containers, as
    after a subject or in Markdown.
    """
    marked = tf.where(chosen, tf.strings.regex_replace(text, f"(?is){_MARKUP}|{_UNCLOSED}", "\0\\0\0"), text)
    split = tf.raw_ops.StringSplit(input=marked, delimiter="\0", skip_empty=True)
    row, place = tf.unstack(split.indices, 2, axis=1)
    distinct, which = tf.unique(split.values)

    def matches(pattern: str) -> tf.Tensor:
        found = tf.strings.regex_full_match(distinct, f"(?is){pattern}")
        return tf.gather(found, which) & tf.gather(chosen, row)

    def is_tag(names: str, slash: str = "/?") -> tf.Tensor:
        return matches(f"<{slash}(?:{names}){_ATTRIBUTES}>")

    def inside(names: str) -> tf.Tensor:
        steps = tf.cast(is_tag(names, ""), tf.int32) - tf.cast(is_tag(names, "/"), tf.int32)
        first = tf.range(tf.size(row, tf.int64)) - place
        return tf.cumsum(steps) > tf.gather(tf.cumsum(steps, exclusive=True), first)

    is_entity, is_newline = matches(_ENTITY), matches(r"\r?\n")
    entities, entity = tf.unique(tf.where(is_entity, split.values, ""))
    pieces = tf.where(matches(_MARKUP), tf.gather(_decoded(entities), entity), split.values)
    pieces = tf.where(is_newline | is_tag("t[dh]|img"), " ", pieces)
    ends_line = is_tag(_BLOCKS) | (is_newline & (inside("pre") | ~inside(_CONTAINERS)))
    pieces = tf.where(ends_line, tf.where(inside("blockquote"), f"\n{QUOTE_MARK}", "\n"), pieces)
    plain = tf.ensure_shape(tf.strings.unsorted_segment_join(pieces, row, tf.size(text)), [None])
    lengths, source_lengths = (tf.strings.length(each, unit="UTF8_CHAR") for each in (pieces, split.values))
    return Plain(plain, lengths, source_lengths, row)


def _decoded(entities: tf.Tensor) -> tf.Tensor:
    """The character of each entity [E]. A name that is not known stays as it is."""
    is_number = tf.strings.regex_full_match(entities, "&#.*")
    digits = tf.strings.regex_replace(tf.strings.lower(entities), "&#(.*);", r"0\1")
    code = tf.cast(tf.strings.to_number(tf.where(is_number, digits, "0")), tf.int32)
    octets = tf.maximum(code, ord(" "))[:, None] // [2**24, 2**16, 2**8, 1] % 256
    wide = tf.strings.reduce_join(tf.gather([bytes([n]) for n in range(256)], octets), 1)
    others = tf.where(is_number, tf.strings.unicode_transcode(wide, "UTF-32-BE", "UTF-8"), entities)
    named = tf.reduce_max(tf.where(tf.equal(entities[:, None], _NAMED), tf.range(len(_NAMED)) + 1, 0), 1)
    return tf.where(named > 0, tf.gather(["", *map(html.unescape, _NAMED)], named), others)
