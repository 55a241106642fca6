"""Reads event files back, as TensorBoard does."""

import html
from typing import NamedTuple

import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata


class Events(NamedTuple):
    series: dict
    """Tag -> step -> value."""
    settings: dict

    def last(self, tag):
        return self.series[tag][max(self.series[tag])]

    def text(self, tag):
        return html.unescape(self.last(tag).decode())


def read_events(folder, pattern=""):
    """The events in a folder, or in the only one within it that matches `pattern`."""
    (folder,) = folder.glob(pattern) if pattern else [folder]
    events, series, settings = (
        EventAccumulator(str(folder), tensor_size_guidance={"scalars": 0}).Reload(),
        {},
        {},
    )
    for tag in events.Tags()["tensors"]:
        series[tag] = {each.step: tf.make_ndarray(each.tensor_proto).tolist() for each in events.Tensors(tag)}
    if series.pop(tag := metadata.SESSION_START_INFO_TAG, None):
        start = metadata.parse_session_start_info_plugin_data(events.SummaryMetadata(tag).plugin_data.content)
        settings = {name: getattr(value, value.WhichOneof("kind")) for name, value in start.hparams.items()}
    return Events(series, settings)


def side_by_side(folder, pattern=""):
    """The training and the validation events of a step."""
    (folder,) = folder.glob(pattern) if pattern else [folder]
    return read_events(folder / "train"), read_events(folder / "validation")
