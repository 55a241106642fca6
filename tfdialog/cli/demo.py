"""`tfdialog demo`"""

import json
from importlib import resources
from pathlib import Path
from typing import Any

import click
import urllib3

from tfdialog import demo
from tfdialog.api.training import train
from tfdialog.cli.shared import PATH
from tfdialog.demo.small_talk import SPEAKER, SmallTalk
from tfdialog.encoders import find_encoder
from tfdialog.errors import InputError

_PORT = click.IntRange(0, 65535)
_SHOWN = ("reply", "attributes", "label", "confidence", "kept_text", "vacuity", "abstain", "abstain_reason")


@click.command(context_settings={"show_default": True})
@click.option("--out", default="runs/demo", metavar="DIR", type=PATH, help="The folder for both runs.")
@click.option("--no-serve", is_flag=True, help="Exit after the sample requests, and keep no playground open.")
@click.option("--quick", is_flag=True, help="Train just enough to check an installation. Answers are poor.")
@click.option("--rest-api-port", default=0, type=_PORT, help="For REST and the playground; 0 picks one.")
def command(out: Path, no_serve: bool, quick: bool, rest_api_port: int) -> None:
    """Train a chat model and an intent model, serve them, and show real requests and their answers.

    Chat learns from the BYU Chit-Chat conversations, and intent from model-written posts. Both use the
    encoder minilm, which is a download of 90 MB.

    If the model hub cannot be reached, they go without it. In a clone, `make demo
    ARGS="--quick --no-serve"` passes these flags on.
    """
    # The demo's models replace whatever an earlier demo left, better or not.
    replace = {"bless.compare": False}
    encoder = reachable_encoder()
    click.echo(f"Training {out / 'chat'}", err=True)
    train_chat(out, encoder, (demo.QUICK_CHAT if quick else demo.CHAT) | replace)
    click.echo(f"Training {out / 'intent'}", err=True)
    settings = demo.QUICK_INTENT | (demo.QUICK_ENCODER if encoder else {}) if quick else {}
    with resources.as_file(demo.POSTS) as posts:
        train("intent", posts, out / "intent", encoder=encoder, set=settings | replace)

    from tfdialog.server import Server

    with Server([out / "chat", out / "intent"], rest_api_port=rest_api_port, port=0) as server:
        for model, signature, row in demo.REQUESTS:
            _show(f"{server.url}/v1/models/{model}:predict", signature, row)
        click.echo(f"Reports: {out / 'chat' / 'report.html'} and {out / 'intent' / 'report.html'}")
        if not no_serve:
            click.secho(f"Playground: {server.url}  (Ctrl-C stops it)", bold=True)
            server.wait()


def train_chat(out: Path, encoder: str | None, settings: dict[str, Any]) -> None:
    talk = SmallTalk(encoder)
    vectors = talk.write_vectors(out / "words.txt") if encoder else None
    train(
        "chat", talk.dialogs(), out / "chat", reply_as=SPEAKER, encoder=encoder, vectors=vectors, set=settings
    )


def reachable_encoder() -> str | None:
    try:
        find_encoder(demo.ENCODER)
    except InputError:
        click.echo("The model hub cannot be reached, so the models go without an encoder.", err=True)
        return None
    return demo.ENCODER


def _show(url: str, signature: str, row: dict[str, str]) -> None:
    body: dict[str, Any] = {"instances": list(row.values())}
    if signature != "serving_default":
        body = {"signature_name": signature, "instances": [row]}
    response = urllib3.request("POST", url, json=body, timeout=60)
    if response.status != 200:
        raise click.ClickException(f"{url} answered {response.status}: {response.data.decode()}")
    (answer,) = response.json()["predictions"]
    shown = {
        key: round(v, 2) if isinstance(v := answer[key], float) else v for key in _SHOWN if key in answer
    }
    click.secho(f"$ curl {url} -d '{json.dumps(body)}'", dim=True)
    click.echo(f"{json.dumps(shown, ensure_ascii=False)[:-1]}, ...}}\n")
