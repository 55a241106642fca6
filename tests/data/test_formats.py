"""The formats of published corpora and other tools, on small samples written here."""

import json

import pytest

from tfdialog.data.corpus import open_corpus
from tfdialog.data.formats.corpora import act_of
from tfdialog.errors import InputError


def test_dailydialog_keeps_a_dialog_whose_labels_do_not_fit(save, tmp_path, turns_of):
    save("dialogues_train.txt", "Tea ? __eou__ Yes ! __eou__\nA __eou__ B __eou__\n")
    save("dialogues_act_train.txt", "2 1 \n1 \n")
    save("dialogues_emotion_train.txt", "0 4 \n0 1 \n")
    assert turns_of(tmp_path, "labels") == [
        [{"act": "question", "emotion": "neutral"}, {"act": "inform", "emotion": "happiness"}],
        [{"emotion": "neutral"}, {"emotion": "anger"}],
    ]
    assert "dialogues_act_train.txt, line 2" in open_corpus(tmp_path).notes[0]


def test_switchboard_joins_continuations_and_drops_markup(save, tmp_path, turns_of):
    rows = [
        'sd^e,A,"{D Well, } [ we, + we ] planted --"',
        "b,B,#Uh-huh.# /",
        '+,A,"-- (( beans )) <laughter> <<faint>>. / *[[a remark]]"',
        "x,B,<Cough>.",
    ]
    save("sw_1_22.utt.csv", "conversation_no,act_tag,caller,text\n" + "".join(f"22,{row}\n" for row in rows))
    save("sw_2_33.utt.csv", "conversation_no,act_tag,caller,text\n33,ft,A,Thanks. /\n")
    save("test_split.txt", "33\n")
    assert turns_of(tmp_path) == [["Well, we, we planted beans.", "Uh-huh.", "<Cough>."]]
    assert [labels["act"] for labels in turns_of(tmp_path, "labels")[0]] == [
        "statement",
        "backchannel",
        "non_verbal",
    ]
    assert turns_of(tmp_path, split="test") == [["Thanks."]]


def test_switchboard_tags_cluster():
    tags = ["qy^d", "qr", "nn^e", "sd(^q)^t", "^q^r", "ba,fe", "aa*", "o@"]
    assert list(map(act_of, tags)) == [
        *("declarative_question", "yes_no_question", "negative_answer", "statement"),
        *("quotation", "appreciation", "agree", "other_function"),
    ]


def test_frames_takes_the_first_act(save, turns_of):
    turns = [
        {
            "text": "t",
            "author": "user",
            "labels": {"active_frame": 1, "acts": [{"name": name} for name in acts]},
        }
        for acts in (["greeting", "inform"], [])
    ]
    path = save("f.json", json.dumps([{"wizard_id": "w", "id": "1", "turns": turns}]))
    assert turns_of(path, "labels") == [[{"act": "greeting"}, {}]]


def test_chitchat_joins_runs_and_averages_ratings(save):
    runs = [[{"text": "hi", "sender": "x"}, {"text": "you", "sender": "x"}], [{"text": "yo", "sender": "y"}]]
    path = save("c.json", json.dumps({"id": {"messages": runs, "ratings": {"witty": "1", "upbeat": 4}}}))
    turns = open_corpus(path).splits["train"][0].turns
    assert [(t.speaker, t.text, t.labels["rating"]) for t in turns] == [
        ("A", "hi you", "2.50"),
        ("B", "yo", "2.50"),
    ]


def utterances(parents, key="reply-to"):
    return "\n".join(
        json.dumps(
            {
                "id": name,
                key: parent,
                "text": name,
                "speaker": "s",
                "meta": {"majority_type": "answer", "ups": 3},
            }
        )
        for name, parent in parents.items()
    )


@pytest.mark.parametrize("key", ["reply-to", "reply_to"])
def test_convokit_trees_become_paths(save, tmp_path, turns_of, key):
    save("utterances.jsonl", utterances({"c": "b", "a": None, "b": "a", "d": "a", "orphan": "gone"}, key))
    save("speakers.json", '{"s": {}}')
    assert turns_of(tmp_path) == [["a", "b", "c"], ["a", "d"], ["orphan"]]
    assert turns_of(tmp_path, "labels")[2] == [{"act": "answer"}]
    assert turns_of(tmp_path, "labels", column=("attribute=ups",))[2] == [{"ups": "3"}]


def test_opus_subtitles_break_at_a_silence(save, turns_of):
    xml = """<document>
      <s id="1"><time id="T1S" value="00:00:01,000"/><w>-</w><w>Tea</w><w>?</w></s>
      <s id="2">Milk &amp; sugar.<time id="T1E" value="00:00:59,500"/></s>
      <s id="3"><time id="T2S" value="00:01:01,000"/>Here.<time id="T2E" value="00:01:02,000"/></s>
      <s id="4"><time id="T3S" value="00:01:30,000"/>Later.</s><meta>1999</meta></document>"""
    assert turns_of(save("film.xml", xml)) == [["Tea ?", "Milk & sugar.", "Here."], ["Later."]]


def test_plain_lines_as_dialogs(save, turns_of):
    assert turns_of(save("a.txt", "a\r\nb\r\n\r\n\r\nc\r\n")) == [["a", "b"], ["c"]]
    assert turns_of(save("b.txt", "a __eou__ b __eou__ \n\nc __eou__\n")) == [["a", "b"], ["c"]]
    assert list(map(len, turns_of(save("c.txt", "line\r\n" * 45)))) == [20, 20, 5]


def test_labelled_lines(save, texts_of):
    assert texts_of(save("a.train", "__label__a one\n\ntwo __label__b\nthree\n")) == [
        ("one", "a"),
        ("two", "b"),
        ("three", None),
    ]
    trec = save("b.txt", "LOC:city Where is it ?\n")
    assert texts_of(trec) == [("Where is it ?", "LOC")]
    assert texts_of(trec, column=("label=fine",)) == [("Where is it ?", "LOC:city")]
    trees = save("c.txt", "(1 (2 -LRB-) (0 (0 bad) (2 1\\/2)))\n(2 (2 a) (2 b))\n(3 (2 a) (4 joy))\n")
    assert texts_of(trees) == [("( bad 1/2", "negative"), ("a b", "neutral"), ("a joy", "positive")]


def test_texts_and_labels_in_separate_files(save, tmp_path, texts_of):
    save("train_text.txt", "one\u2028line\ntwo\n")
    save("mapping.txt", "0\tanger\n1\tjoy")
    save("train_labels.txt", "1\n0\n\n")
    assert texts_of(tmp_path) == [("one line", "joy"), ("two", "anger")]
    save("train_labels.txt", "1\n")
    with pytest.raises(InputError, match=r"train_labels.txt ends at line 1, but .*train_text.txt goes on"):
        texts_of(tmp_path)


RASA = """version: "3.1"
nlu:
- intent: yes
  examples: |
    - fly to [Oslo](city) from [Rome]{"entity": "city", "role": "start"}
    - 007
- synonym: x
  examples: |
    - y
- intent: faq/name
  examples:
  - text: |
      who [are] you
    metadata: {mood: calm}
"""


def test_rasa(save, tmp_path, texts_of):
    save("nlu.yml", RASA)
    save("stories.yml", "stories: []")
    assert texts_of(tmp_path) == [
        ("fly to Oslo from Rome", "yes"),
        ("007", "yes"),
        ("who [are] you", "faq/name"),
    ]
    assert len(open_corpus(tmp_path).notes) == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "(1 (2 a) (2 b))\n(1 (2 a)\n", "line 2: expected a sentiment tree"),
        ("a.txt", "LOC:city Where\nwhat\n", "line 2: expected `COARSE:fine"),
        ("a.yml", RASA.replace("- 007", "007"), "line 6: an example begins with"),
        ("a.yml", "nlu: [", "not valid YAML"),
        ("a.xml", "<a><s>x</a>", "cannot be read as XML"),
        ("a.xml", "<a/>", "only OPUS subtitles"),
        ("utterances.jsonl", utterances({"a": "b", "b": "a", "c": "a"}), "runs in a circle"),
    ],
)
def test_faults_are_named(save, name, content, message):
    with pytest.raises(InputError, match=message):
        _ = open_corpus(save(name, content)).splits
