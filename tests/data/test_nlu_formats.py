"""The training data of bot frameworks and labelling tools, on small samples written here."""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.rows import read_rows
from tfdialog.errors import InputError

ROWS = [("Open on Sunday?", "hours"), ("Are you shut", "hours"), ("My money, please", "refund")]
BY_INTENT = {"hours": ["Open on Sunday?", "Are you shut"], "refund": ["My money, please"]}


def chunks(text):
    return [{"text": text[:4]}, {"text": text[4:], "alias": "thing"}]


def task(text, *annotations):
    results = [[{"from_name": "topic", "value": {"choices": list(names)}}] for names in annotations]
    return {"id": 1, "data": {"review": text}, "annotations": [{"result": result} for result in results]}


RASA_YAML = """nlu:
- intent: hours
  examples: |
    # weekends
    - Open on [Sunday](day)?
    - Are you shut
- intent: refund
  examples: |
    - My money, please
"""
RASA_MARKDOWN = """<!-- ## intent:old
- gone -->
## intent:hours
- Open on [Sunday](day:sun)?
* Are you shut <!-- rare -->

## synonym:sun
- Sunday
## intent:refund
+ My money, please
"""
FILES = {
    "intents.json": {"intents": [{"tag": tag, "patterns": texts} for tag, texts in BY_INTENT.items()]},
    "list.json": [{"tag": tag, "patterns": texts} for tag, texts in BY_INTENT.items()],
    "watson.json": {
        "name": "Shop",
        "intents": [
            {"intent": tag, "examples": [{"text": t} for t in texts]} for tag, texts in BY_INTENT.items()
        ],
    },
    "utterances.json": [{"intent": tag, "utterances": texts} for tag, texts in BY_INTENT.items()],
    "described.json": {"lang": "en", "sentences": [{"text": text, "intent": tag} for text, tag in ROWS]},
    "rasa.json": {
        "rasa_nlu_data": {"common_examples": [{"text": text, "intent": tag} for text, tag in ROWS]}
    },
    "snips.json": {
        "entities": {},
        "intents": {
            tag: {"utterances": [{"data": chunks(t)} for t in texts]} for tag, texts in BY_INTENT.items()
        },
        "language": "en",
    },
    "benchmark.json": {tag: [{"data": chunks(t)} for t in texts] for tag, texts in BY_INTENT.items()},
    "studio.json": [task(text, [tag], ["other"], [tag]) for text, tag in ROWS],
    "lists.json": [{"text": text, "labels": [tag]} for text, tag in ROWS],
    "nlu.yml": RASA_YAML,
    "joined.yml": RASA_YAML.replace("- intent: refund", "---\nnlu:\n- intent: refund"),
    "nlu.md": RASA_MARKDOWN,
    "app.lu": "> shop\n# hours\n- Open on {@day={@name=Sunday}}?\n- Open on {day}\n- Are you shut\n\n"
    "@ list day =\n  - sun:\n## refund\n- My money, please\n# ? Why\n- How come\n",
    "fasttext.tsv": "".join(f"__label__{tag}\t{text}\n" for text, tag in ROWS),
    "fasttext.csv": "".join(f'__label__{tag},"{text}"\n' for text, tag in ROWS),
}
FOLDERS = {
    "a file for each label": {f"{tag}.txt": "\n".join(texts) for tag, texts in BY_INTENT.items()},
    "a table for each label": {f"{tag}.csv": "\n".join(["text", *texts]) for tag, texts in BY_INTENT.items()},
    "rasa project": {
        "data/nlu/test_drive.yml": RASA_YAML,
        "data/stories.yml": "stories: []",
        "actions/buttons.csv": "intent,button\nhours,Hours\n",
        "results/errors.json": '[{"text": "wrong", "intent": "hours"}]',
        "requirements.txt": "rasa\n",
    },
    "old rasa project": {
        "data/nlu.md": RASA_MARKDOWN,
        "data/stories.md": "## a\n* hours\n",
        "domain.yml": "a: b",
    },
    "dialogflow es": {
        "agent.json": {"language": "en"},
        "intents/a_test.json": {"name": "hours"},
        "intents/a_test_usersays_en.json": [{"data": chunks(text)} for text in BY_INTENT["hours"]],
        "intents/none.json": {"name": "none", "fallbackIntent": True},
        "intents/none_usersays_en.json": [{"data": chunks("nonsense")}],
        "intents/refund_usersays_en.json": [{"data": chunks(text)} for text in BY_INTENT["refund"]],
    },
    "dialogflow cx": {
        f"intents/{tag}/trainingPhrases/en.json": {"trainingPhrases": [{"parts": chunks(t)} for t in texts]}
        for tag, texts in BY_INTENT.items()
    },
    "single dialogflow intents": {
        f"{tag}.json": {"name": tag, "userSays": [{"data": chunks(t)} for t in texts]}
        for tag, texts in BY_INTENT.items()
    },
}


def written(content, end="\n"):
    return (content if isinstance(content, str) else json.dumps(content, indent=1)).replace("\n", end)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", FILES)
def test_each_file_gives_its_labelled_texts(save, texts_of, name, end):
    assert texts_of(save(name, written(FILES[name], end))) == ROWS


@pytest.mark.parametrize("name", FOLDERS)
def test_each_folder_gives_its_labelled_texts(save, tmp_path, texts_of, name):
    for path, content in FOLDERS[name].items():
        save(path, written(content))
    assert texts_of(tmp_path) == ROWS
    assert list(open_corpus(tmp_path).splits) == ["train"]


def test_a_rasa_projects_tests_are_its_test_part(save, tmp_path, texts_of):
    for path in ("data/nlu.yml", "tests/cases.yml", "domain.yml"):
        save(path, RASA_YAML)
    assert texts_of(tmp_path) == texts_of(tmp_path, "test") == ROWS


@pytest.mark.parametrize(("label", "split"), [("test_drive", "train"), ("hours", "test")])
def test_a_split_in_a_longer_name_counts_unless_the_file_has_classes_of_its_own(
    save, tmp_path, texts_of, label, split
):
    save("shop.yml", RASA_YAML)
    save("book_test_drive.csv", f"text,label\nCan I try it,{label}\n")
    assert texts_of(tmp_path, split)[-1] == ("Can I try it", label)


@pytest.mark.parametrize(
    "names", [("part1.txt", "part2.txt"), ("train.txt", "test.txt"), ("a/x.txt", "b/y.txt")]
)
def test_names_of_pieces_are_no_labels(save, tmp_path, texts_of, names):
    for name in names:
        save(name, "hello\n")
    with pytest.raises(InputError, match="It has no labels"):
        texts_of(tmp_path)


def test_a_folder_of_texts_to_answer_gains_no_column(save, tmp_path):
    for path, content in FOLDERS["a file for each label"].items():
        save(path, content)
    assert read_rows(tmp_path).columns == ["text"]


def test_patterns_and_responses_train_a_chat_model(save, turns_of):
    intent = {"tag": "greet", "patterns": ["Hi", "Hey", "Yo"], "responses": ["Hello", "Welcome"]}
    path = save("intents.json", json.dumps({"intents": [intent]}))
    assert turns_of(path) == [["Hi", "Hello"], ["Hey", "Welcome"], ["Yo", "Hello"]]


def test_a_label_that_a_tab_ends_keeps_its_spaces(save, texts_of):
    assert texts_of(save("a.tsv", "__label__shop hours\twhen\n")) == [("when", "shop hours")]


def test_annotators_who_disagree_or_skip_give_no_label(save, texts_of):
    skipped = task("c", ["x"])
    skipped["annotations"][0]["was_cancelled"] = True
    path = save("a.json", json.dumps([task("a", ["x"]), task("b", ["x"], ["y"]), skipped]))
    assert texts_of(path) == [("a", "x"), ("b", None), ("c", None)]
    assert "evenly divided" in open_corpus(path).notes[1]


def test_parquet_with_class_names_and_lists_of_turns(tmp_path, texts_of, turns_of):
    features = {"info": {"features": {"label": {"names": ["hours", "refund"]}, "text": {}}}}
    table = pa.table({"text": ["a", "b", "c", None], "label": [1, 0, -1, 0]})
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(features)}), tmp_path / "a.parquet"
    )
    assert texts_of(tmp_path / "a.parquet") == [("a", "refund"), ("b", "hours"), ("c", None)]
    pq.write_table(pa.table({"messages": [[{"role": "user", "content": "Hi"}]]}), tmp_path / "b.parquet")
    assert turns_of(tmp_path / "b.parquet") == [["Hi"]]


def write_parquet(path, columns, features=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns).replace_schema_metadata(metadata), path)
    return path


CLASSES = {"names": ["inform", "question"], "_type": "ClassLabel"}


@pytest.mark.parametrize("feature", [[CLASSES], {"feature": CLASSES, "_type": "Sequence"}])
def test_parquet_lists_of_classes_keep_their_names(tmp_path, texts_of, turns_of, feature):
    path = write_parquet(tmp_path / "a.parquet", {"text": ["a"], "labels": [[1]]}, {"labels": feature})
    assert texts_of(path) == [("a", "question")]
    path = write_parquet(path, {"dialog": [["Tea?", "Yes."]], "acts": [[1, 0]]}, {"acts": feature})
    assert turns_of(path, "labels") == [[{"act": "question"}, {"act": "inform"}]]
    assert texts_of(path) == [("Tea?", "question"), ("Yes.", "inform")]


def test_parquet_turns_as_an_object_of_lists(tmp_path, turns_of):
    features = {"turns": {"feature": {"act": CLASSES, "text": {}}, "_type": "Sequence"}}
    path = write_parquet(tmp_path / "a.parquet", {"turns": [{"text": ["a", "b"], "act": [1, 0]}]}, features)
    assert turns_of(path, "labels") == [[{"act": "question"}, {"act": "inform"}]]


def test_parquet_nanoseconds_need_no_pandas(tmp_path):
    stamps = pa.array([1_700_000_009_000_000_001, 1_700_000_000_000_000_001], pa.timestamp("ns"))
    nested = pa.ListArray.from_arrays([0, 1, 2], pa.StructArray.from_arrays([stamps], ["at"]))
    columns = {"dialog_id": [1, 1], "text": ["b", "a"], "created": stamps, "edits": nested}
    program = (
        "import sys\n"
        "class Absent:\n"
        "    def find_spec(self, name, *_):\n"
        "        if name == 'pandas': raise ModuleNotFoundError(name)\n"
        "sys.meta_path.insert(0, Absent())\n"
        "from tfdialog.data.corpus import open_corpus\n"
        "print(*(turn.text for turn in open_corpus(sys.argv[1]).splits['train'][0].turns))"
    )
    path = write_parquet(tmp_path / "a.parquet", columns)
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True) == "a b\n"


def test_the_folders_of_a_partition_are_columns(tmp_path, texts_of):
    for folder in ("split=train/label=test", "split=train/label=a%2Fb", "split=test/label=x"):
        write_parquet(tmp_path / folder / "part-0.parquet", {"text": ["hi"]})
    assert texts_of(tmp_path) == [("hi", "a/b"), ("hi", "test")]
    assert texts_of(tmp_path, "test") == [("hi", "x")]


def test_nested_choices_are_paths(save, texts_of):
    tasks = [task("a", [["Card", "Lost"]]), task("b", [["Card"], ["Card", "Late"]]), task("c", [["Hours"]])]
    assert texts_of(save("a.json", written(tasks))) == [
        ("a", "Card/Lost"),
        ("b", "Card/Late"),
        ("c", "Hours"),
    ]


def test_a_wit_app_with_intents_is_read(save, tmp_path, texts_of):
    save("app.json", '{"name": "shop", "lang": "en"}')
    save("intents/hours.json", '{"name": "hours"}')
    items = [{"text": "a", "entities": [], "traits": []}, {"text": "b", "traits": [], "intent": "hours"}]
    save("utterances/utterances-1.json", written({"utterances": items}))
    assert texts_of(tmp_path) == [("a", None), ("b", "hours")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"text":"a","cats":{"name":1.0,"y":0.0}}\n{"text":"b","cats":{"name":false,"y":true}}'),
        ("a.json", '[["a", {"cats": {"name": 1, "y": 0}}], ["b", {"cats": {"name": 0.1, "y": 0.9}}]]'),
        ("a.csv", "id,text,name,y,z\n0,a,1,0,0\n1,b,0,1,0\n"),
        ("a.csv", "text,label_name,label_y\na,True,False\nb,False,True\n"),
        ("a.csv", "text;name;y\na;1;\nb;;1\n"),
    ],
)
def test_a_score_for_each_class_gives_the_label(save, texts_of, name, content):
    assert texts_of(path := save(name, content)) == [("a", "name"), ("b", "y")]
    assert [row.label for row in read_rows(path)] == ["name", "y"]


def test_columns_of_classes_may_be_sorted_but_flags_are_no_classes(save, texts_of):
    assert texts_of(save("a.csv", "text,x,y\n" + "a,1,0\n" * 150 + "b,0,1\n"))[-2:] == [
        ("a", "x"),
        ("b", "y"),
    ]
    rows = "a,1,0\nb,0,1\n" * 10 + "c,#N/A,0\n"
    assert [label for _, label in texts_of(save("a.csv", f"text,x,y\n{rows}"))] == ["x", "y"] * 10 + [None]
    for rows in ("a,1,0\nb,1,0\n", "a,1,1,Al,web\nb,0,1,Bo,web\nc,1,0,Al,mail\nd,0,0,Bo,web\n"):
        with pytest.raises(InputError, match="no label column"):
            texts_of(save("a.csv", f"text,open,spam{',owner,channel' * ('Al' in rows)}\n{rows}"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.json",
            {"lang": "en", "things": {"a": {}}},
            "the keys 'lang', 'things'.*Convert it to a list of rows",
        ),
        ("a.json", [{"box": {"text": "a"}}], "no text column among 'box'. They hold lists.*dotted path"),
        ("a.json", [{"text": "a", "labels": [0, 1, 1]}], "item 1: .* marks labels without naming them"),
        ("a.json", [task("a")], "Only Choices and Taxonomy"),
        ("a.json", {"intents": [{"patterns": ["a"]}]}, "intent 1: it needs a name"),
        (
            "a.json",
            {"rasa_nlu_data": {"common_examples": [{}]}},
            r"not in the form of Rasa.*common_examples\[0\]",
        ),
        ("a.yml", "type: intent\n---\ntype: entity\n", "has the keys 'type'.*Convert it"),
        ("a.parquet", "text,label\n", "cannot be read as Parquet"),
        ("messages.html", "<html>", "Export it again as JSON"),
        ("a.json", [{"text": "a", "label": {"code": "x"}}], "has no name.*dotted path"),
        ("a.json", {"data": [{"text": "a"}, {"text": "b", "entities": [{"entity": "intent"}]}]}, "Wit.ai"),
        ("a.json", {"utterances": [{"text": "a", "entities": [], "traits": []}]}, "Wit.ai"),
        ("a.txt", "-DOCSTART- -X- -X- O\n\nTea NN B-NP B-FOOD\nis VBZ B-VP O\n", "a CoNLL file"),
        ("a.tsv", "play\tO\njazz\tB-genre\n\nstop\tO\n", "a CoNLL file"),
        ("a.conllu", "# text = Hi\n1\tHi\thi\tINTJ\tUH\t_\t0\troot\t_\t_\n", "a CoNLL file"),
        ("a.txt", "hello\tgreet\n", "--no-header --column text=NUMBER"),
    ],
)
def test_a_refusal_says_what_was_found_and_what_to_do(save, texts_of, name, content, message):
    with pytest.raises(InputError, match=message):
        texts_of(save(name, written(content)))
