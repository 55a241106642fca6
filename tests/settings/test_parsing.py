import tomllib
from typing import Annotated, ClassVar

import msgspec
import pytest
import tomli_w

from tfdialog.chat.settings import ChatDataSettings
from tfdialog.errors import InputError
from tfdialog.settings.base import FitSettings, Section, Settings
from tfdialog.settings.parsing import as_table, assignments, resolve, restore


class Rl(Section, frozen=True):
    rewards: dict[str, float] = msgspec.field(default_factory=lambda: {"ease": 1.0})
    floor: Annotated[float | None, msgspec.Meta(description="A floor.")] = 0.5


class Example(Settings, frozen=True):
    presets: ClassVar = {"paper": {"fit.batch_size": 128, "fit.epochs": 50}}
    data: ChatDataSettings = ChatDataSettings()
    fit: FitSettings = FitSettings(epochs=7)
    rl: Rl = Rl()


def typed(*pairs):
    return resolve(Example(), assignments(pairs))


def test_one_change_keeps_the_kinds_other_defaults():
    assert typed("fit.batch_size = 4").fit == FitSettings(epochs=7, batch_size=4)


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        ("data.attributes=act, emotion", ("act", "emotion")),
        ("data.attributes=[act,emotion]", ("act", "emotion")),
        ('data.attributes=["a,b"]', ("a,b",)),
        ("data.attributes=none", ()),
        ("data.attributes=", ()),
        ("data.attributes=all", "all"),
        ("data.reply_as=007", "007"),
        ("data.merge_speakers=True", True),
        ("fit.learning_rate=1e-4", 1e-4),
        ("fit.max_steps=10_000", 10000),
        ("rl.floor=none", None),
        ("rl.rewards={rare=2}", {"rare": 2.0}),
    ],
)
def test_text_is_read_as_the_settings_own_type(pair, expected):
    section, name = pair.partition("=")[0].split(".")
    assert getattr(getattr(typed(pair), section), name) == expected


def test_an_entry_joins_a_table_even_with_dots_in_its_name():
    assert typed("rl.rewards.my.module:reward=2").rl.rewards == {"ease": 1.0, "my.module:reward": 2.0}


def test_a_preset_yields_to_other_choices_in_any_order():
    fit = typed("fit.epochs=2", "preset=paper").fit
    assert (fit.epochs, fit.batch_size) == (2, 128)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("epochs=3", "Did you mean fit.epochs"),
        ("fit.epocs=3", "Did you mean fit.epochs"),
        ("fit.zzzzzzzzzzz=3", "The settings are: fit.epochs, fit.batch_size"),
        ("fit.epochs=many", "fit.epochs must be a whole number ≥ 1, not 'many'"),
        ("fit.epochs=0", "fit.epochs must be a whole number ≥ 1, not '0'"),
        ("fit.epochs=2.5", "whole number"),
        ("fit.learning_rate=inf", "fit.learning_rate must be a number > 0"),
        ("data.computed=mood", "each cluster or length or meaning or question or specificity"),
        ("data.merge_speakers=maybe", "true or false"),
        ("data.test_fraction=0.95", "nothing to train on"),
        ("bless.at_least.accuracy=high", "bless.at_least.accuracy must be a number"),
        ("preset=huge", "Presets: paper"),
        ("fit.epochs", "NAME=VALUE"),
    ],
)
def test_a_bad_setting_is_named_with_its_cause(pair, message):
    with pytest.raises(InputError, match=message):
        typed(pair)


def test_settings_survive_toml():
    settings = typed("rl.floor=none", "rl.rewards={rare=2}", "data.attributes=all,none", "data.reply_as=none")
    assert restore(Example(), tomllib.loads(tomli_w.dumps(as_table(settings)))) == settings


def test_a_section_resolves_alone():
    assert resolve(Rl(), {"floor": None, "rewards": {"rare": 2}}) == Rl({"ease": 1.0, "rare": 2.0}, None)
    with pytest.raises(InputError, match="no setting 'preset'"):
        resolve(Rl(), {"preset": "paper"})
