from tfdialog.cli.printing import print_table
from tfdialog.reports.page import Table


def test_a_narrow_terminal_folds_no_figure(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "40")
    figures = [f"0.0{n}553" for n in range(9)]
    print_table(Table(["step", *(f"test.distinct_{n}" for n in range(9))], [["tuned", *figures]]))
    assert set(figures) <= set(capsys.readouterr().out.split())
