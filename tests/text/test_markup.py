import pytest
import tensorflow as tf

from tfdialog.text.words import split_words

READ = {
    '<div dir="ltr">Hi<br>my <b>c</b>ard</div>': "Hi my card",
    "Lost\n<HTML><head><title>x</title><style>p {a: b}</style></head><body><P>it</P></body>": "Lost it",
    "<p>a<script>if (a<b) go('</p>')</script><!-- <p>no</p> --> b<o:p>&nbsp;</o:p></p>": "a b",
    "<p>Ren&eacute;e don&#8217;t &#x1F44D; &#146; R&amp;D &zzz; &#0;</p>": "Renée don’t 👍 ’ R & D & zzz ;",
    '<a title="1 > 0" href=x>link</a><table><tr><td>é</td><td>b</td></tr></table>': "link é b",
    "<p>vector<int> and a &lt; b</p>": "vector < int > and a < b",
    '<p>cut</p><img src="data:image/png;base64,AAAA': "cut",
    "vector<int> if a < b or <b && c> d": "vector < int > if a < b or < b & & c > d",
    "Kim <a@example.org>, the <div> tag": "Kim < a@example.org > , the < div > tag",
    "<b>Bug</b>: the <script> tag": "Bug : the < script > tag",
    "<p>": "< p >",
    "<br>": "",
    "": "",
}


def written(texts, split=split_words):
    return [b" ".join(row).decode() for row in split(tf.constant(texts, tf.string), 64).written.to_list()]


def test_html_is_read_as_its_text_and_code_stays():
    assert written(list(READ)) == written(list(READ), tf.function(split_words)) == list(READ.values())
    assert [written([text])[0] for text in READ] == list(READ.values())


def test_offsets_point_into_the_source():
    texts = ["ça va", "é\n<p>&Eacute;t&eacute; <i>is</i> o<b>ve</b>r&#33;</p>", "", "<p>👍 b</p>", "x y"]
    words = split_words(tf.constant(texts), 64)
    spans = zip(texts, words.begin.to_list(), words.end.to_list(), strict=True)
    assert [[text[a:b] for a, b in zip(*ends, strict=True)] for text, *ends in spans] == [
        ["ça", "va"],
        ["é", "&Eacute;t&eacute;", "is", "o<b>ve</b>r", "&#33;"],
        [],
        ["👍", "b"],
        ["x", "y"],
    ]


@pytest.mark.parametrize(("body", "truncated"), [("a b", False), ("a b c d e", True), ("a" * 200, True)])
def test_markup_does_not_count_towards_the_limit(body, truncated):
    words = split_words(tf.constant([f"<html><style>{'p {a: b} ' * 999}</style>{body}</html>"]), 4)
    assert words.written[0, 0].numpy().startswith(b"a")
    assert words.truncated.numpy().tolist() == [truncated]
