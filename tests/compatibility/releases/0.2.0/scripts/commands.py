"""A program for 0.2.0: it runs the commands and reads what they print and write."""

import csv
import importlib.metadata
import json
import shlex
from contextlib import redirect_stdout
from pathlib import Path

# In this process, because each new one would import TensorFlow again.
main = importlib.metadata.entry_points(group="console_scripts")["tfdialog"].load()


def tfdialog(arguments, status=0):
    with Path("stdout").open("w") as out, redirect_stdout(out):
        try:
            main(shlex.split(arguments))
        except SystemExit as end:
            assert end.code == status, arguments
    return Path("stdout").read_text()


def rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


lines = [
    f"Do you like tea {n}?,question,en\nI like rice {n}.,inform,en\nNein {n},inform,de" for n in range(20)
]
Path("posts.csv").write_text("\n".join(["Body,Kind,lang", *lines]))
reading = "--column text=Body --column label=Kind --where lang=en"
assert json.loads(tfdialog(f"data show posts.csv {reading} --json"))["splits"]["train"]["dialogs"] == 40

Path("recipe.toml").write_text("""
[settings]
fit.epochs = 1
[steps.acts]
train = "tagger"
data = "posts.csv"
reading = { column = ["text=Body", "label=Kind"], where = ["lang=en"] }
settings = { model.units = 8 }
[summary]
metrics = ["test.accuracy"]
""")
assert "test.accuracy" in tfdialog("run recipe.toml --out made --only acts --set acts.seed=1")
train = (
    f"train tagger posts.csv --out made/acts {reading} --set fit.epochs=1 --set model.units=8 --set seed=1"
)
assert "version 1" in tfdialog(train)
assert {"validation", "test", "settings"} <= set(json.loads(Path("made/acts/report.json").read_text()))
tfdialog("rollback made/acts", status=2)

measured = json.loads(tfdialog(f"evaluate runs/intent posts.csv {reading} --json"))
released = """accuracy accuracy_low accuracy_high macro_f1 calibration_error examples kept_fraction coverage
accuracy_keeping_all accuracy_deleting_kept accuracy_deleting_random precision accuracy_with_abstention
majority_accuracy majority_macro_f1"""
assert set(released.split()) <= set(measured) and measured["examples"] == 40

tfdialog("predict runs/tagger posts.csv --column text=Body --out answers.csv")
assert {"Body", "Kind", "label", "confidence"} <= set(rows("answers.csv")[0])
tfdialog(f"triage runs/intent posts.csv {reading} --limit 3 --out todo.csv")
assert {"suggestion", "priority", "reason", "count", "kept_words"} <= set(rows("todo.csv")[2])
tfdialog(f"annotate posts.csv {reading} --tagger act=runs/tagger --out tagged.jsonl")
assert "act" in json.loads(Path("tagged.jsonl").read_text().splitlines()[0])["turns"][0]["model_labelled"]
tfdialog("deploy runs/intent --out deployment")
assert Path("deployment/compose.yaml").exists()
