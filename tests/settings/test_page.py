import tomllib

import pytest
import tomli_w

from docs.write_settings import PAGE, page
from tfdialog.kinds import KINDS, part_of
from tfdialog.settings.parsing import as_table, fields, resolve, restore


def test_the_manuals_page_is_current():
    assert PAGE.read_text("utf-8") == page(), "Run: python docs/write_settings.py"


@pytest.mark.parametrize("kind", KINDS)
def test_every_setting_is_described_and_every_preset_survives_a_runs_recipe(kind):
    defaults = part_of(kind, "settings")()
    assert [field.key for field in fields(defaults) if not field.description] == []
    for settings in (defaults, *(resolve(defaults, {"preset": name}) for name in defaults.presets)):
        assert restore(defaults, tomllib.loads(tomli_w.dumps(as_table(settings)))) == settings
