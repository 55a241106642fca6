"""`tfdialog data show`."""

import json

from click.testing import CliRunner

from tfdialog.cli.main import cli


def show(*arguments):
    return CliRunner().invoke(cli, ["data", "show", *map(str, arguments)])


def test_results_go_to_stdout_and_notes_to_stderr(save):
    result = show(save("t.csv", "text,label\nhi \x1b[2J,greet\n,bye\n"))
    assert result.exit_code == 0
    assert "hi \ufffd[2J  [label=greet]" in result.stdout
    assert "Rows without text, skipped: 1" in result.stderr


def test_json_with_column_flags(save):
    path = save("d.csv", "Fall;Satz;Ton\n1;Hallo;nett\n1;Na;kühl\n")
    flags = ("dialog_id=Fall", "text=Satz", "attribute=Ton")
    shown = json.loads(show(path, "--json", *(f"--column={flag}" for flag in flags)).stdout)
    assert (shown["shape"], shown["splits"]["train"]["labels"]) == (
        "dialogs",
        {"ton": {"kühl": 1, "nett": 1}},
    )
    assert shown["first"][0]["turns"][0] == {"text": "Hallo", "ton": "nett"}


def test_bad_input_exits_with_2(tmp_path):
    result = show(tmp_path / "missing.csv")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "missing.csv is neither a file" in result.stderr


def test_the_kind_decides_how_plain_lines_are_read(save):
    path = save("t.txt", "Tea?\nYes.\n")
    assert "--kind chat" in show(path).stderr
    assert "1 dialog, 2 turns" in show(path, "--kind", "chat").stdout
    assert "It has no labels" in show(path, "--kind", "intent").stderr


def test_encoding_and_separator_flags(save):
    path = save("t.csv", "text~label\nCafé~a\n".encode("cp850"))
    assert "Café  [label=a]" in show(path, "--encoding", "cp850", "--separator", "~").stdout


def test_the_judges_sheets_take_those_flags_too(save):
    key = save("ab.key.json", json.dumps({"first": "a", "second": "b", "first_side": {"x": "A"}}))
    sheet = save("judge.csv", "item~relevance~diversity~Größe\nx~A~B~\n".encode("cp850"))
    flags = ["--encoding", "cp850", "--separator", "~", "--json"]
    result = json.loads(CliRunner().invoke(cli, ["compare", "tally", str(key), str(sheet), *flags]).stdout)
    assert (result["relevance"]["wins"], result["diversity"]["losses"]) == (1, 1)
