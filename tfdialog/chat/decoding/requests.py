"""A request inside the graph: its `name=value;name=value` strings, and the random numbers of its seed.

A bad row gets a message, and a row's random numbers are the same in any batch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf
from msgspec import inspect

from tfdialog.chat.attributes import AttributeSpace
from tfdialog.chat.settings import ReplySettings
from tfdialog.settings.parsing import describe_type, fields
from tfdialog.text.turns import position_in
from tfdialog.text.words import repair

Options = dict[str, tf.Tensor]
"""Each option's value for each of B requests."""

_REQUEST_BYTES = 4096
_NO_SEED = -1
_LEVELS = 2**22  # the distinct values of a uniform draw
_NUMBER = r"[-+]?(?:[0-9]{1,18}\.?[0-9]{0,20}|\.[0-9]{1,20})(?:[eE][-+]?[0-9]{1,2})?"
_SEED = inspect.IntType(ge=0, le=2**53)


def read_request(
    attributes: tf.Tensor,
    options: tf.Tensor,
    space: AttributeSpace,
    defaults: ReplySettings,
    names: Sequence[str],
) -> tuple[tf.Tensor, Options, tf.Tensor]:
    """The forced values [B, K], with -1 for those left to the policy; the options; and each row's error.

    The options are those of the given `names`: settings that a request may override, or `seed`.
    """
    forced, bad_attributes = _read_attributes(attributes, space)
    given, bad_options = _read_options(options, defaults, names)
    return forced, given, tf.where(bad_attributes == "", bad_options, bad_attributes)


def row_keys(context: tf.Tensor, seed: tf.Tensor, sampled: tf.Tensor) -> tf.Tensor:
    """A string [B] that fixes all of a row's draws. A `sampled` row without a seed takes one from the clock.

    A random op will not do. With a seed, every server that loads the export would draw the same numbers.
    Without one, the whole graph fails wherever op determinism is on, as it is during training.
    """
    unseeded = sampled & (seed == _NO_SEED)
    now = tf.cond(tf.reduce_any(unseeded), tf.timestamp, lambda: tf.constant(0, tf.float64))
    fresh = tf.strings.as_string(now, precision=6) + "#" + tf.strings.as_string(tf.range(tf.size(seed)))
    salt = tf.strings.to_hash_bucket_fast(context, 2**62)
    return tf.where(unseeded, fresh, tf.strings.as_string(seed)) + "/" + tf.strings.as_string(salt)


def uniforms(keys: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """[B, count] numbers strictly between 0 and 1. Each is a hash of its row's key and its column."""
    names = keys[:, None] + ("/" + tf.strings.as_string(tf.range(count)))
    return (tf.cast(tf.strings.to_hash_bucket_fast(names, _LEVELS), tf.float32) + 0.5) / _LEVELS


class _Pairs(NamedTuple):
    """The P pairs of B strings, but for those of the form `name=`, which ask for the default."""

    row: tf.Tensor
    name: tf.Tensor
    value: tf.Tensor
    too_long: tf.Tensor
    """[B]"""

    def last(self, column: tf.Tensor, values: tf.Tensor, defaults: tf.Tensor) -> tf.Tensor:
        """[B, columns]: the last value given for each row and column, or its default. Column -1 is none."""
        rows, width = tf.size(self.too_long), defaults.shape[0]
        cell = tf.where(column < 0, -1, self.row * width + column)
        latest = tf.math.unsorted_segment_max(tf.range(1, tf.size(cell) + 1), cell, rows * width)
        latest = tf.reshape(tf.maximum(latest, 0), [rows, width])
        return tf.where(latest > 0, tf.gather(tf.pad(values, [[1, 0]]), latest), defaults)

    def errors(self, bad: tf.Tensor, messages: tf.Tensor, input_name: str) -> tf.Tensor:
        """[B]: the message of each row's first bad pair."""
        count, rows = tf.size(bad), tf.size(self.too_long)
        first = tf.math.unsorted_segment_min(tf.range(count), tf.where(bad, self.row, -1), rows)
        found = tf.gather(tf.concat([messages, [""]], 0), tf.minimum(first, count))
        return tf.where(self.too_long, f"{input_name} is over {_REQUEST_BYTES} bytes", found)


def _read_attributes(text: tf.Tensor, space: AttributeSpace) -> tuple[tf.Tensor, tf.Tensor]:
    attributes = space.values
    offered = {**attributes, **space.controls}
    pairs = _pairs(text)
    column = position_in(pairs.name, list(attributes))
    spelled = [f"{name}={value}" for name, values in offered.items() for value in values]
    positions = [attributes[name].index(value) for name, values in offered.items() for value in values]
    value = tf.gather([-1, *positions], position_in(pairs.name + "=" + pairs.value, spelled) + 1)
    hints = [f"The attributes are: {', '.join(attributes)}." if attributes else "This model has none."]
    hints += [f"The values are: {', '.join(values)}." for values in offered.values()]
    messages = tf.where(
        column < 0,
        "There is no attribute '" + pairs.name + "'. ",
        "The attribute " + pairs.name + " has no value '" + pairs.value + "'. ",
    )
    errors = pairs.errors(value < 0, messages + tf.gather(hints, column + 1), "attributes")
    return pairs.last(column, value, tf.fill([len(attributes)], -1)), errors


def _read_options(
    text: tf.Tensor, defaults: ReplySettings, names: Sequence[str]
) -> tuple[Options, tf.Tensor]:
    types = {field.key: field.type for field in fields(defaults)} | {"seed": _SEED}
    kinds = {name: types[name] for name in names}
    usual = tf.constant([getattr(defaults, name, _NO_SEED) for name in kinds], tf.float64)
    whole = [isinstance(kind, inspect.IntType) for kind in kinds.values()]
    limits = tf.constant([[kind.ge, kind.le] for kind in kinds.values()], tf.float64)  # type: ignore[attr-defined]

    pairs = _pairs(text)
    column = position_in(pairs.name, list(kinds))
    known = tf.maximum(column, 0)
    numeric = tf.strings.regex_full_match(pairs.value, _NUMBER)
    number = tf.strings.to_number(tf.where(numeric, pairs.value, "0"), tf.float64)
    low, high = tf.unstack(tf.gather(limits, known), axis=1)
    fits = (column >= 0) & numeric & (low <= number) & (number <= high)
    fits &= (number == tf.floor(number)) | ~tf.gather(whole, known)
    needs = [f"The option {name} must be {describe_type(kind)}, not '" for name, kind in kinds.items()]
    messages = tf.where(
        column < 0,
        "There is no option '" + pairs.name + f"'. The options are: {', '.join(kinds)}.",
        tf.gather(needs, known) + pairs.value + "'.",
    )
    errors = pairs.errors(~fits, messages, "options")

    columns = tf.unstack(pairs.last(tf.where(fits, column, -1), number, usual), axis=1)
    options = {
        name: tf.cast(values, tf.int64 if name == "seed" else tf.int32 if is_whole else tf.float32)
        for name, values, is_whole in zip(kinds, columns, whole, strict=True)
    }
    if "min_length" not in options:
        return options, errors
    crossed = (errors == "") & (options["min_length"] > options["max_length"])
    return options, tf.where(crossed, "The option min_length is above max_length.", errors)


def _pairs(text: tf.Tensor) -> _Pairs:
    too_long = tf.strings.length(text) > _REQUEST_BYTES
    parts = tf.raw_ops.StringSplit(input=repair(tf.where(too_long, "", text)), delimiter=";", skip_empty=True)
    given = ~tf.strings.regex_full_match(parts.values, r"(?:[^=]*=)?\s*")
    pairs = tf.boolean_mask(parts.values, given)
    name = tf.strings.strip(tf.strings.regex_replace(pairs, r"(?s)=.*", ""))
    value = tf.strings.strip(tf.strings.regex_replace(pairs, r"^[^=]*=?", "", replace_global=False))
    return _Pairs(tf.cast(tf.boolean_mask(parts.indices[:, 0], given), tf.int32), name, value, too_long)
