"""The training data of bot frameworks and labelling tools, on small samples written here."""

import json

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
    assert "evenly divided" in open_corpus(path).notes[0]


def test_parquet_with_class_names_and_lists_of_turns(tmp_path, texts_of, turns_of):
    features = {"info": {"features": {"label": {"names": ["hours", "refund"]}, "text": {}}}}
    table = pa.table({"text": ["a", "b", "c", None], "label": [1, 0, -1, 0]})
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(features)}), tmp_path / "a.parquet"
    )
    assert texts_of(tmp_path / "a.parquet") == [("a", "refund"), ("b", "hours"), ("c", None)]
    pq.write_table(pa.table({"messages": [[{"role": "user", "content": "Hi"}]]}), tmp_path / "b.parquet")
    assert turns_of(tmp_path / "b.parquet") == [["Hi"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.json",
            {"lang": "en", "things": {"a": {}}},
            "the keys 'lang', 'things'.*Convert it to a list of rows",
        ),
        ("a.json", [{"data": {"text": "a"}}], "no text column among 'data'. They hold lists or objects"),
        ("a.json", [{"text": "a", "label": ["x", "y"]}], "item 1: label holds .*keep the main one"),
        ("a.json", [task("a", ["x", "y"])], "keep the main one"),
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
        ("a.txt", "hello\tgreet\n", "--no-header --column text=NUMBER"),
    ],
)
def test_a_refusal_says_what_was_found_and_what_to_do(save, texts_of, name, content, message):
    with pytest.raises(InputError, match=message):
        texts_of(save(name, written(content)))
