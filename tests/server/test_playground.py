"""The playground in headless Chromium. What it shows is compared with what the client is told."""

import contextlib
import http.client
import http.server
import json
import os
import re
import shutil
import threading
from urllib.parse import urlsplit

import pytest

from tests.server.toys import AWKWARD_NAME, TAGS
from tfdialog.client import Client
from tfdialog.server import Server

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=30_000)

CHROMIUM = os.getenv("TFDIALOG_TEST_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = '👍 <img src=x onerror="alert(1)"> &amp; my card'
BALANCE = "What is my balance?"
LONG_LABELS = [
    "balance_not_updated_after_cheque_or_cash_deposit",
    "CHECK_PINCODE",
    "PRODUCT_RECOMMENDATIONS",
    "Kreditkartenabrechnung",
    "comp.sys.ibm.pc.hardware.storage.controllers",
    "BookRestaurantTableForTomorrowEveningIntent",
]
# The words in some elements that lie on more than one line.
BROKEN_WORDS = """nodes => nodes.flatMap(node => {
  const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT), range = new Range(), broken = [];
  for (let text; text = walker.nextNode(); ) {
    for (const word of text.data.matchAll(/[A-Z]?[a-z]+|[A-Z]+/g)) {
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map(box => box.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
})"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH, and no TFDIALOG_TEST_CHROMIUM")


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


class Proxy(http.server.BaseHTTPRequestHandler):
    """A reverse proxy with the playground under /bots/. While its `page` is set, that answers the API."""

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.page and "/v1/" in self.path:
            status, content_type, text = self.server.page, "text/html", b"<html><h1>Proxy</h1></html>"
        else:
            with contextlib.closing(http.client.HTTPConnection(self.server.upstream)) as connection:
                connection.request(self.command, self.path.removeprefix("/bots"), body)
                response = connection.getresponse()
                status, content_type, text = (
                    response.status,
                    response.getheader("Content-Type"),
                    response.read(),
                )
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = forward

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(models):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.upstream, server.page = urlsplit(models.url).netloc, None
        server.url = f"http://127.0.0.1:{server.server_port}/bots/"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@contextlib.contextmanager
def opened(browser, url):
    """A page of a phone's size. Checks that no script failed, no text became an element, nothing came from
    elsewhere, nothing needs a hover and nothing is off to the side."""
    errors, urls = [], []
    with browser.new_page(viewport={"width": 375, "height": 600}) as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(url)
        yield page
        assert page.locator("img, b, [title]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert not errors and all(requested.startswith(url) for requested in urls)


@pytest.fixture
def page(browser, models):
    with opened(browser, f"{models.url}/") as page:
        for name in ("chat", "intent", "tagger"):
            expect(card(page, name).get_by_role("textbox")).to_be_visible()
        yield page


@pytest.fixture
def client(models):
    with Client(models.url) as client:
        yield client


@pytest.fixture(scope="module")
def support_server(support_run):
    with Server([str(support_run)], rest_api_port=0, port=0) as server:
        yield server


@pytest.fixture
def support(browser, support_server):
    """The card of a model with approved replies."""
    with opened(browser, f"{support_server.url}/") as page:
        expect(card(page, "support").get_by_label("Your message")).to_be_visible()
        yield card(page, "support")


def card(page, name):
    return page.get_by_role("region", name=name, exact=True)


def send(card, text):
    card.locator(".entry").get_by_role("textbox").fill(text)
    card.locator("button.primary").click()


def press(card, name):
    card.get_by_role("button", name=name, exact=True).click()


def rows_sent(page):
    """A list that gains the row of each later request, with its `signature`."""
    rows = []

    def add(request):
        if (body := request.post_data_json) and body["signature_name"] != "describe":
            rows.append(body["instances"][0] | {"signature": body["signature_name"]})

    page.on("request", add)
    return rows


def places(card):
    """Where on the page the controls stand."""
    controls = card.locator(".entry > *, .actions > *, .controls label")
    return controls.evaluate_all("nodes => nodes.map(node => [node.offsetLeft, node.offsetTop])")


def change_answers(page, model, signature, change):
    """Edits the real server's rows, for answers that the tiny models never give."""

    def handle(route):
        answer = route.fetch().json()
        if route.request.post_data_json["signature_name"] == signature:
            answer["predictions"][0].update(change(answer["predictions"][0]))
        route.fulfill(json=answer)

    page.route(f"**/{model}:predict", handle)


def test_chat(page, client):
    chat, conversation = card(page, "chat"), client.conversation("chat")
    description = client.describe("chat")
    for name, values in description["attributes"].items():
        expect(chat.locator(f'select[name="{name}"] option')).to_have_text(["let it choose", *values])

    send(chat, MARKUP)
    reply = conversation.say(MARKUP)
    expect(chat.locator(".turn > p")).to_have_text([MARKUP, reply.reply])
    expect(chat.locator(".chip")).to_have_text([f"{k}: {v} predicted" for k, v in reply.attributes.items()])

    value = next(value for value in values if value != reply.attributes[name])
    chat.locator(f'select[name="{name}"]').select_option(value)
    with page.expect_request("**/chat:predict") as sent:
        send(chat, "and you ?")
    turns = [MARKUP, reply.reply, "and you ?"][-description["limits"]["context_turns"] :]
    assert sent.value.post_data_json["instances"][0]["context"] == "\n".join(turns)
    conversation.say("and you ?", {name: value})
    expect(chat.locator(".turn > p")).to_have_text(conversation.history)
    expect(chat.locator(".chip.set")).to_have_text(f"{name}: {value} set")

    press(chat, "Start over")
    press(chat, "Let it speak")
    expect(chat.locator(".turn > p")).to_have_text([client.reply("chat", []).reply])
    expect(chat.locator(".chip.set")).to_have_count(0)


def test_a_suggestion_shows_its_attributes_and_is_sent_with_its_blanks_filled(support, support_server):
    with Client(support_server.url) as client:
        answer = client.suggest("support", [BALANCE])
    rows, sent = support.locator(".suggestion"), rows_sent(support.page)
    send(support, BALANCE)
    expect(rows.locator("p")).to_have_text([re.sub(r"\{\w+\}", "", text) for text in answer.suggestions])
    for row, attributes in zip(rows.all(), answer.attributes, strict=True):
        expect(row.locator(".chip")).to_have_text([f"{name}: {value}" for name, value in attributes.items()])
    expect(rows.first).to_be_in_viewport(ratio=0.99)
    chips = rows.first.locator(".chip").all_text_contents()
    assert "act: inform" in chips

    rows.first.get_by_label("amount").fill("<b>$&5</b>")
    support.page.keyboard.press("Enter")
    expect(support.locator(".turn > p")).to_have_text([BALANCE, "Your balance is <b>$&5</b>."])
    expect(support.locator(".chip")).to_have_text(chips)
    send(support, BALANCE)
    expect(support.locator(".own")).to_be_visible()
    assert sent[-1]["context"] == f"{BALANCE}\nYour balance is <b>$&5</b>.\n{BALANCE}"


def test_a_silence_gives_its_reason_outlasts_a_reload_and_takes_a_typed_reply(support):
    send(support, "Penguins waddle across frozen lakes")
    for _ in range(2):
        reason = "It stays silent. This conversation is unlike those that it learned from."
        expect(support.locator(".silence")).to_have_text(reason)
        expect(support.locator(".suggestion")).to_have_count(0)
        support.page.reload()
    press(support, "Use")  # A blank reply is no reply.
    support.get_by_label("Type the reply yourself").fill("Do they?")
    press(support, "Use")
    expect(support.locator(".turn.model")).to_have_text(["Do they?"])


@pytest.mark.parametrize(("name", "signature"), [("Suggest", "suggest"), ("Write freely", "generate")])
def test_every_button_that_asks_answers_the_typed_text(support, name, signature):
    sent = rows_sent(support.page)
    support.get_by_label("Your message").fill(BALANCE)
    press(support, name)
    expect(support.locator(".suggestion, .turn.model").first).to_contain_text("balance")
    expect(support.get_by_label("Your message")).to_have_value("")
    assert [(row["signature"], row["context"]) for row in sent] == [(signature, BALANCE)]


def test_a_double_click_uses_one_suggestion_no_control_moves_and_each_step_can_be_undone(support):
    turns, before = support.locator(".turn > p"), places(support)
    send(support, BALANCE)
    expect(support.locator(".suggestion")).to_have_count(3)
    assert places(support) == before
    support.get_by_role("button", name="Use").first.dblclick()
    expect(turns).to_have_text([BALANCE, "Your balance is {amount}."])
    assert places(support) == before

    support.get_by_role("button", name="Start over").dblclick()
    expect(turns).to_have_count(0)
    support.page.reload()
    press(support, "Undo")
    expect(turns).to_have_count(2)
    press(support, "Undo")
    expect(support.locator(".suggestion")).to_have_count(3)
    press(support, "Undo")
    expect(support.locator(".turn, .suggestion")).to_have_count(0)
    expect(support.get_by_label("Your message")).to_have_value(BALANCE)
    expect(support.get_by_role("button", name="Undo")).to_be_disabled()


def test_a_forced_attribute_renews_the_suggestions_and_start_over_frees_it(support):
    act, chips = support.locator('select[name="act"]'), support.locator(".suggestion .chip", has_text="act")
    expect(support.locator('select[name="intent"] option').first).to_have_text("from the context")
    send(support, "I need help.")
    expect(chips).to_have_count(3)
    act.select_option("request")
    expect(chips).to_have_text(["act: request set"] * 2)
    expect(chips.first).to_be_in_viewport(ratio=0.99)
    press(support, "Start over")
    expect(act).to_have_value("")
    press(support, "Undo")
    expect(act).to_have_value("request")
    expect(chips).to_have_text(["act: request set"] * 2)


def test_a_reload_keeps_the_suggestions_and_all_that_is_typed(support):
    send(support, BALANCE)
    support.get_by_label("amount").first.fill("$5")
    support.get_by_label("Your message").fill("And my lo")
    texts = support.locator(".turn, .suggestion").all_text_contents()
    support.page.reload()
    expect(support.locator(".turn, .suggestion")).to_have_text(texts)
    expect(support.get_by_label("amount").first).to_have_value("$5")
    expect(support.get_by_label("Your message")).to_have_value("And my lo")


def test_a_cut_context_is_named_beside_the_suggestions(support):
    send(support, BALANCE)
    expect(support.locator(".suggestion")).to_have_count(3)
    expect(support.locator(".warning")).to_have_count(0)
    send(support, f"{BALANCE} " * 300)
    expect(support.locator(".warning")).to_contain_text("context cut")
    expect(support.locator(".warning")).to_be_in_viewport(ratio=0.99)


def test_a_model_with_no_decoder_and_no_attributes_only_suggests(support):
    def handle(route):
        answer = route.fetch().json()
        (row,) = answer["predictions"]
        if isinstance(row, str):
            row = json.dumps(json.loads(row) | {"decoder": False, "attributes": {}, "context_attributes": {}})
        else:
            row |= {"suggestions": ["Hi {name}, see {link}", "", ""], "attributes": [""] * 3}
        route.fulfill(json={"predictions": [row]})

    support.page.route("**/support:predict", handle)
    support.page.reload()
    expect(support.get_by_role("button")).to_have_text(["Send", "Suggest", "Undo", "Start over"])
    expect(support.locator("select, [type=number]")).to_have_count(0)
    send(support, BALANCE)
    support.locator(".suggestion p").click(position={"x": 2, "y": 8})  # The first blank gets the focus.
    support.page.keyboard.type("Ana\n")
    expect(support.locator(".turn")).to_have_text([BALANCE, "Hi Ana, see {link}"])


def test_a_written_conversation_outlasts_a_reload_and_undo_gives_the_text_back(page, client):
    chat, conversation = card(page, "chat"), client.conversation("chat")
    chat.locator('select[name="act"]').select_option("question")
    for text in ("Tell me about tea.", "And rain?"):
        chat.get_by_role("textbox").fill(text)
        press(chat, "Let it speak")
        conversation.say(text, {"act": "question"})
        expect(chat.locator(".turn > p")).to_have_text(conversation.history)
        page.reload()
        expect(chat.locator(".turn > p")).to_have_text(conversation.history)
    press(chat, "Undo")
    expect(chat.locator(".turn > p")).to_have_text(conversation.history[:2])
    expect(chat.get_by_role("textbox")).to_have_value("And rain?")


def test_a_second_enter_sends_nothing_and_the_focus_stays(page):
    chat, sent = card(page, "chat"), rows_sent(page)
    field, button = chat.get_by_role("textbox"), chat.get_by_role("button", name="Send")
    for count, (text, target) in enumerate([("one", field), ("two", button)], start=1):
        field.fill(text)
        target.press("Enter")
        page.keyboard.press("Enter")
        expect(chat.locator(".turn")).to_have_count(2 * count)
        page.keyboard.press("Enter")
        expect(target).to_be_focused()
    assert [row["context"].splitlines()[-1] for row in sent] == ["one", "two"]


@pytest.mark.parametrize(
    ("name", "shown", "texts"), [("chat", ".turn.user", ["one", "two"]), ("intent", ".words", ["two"])]
)
def test_a_text_that_is_sent_during_a_request_is_answered(page, name, shown, texts):
    view, stalled = card(page, name), []
    page.route(f"**/{name}:predict", lambda route: stalled.append(route), times=1)
    with page.expect_request(f"**/{name}:predict"):
        send(view, "one")
    send(view, "two")
    expect(view.locator(".turn.model, .verdict")).to_have_count(1)
    expect(view.locator(shown)).to_have_text(texts)


def test_a_cut_reply_and_a_silence_say_so(page):
    chat = card(page, "chat")
    chat.locator('select[name="act"]').select_option("question")
    chat.locator('select[name="emotion"]').select_option("joy")
    send(chat, "Tell me about tea.")
    expect(chat.locator(".turn.model")).to_have_count(1)
    expect(chat.locator(".chip.warning")).to_have_count(0)
    chat.get_by_label("most words").fill("2")
    send(chat, "Tell me about tea.")
    expect(chat.locator(".chip.warning")).to_have_text("reply cut at 2 words")

    reason = "No reply is possible with these options and blocked words."
    change_answers(page, "chat", "generate", lambda _: {"reply": "", "error": reason})
    send(chat, "hello")
    expect(chat.locator(".turn.silent")).to_have_text(f"It stays silent. {reason}")


def test_candidates_open_in_sight_with_labelled_scores(page):
    replies = [f"Reply {number}" for number in range(6)]
    change_answers(
        page, "chat", "generate", lambda _: {"candidates": replies, "candidate_scores": [-1.5] * 6}
    )
    chat = card(page, "chat")
    for count in range(1, 4):
        send(chat, "hello")
        expect(chat.locator(".turn.model")).to_have_count(count)
    last = chat.locator("details").last
    last.get_by_text("6 candidates").click()
    expect(last.locator("th")).to_have_text(["Candidate", "Score"])
    expect(last.locator("tr").last.locator("td")).to_have_text(["Reply 5", "-1.50"])
    expect(last.locator("table")).to_be_in_viewport(ratio=0.99)


def test_an_error_is_in_sight_loses_nothing_and_goes_away(page):
    chat = card(page, "chat")
    alert, before = chat.get_by_role("alert"), places(chat)
    chat.get_by_label("temperature").fill("99")
    send(chat, "hello")
    expect(alert).to_contain_text("temperature")
    expect(alert).to_be_in_viewport(ratio=0.99)
    assert places(chat) == before

    chat.get_by_label("temperature").fill("0")
    page.route("**/chat:predict", lambda route: route.abort(), times=1)
    press(chat, "Try again")
    expect(alert).to_have_text("The server cannot be reached.")
    press(chat, "Try again")
    expect(chat.locator(".turn.model")).to_have_count(1)
    expect(chat.locator(".turn.user")).to_have_text("hello")
    expect(chat.locator(".error")).to_be_empty()
    expect(chat.get_by_role("button", name="Try again")).to_be_hidden()


def test_a_stalled_server_is_named_and_can_be_given_up_on(page):
    chat, stalled = card(page, "chat"), []
    page.clock.install()
    page.route("**/chat:predict", lambda route: stalled.append(route))
    send(chat, "hello")
    page.clock.fast_forward(3000)
    expect(chat.get_by_role("status")).to_contain_text("Waiting for the server")
    chat.get_by_role("button", name="Stop waiting").click()
    expect(chat.locator(".notice")).to_have_text("")

    press(chat, "Try again")
    page.clock.fast_forward(40_000)
    expect(chat.locator(".notice")).to_have_text("The server gave no answer in 35 seconds.")
    page.unroute("**/chat:predict")
    press(chat, "Try again")
    expect(chat.locator(".turn")).to_have_count(2)


def test_behind_a_proxy_its_pages_are_named_and_a_failed_load_can_be_retried(browser, proxy):
    proxy.page = 502
    with opened(browser, proxy.url) as page:
        chat = card(page, "chat")
        message = "A proxy or another server answered in place of the model server (HTTP {})."
        expect(chat.get_by_role("alert")).to_have_text(message.format("502 Bad Gateway"))
        proxy.page = None
        chat.get_by_role("button", name="Try again").click()
        expect(chat.get_by_role("textbox")).to_be_visible()
        expect(chat.locator(".error")).to_be_empty()

        proxy.page = 200  # as a sign-in page would
        send(chat, "hello")
        expect(chat.get_by_role("alert")).to_have_text(message.format("200 OK"))
        proxy.page = None
        press(chat, "Try again")
        expect(chat.locator(".turn")).to_have_count(2)


def test_intent(page, client):
    def shown(cells):
        return pytest.approx([float(text.rstrip("%")) / 100 for text in cells.all_text_contents()], abs=1e-3)

    view = card(page, "intent")
    (intent,), (explanation,) = client.classify("intent", [MARKUP]), client.explain("intent", [MARKUP])
    view.get_by_role("textbox").fill(MARKUP)
    view.get_by_role("button", name="Classify").click()
    expect(view.locator(".words")).to_have_text(MARKUP)
    expect(view.locator(".verdict")).to_contain_text(intent.label)
    assert "%" not in view.inner_text()  # The figures are folded away.
    assert sorted(intent.probabilities, reverse=True) == shown(view.locator(".labels .value"))
    belief = intent.belief[client.describe("intent")["labels"].index(intent.label)]
    assert [belief, intent.vacuity, intent.dissonance] == shown(view.locator(".evidence .value"))
    assert [word.belief for word in explanation.words] == shown(view.locator("td:nth-child(2)"))


@pytest.mark.parametrize(("name", "keys"), [("intent", "Control+Enter"), ("tagger", "Meta+Enter")])
def test_enter_starts_a_new_line_and_a_shortcut_sends_the_whole_text(page, name, keys):
    view, text, sent = card(page, name), "Dear team,\n\nplay some jazz", []
    page.on("request", lambda request: sent.extend(request.post_data_json["instances"][0].values()))
    expect(view.get_by_text("+Enter sends the text")).to_be_visible()
    view.get_by_role("textbox").press_sequentially(text)
    page.keyboard.press(keys)
    expect(view.locator(".verdict")).to_be_visible()
    expect(view.get_by_role("textbox")).to_have_value(text)
    assert set(filter(None, sent)) == {text}


@pytest.mark.parametrize("name", ["intent", "tagger"])
def test_a_blank_box_sends_nothing_and_asks_for_a_text(page, name):
    view, sent = card(page, name), []
    page.on("request", lambda request: sent.append(request))
    for blank in ("", " \n\t"):
        sent.clear()
        send(view, blank)
        expect(view.get_by_role("alert")).to_have_text("Type or paste a text first.")
        expect(view.get_by_role("textbox")).to_be_focused()
        assert not sent and view.locator(".verdict").count() == 0
        send(view, "hello")
        expect(view.locator(".verdict")).to_be_visible()
        expect(view.locator(".error")).to_be_empty()


@pytest.mark.parametrize("labels", [LONG_LABELS[:3], LONG_LABELS[3:], ["x" * 200, *LONG_LABELS[-2:]]])
def test_long_labels_break_only_between_words(page, labels):
    def relabel(route):
        if route.request.post_data_json["signature_name"] == "describe":
            route.fulfill(json={"predictions": [json.dumps({"labels": labels})]})
        else:
            answer = route.fetch().json()["predictions"][0]
            route.fulfill(json={"predictions": [answer | row]})

    view, row = card(page, "intent"), {}
    page.route("**/intent:predict", relabel)
    for label, abstain in zip(labels, [False, True, False], strict=True):
        row |= {"label": label, "abstain": abstain}
        send(view, "hello")
        expect(view.locator(".verdict")).to_contain_text(label)
        for summary in view.locator("summary").all():
            summary.click()
        for width in (1000, 500, 390, 320):
            page.set_viewport_size({"width": width, "height": 600})
            assert set(view.evaluate_all(BROKEN_WORDS)) <= {"x" * 200}
            assert view.evaluate("card => card.scrollWidth <= card.clientWidth")
            for short in view.locator(".label", has_text="CHECK_PINCODE").all():
                assert short.bounding_box()["height"] < 30  # It is on one line.


def test_one_sentence_says_how_sure_an_intent_is_and_why(page, client):
    first, second, _ = client.describe("intent")["labels"]
    view, row = card(page, "intent"), {}
    change_answers(page, "intent", "serving_default", lambda _: row)
    for confidence, vacuity, dissonance, abstain, sentence in [
        (0.99, 0.1, 0.0, False, "It is sure: the text is like those it learned from"),
        (0.99, 0.8, 0.0, False, "It is sure enough to answer, but the text is only partly like those"),
        (0.6, 0.1, 0.05, False, f"It is sure enough to answer, but the text also looks like {second}."),
        (0.5, 0.9, 0.1, True, "It abstains, because the text is too unlike those it learned from."),
        (0.5, 0.1, 0.9, True, f"because the text also looks like {second}. Its best guess is {first}."),
    ]:
        row |= {"label": first, "confidence": confidence, "probabilities": [confidence, 1 - confidence, 0]}
        row |= {"vacuity": vacuity, "dissonance": dissonance, "abstain": abstain}
        send(view, "hello")
        expect(view.locator(".verdict")).to_contain_text(sentence)


def test_each_label_of_an_answer_is_named_and_gets_its_own_shading(page, client):
    first, second, _ = client.describe("intent")["labels"]
    view, row = card(page, "intent"), {"label": first, "labels": [first, second, ""], "abstain": True}
    several = {}

    def handle(route):
        answer, name = route.fetch().json(), route.request.post_data_json["signature_name"]
        found = answer["predictions"][0]
        if name == "describe":
            described = json.loads(found if isinstance(found, str) else found["description"])
            answer["predictions"] = [json.dumps(described | several)]
        else:
            found |= row | {"label_weights": [[1, 0], [0, 1]]}
        route.fulfill(json=answer)

    page.route("**/intent:predict", handle)
    send(view, "hello jazz")
    expect(view.locator(".verdict")).to_contain_text(f"more than one request: {first}, {second}.")
    shades = view.locator(".words mark").evaluate_all("m => m.map(e => e.style.getPropertyValue('--shade'))")
    assert shades == ["100%", "0%", "0%", "100%"]
    several["multi_label"], row["abstain"] = True, False
    send(view, "hello jazz")
    expect(view.locator(".verdict strong")).to_have_text(f"{first}, {second}")
    row |= {"label": "", "labels": ["", "", ""]}
    send(view, "hello jazz")
    expect(view.locator(".verdict strong")).to_have_text("No label applies")


def test_words_are_shaded_by_weight_masked_sentences_are_struck_out_and_the_unread_rest_is_marked(page):
    # The tiny model's policy keeps every word, and it reads 32.
    weights = {5: 1.0, 6: -1.0, 7: 4.0, 8: 0.0}
    kept = {"keep": [at in weights for at in range(32)], "weight": [weights.get(at, 0) for at in range(32)]}
    change_answers(page, "intent", "explain", lambda row: kept)
    view, ending = card(page, "intent"), "Best wishes, " * 7 + "from us"
    send(view, f"Dear team 👍,\nplease\nplay some jazz. {ending} all here")
    expect(view.locator(".words mark")).to_have_text(["play", "some", "jazz", "."])
    colours = view.locator(".words mark").evaluate_all("m => m.map(e => getComputedStyle(e).backgroundColor)")
    assert [colour.partition("/")[2].strip(" )") for colour in colours] == ["0.25", "0", "", "0"]
    expect(view.locator(".words s")).to_have_text(["Dear team 👍,\nplease", ending])
    expect(view.locator(".words .hint")).to_have_text("[Not read from here:] all here")


def test_a_tagger_and_a_model_of_no_known_kind(page):
    tagger = card(page, "tagger")
    send(tagger, "hello\nthere")
    expect(tagger.locator(".bar")).to_have_text([f"{TAGS[1]}75.0%", f"{TAGS[0]}25.0%"])
    expect(card(page, AWKWARD_NAME)).to_contain_text("pair: text, values → doubled, text_bytes")
