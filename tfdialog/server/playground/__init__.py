"""The playground's files. The page is told the models' names, and asks the public protocol for the rest."""

import html
import json
from importlib import resources

from aiohttp import web

_FILES = {
    "/": ("index.html", "text/html"),
    "/playground.css": ("playground.css", "text/css"),
    **{
        f"/{name}.js": (f"{name}.js", "text/javascript")
        for name in ("main", "page", "server", "chat", "labels")
    },
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def playground_file(path: str, models: list[str]) -> web.Response | None:
    if path not in _FILES:
        return None
    name, content_type = _FILES[path]
    text = resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
    if path == "/":
        text = text.replace("{{models}}", html.escape(json.dumps(models)))
    return web.Response(text=text, content_type=content_type, headers=_HEADERS)
