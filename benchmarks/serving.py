"""Measures `tfdialog serve` on loopback, with the server in a process of its own.

    python benchmarks/serving.py speed runs/intent runs/chat     latency, and what batching gains
    python benchmarks/serving.py heavy runs/intent runs/chat     a one-line request beside heavy ones
    python benchmarks/serving.py pushes runs/intent              the memory that 20 versions leave
    python benchmarks/serving.py soak runs/intent runs/chat      checked requests, with mail and a push

Each prints its figures beside their targets, and exits with 1 if one is missed. The texts are the demo's
posts. A chat context is one to three of them, and an e-mail is 250 words of them.
"""

import argparse
import asyncio
import collections
import contextlib
import csv
import dataclasses
import itertools
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Awaitable, Callable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import aiohttp
import grpc
import numpy as np
import orjson

from tfdialog.client import Client
from tfdialog.runs.folder import find_saved_model
from tfdialog.server.config import METRICS_PATH, Limits
from tfdialog.startup import import_tensorflow
from tfdialog.work import Workload

import_tensorflow()
import tensorflow as tf  # noqa: E402
from tensorflow_serving.apis.predict_pb2 import PredictRequest  # noqa: E402
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub  # noqa: E402

CLIENTS = 32
ROUNDS = 5  # the two sides of a ratio take turns, so that both meet the same machine
ROUND_SECONDS = 5
MAIL_WORDS = 250
HEAVY_OPTIONS = "samples=8;top_k=500;min_length=128;max_length=128;temperature=10"
AWKWARD = ["", "   ", "👍", "a\0b", "ça va ?", "word " * 400]

with resources.files("tfdialog").joinpath("demo/posts.csv").open(encoding="utf-8") as file:
    TEXTS = [" ".join(row["text"].split()) for row in csv.DictReader(file)]
CONTEXTS = ["\n".join(TEXTS[start : start + 1 + start % 3]) for start in range(len(TEXTS))]


def mail(chance: random.Random) -> str:
    """Its sentences have their words shuffled, since an encoder reads a sentence that recurs only once."""
    posts = (re.findall(r"[\w']+", text) for text in chance.sample(TEXTS, 60))
    sentences = (" ".join(chance.sample(words, len(words))).capitalize() + "." for words in posts)
    return " ".join(" ".join(sentences).split()[:MAIL_WORDS])


@contextlib.contextmanager
def serving(folder: Path, *flags: str) -> Iterator[list[str]]:
    """Yields the REST and gRPC addresses."""
    models = sorted(path.name for path in folder.iterdir())
    command = [sys.executable, "-m", "tfdialog", "serve", *models, "--port=0", "--rest-api-port=0"]
    with subprocess.Popen([*command, *flags], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield [line.split()[-1] for line in itertools.islice(process.stdout, 2)]
        finally:
            process.terminate()


async def post(http: aiohttp.ClientSession, url: str, model: str, body: bytes) -> bytes:
    async with http.post(f"{url}/v1/models/{model}:predict", data=body, raise_for_status=True) as response:
        return await response.read()


async def resident_megabytes(http: aiohttp.ClientSession, url: str) -> float:
    async with http.get(url + METRICS_PATH) as response:
        return float(re.findall(r"(?m)^process_resident_memory_bytes (.*)", await response.text())[0]) / 1e6


async def crowd(client: Callable[[], Awaitable[None]]) -> None:
    await asyncio.gather(*(client() for _ in range(CLIENTS)))


def report(figure: str, target: str, met: bool) -> bool:
    print(f"{figure}  [{'met' if met else 'MISSED'}: {target}]", flush=True)
    return met


async def latency(http: aiohttp.ClientSession, url: str, export: Path) -> bool:
    loaded = tf.saved_model.load(str(export))
    signature, bare, rest = loaded.signatures["serving_default"], [], []
    for _ in range(ROUNDS):
        for tensor in [tf.constant([text]) for text in TEXTS]:
            started = time.perf_counter()
            signature(text=tensor)
            bare.append(time.perf_counter() - started)
        for body in [orjson.dumps({"instances": [text]}) for text in TEXTS]:
            started = time.perf_counter()
            await post(http, url, "intent", body)
            rest.append(time.perf_counter() - started)
    bare_ms, rest_ms = statistics.median(bare) * 1e3, statistics.median(rest) * 1e3
    figure = f"one intent request, median: bare call {bare_ms:.2f} ms, REST {rest_ms:.2f} ms"
    return report(figure, f"at most {2 * bare_ms + 1:.2f} ms", rest_ms <= 2 * bare_ms + 1)


async def rate(url: str, model: str) -> float:
    """Requests a second, from clients that each send one row and wait for its answer.

    They write HTTP themselves, since a client library would take a good part of the cores that are measured.
    """
    address = urllib.parse.urlsplit(url)
    head = f"POST /v1/models/{model}:predict HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: ".encode()
    bodies = [orjson.dumps({"instances": [text]}) for text in (TEXTS if model == "intent" else CONTEXTS)]
    requests = itertools.cycle([b"%b%d\r\n\r\n%b" % (head, len(body), body) for body in bodies])
    started, answered = time.perf_counter(), 0

    async def client() -> None:
        nonlocal answered
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        with contextlib.closing(writer):
            while time.perf_counter() < started + ROUND_SECONDS:
                writer.write(next(requests))
                headers = await reader.readuntil(b"\r\n\r\n")
                if not (found := re.match(rb"(?s)HTTP/1.1 200 .*Content-Length: (\d+)", headers)):
                    raise RuntimeError(headers.decode())
                await reader.readexactly(int(found[1]))
                answered += 1

    await crowd(client)
    return answered / (time.perf_counter() - started)


async def speed(folder: Path) -> bool:
    with serving(folder) as (batched, _), serving(folder, "--no-batching") as (alone, _):
        async with aiohttp.ClientSession() as http:
            met = [await latency(http, batched, folder / "intent/1")]
            for model in ("intent", "chat"):
                rates = [[await rate(url, model) for url in (batched, alone)] for _ in range(ROUNDS)]
                on, off = np.median(rates, axis=0)
                figure = (
                    f"{model}, {CLIENTS} clients: {on:.0f} requests/s batched, {off:.0f} not: {on / off:.2f}x"
                )
                met.append(report(figure, "at least 3x", on >= 3 * off))
    return all(met)


async def beside_heavy(http: aiohttp.ClientSession, url: str, model: str, light: bytes, body: bytes) -> bool:
    """Times the heavy request alone, and then the light one: beside two of those, and once they hang up."""

    async def seconds(body: bytes) -> float:
        started = time.perf_counter()
        await post(http, url, model, body)
        return time.perf_counter() - started

    before = await resident_megabytes(http, url)
    idle, alone = await seconds(light), await seconds(body)
    both = [asyncio.create_task(seconds(body)) for _ in range(2)]
    end, beside = time.perf_counter() + alone / 2, []
    while time.perf_counter() < end:
        await asyncio.sleep(alone / 50)
        beside.append(await seconds(light))
    ended = any(task.done() for task in both)
    for task in both:
        task.cancel()
    await asyncio.wait(both)
    after, next_heavy = await seconds(light), await seconds(body)
    kept = await resident_megabytes(http, url) - before
    print(f"  alone {alone:.1f} s, and {next_heavy:.1f} s after two were abandoned; {kept:+.0f} MB resident")
    figure = (
        f"  one line: {idle:.3f} s when idle, at most {max(beside):.3f} s beside two heavy requests "
        f"(median {statistics.median(beside):.3f} of {len(beside)}), {after:.3f} s after they were abandoned"
    )
    target = min(2, alone / 10)
    return report(figure, f"at most {target:.2f} s", max(*beside, after) <= target and not ended)


async def heavy(folder: Path) -> bool:
    def generate(rows: int, options: str) -> bytes:
        row = {"context": TEXTS[0], "attributes": "", "options": options}
        return orjson.dumps({"signature_name": "generate", "instances": [row] * rows})

    chance = random.Random(0)
    mails = orjson.dumps({"instances": [mail(chance) for _ in range(128)]})
    with serving(folder) as (url, _), Client(url) as client:
        work = Workload.of(client.describe("chat"), "generate").row(TEXTS[0], HEAVY_OPTIONS)
        rows = int(Limits.max_work / work)
        async with aiohttp.ClientSession() as http:
            print(f"128 e-mails of {MAIL_WORDS} words")
            met = [await beside_heavy(http, url, "intent", orjson.dumps({"instances": TEXTS[:1]}), mails)]
            print(f"generate with {HEAVY_OPTIONS}: {rows} rows, the most within the limit")
            met.append(await beside_heavy(http, url, "chat", generate(1, ""), generate(rows, HEAVY_OPTIONS)))
            started = time.perf_counter()
            async with http.post(
                f"{url}/v1/models/chat:predict", data=generate(128, HEAVY_OPTIONS)
            ) as answer:
                seconds, text = time.perf_counter() - started, await answer.text()
    figure = f"  128 rows: {answer.status} after {seconds:.3f} s: {text[:200]}"
    return report(figure, "a quick refusal", answer.status == 400 and seconds < 1) and all(met)


async def pushes(folder: Path, count: int) -> bool:
    """Each version answers queries and mail, and the server's memory is read once it is the only one."""
    chance, memory = random.Random(0), []
    with serving(folder) as (url, _), Client(url) as client:
        async with aiohttp.ClientSession() as http:
            for version in range(1, count + 2):
                if version > 1:
                    push(folder, version)
                while [s.version for s in client.status("intent") if s.state != "END"] != [version]:
                    if client.status("intent")[0].error:
                        raise RuntimeError(f"version {version} did not load")
                    await asyncio.sleep(0.1)
                client.classify("intent", [*TEXTS[:8], *(mail(chance) for _ in range(4))])
                await asyncio.sleep(1)
                memory.append(await resident_megabytes(http, url))
    print("server's resident MB with each version:", *(f"{size:.0f}" for size in memory))
    left = memory[-1] - memory[0]
    return report(f"{count} pushed versions left {left:.0f} MB", "at most 100 MB", left <= 100)


@dataclasses.dataclass
class Case:
    """A request, in both protocols, and the answer that it got from an idle server."""

    model: str
    signature: str
    inputs: dict[str, list[str]]
    expected: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.body = orjson.dumps({"signature_name": self.signature, "inputs": self.inputs})
        self.message = PredictRequest(
            model_spec={"name": self.model, "signature_name": self.signature},
            inputs={name: tf.make_tensor_proto(rows) for name, rows in self.inputs.items()},
        )

    def matches(self, outputs: dict[str, Any]) -> bool:
        for name, expected in self.expected.items():
            given = np.asarray(outputs[name], dtype=expected.dtype)
            if given.shape != expected.shape:
                return False
            if not (abs(given - expected) <= 1e-4 if expected.dtype.kind == "f" else given == expected).all():
                return False
        return True


def mixed_cases(chance: random.Random) -> list[Case]:
    """84% queries, 2% mail, 10% explain, 2% chat and 2% generate. Most have one to three rows."""

    def rows(texts: list[str]) -> list[str]:
        count = chance.choice([1, 1, 1, 2, 3])
        return [chance.choice(AWKWARD if chance.random() < 0.05 else texts) for _ in range(count)]

    cases = [Case("intent", "serving_default", {"text": rows(TEXTS)}) for _ in range(840)]
    for count in (1,) * 16 + (2, 3, 6, 12):
        cases.append(Case("intent", "serving_default", {"text": [mail(chance) for _ in range(count)]}))
    cases += [Case("intent", "explain", {"text": rows(TEXTS)}) for _ in range(100)]
    cases += [Case("chat", "serving_default", {"context": rows(CONTEXTS)}) for _ in range(20)]
    for seed in range(20):
        contexts = rows(CONTEXTS)
        attributes = ["no=such" if chance.random() < 0.1 else "" for _ in contexts]
        options = [f"temperature=0.8;seed={seed}"] * len(contexts)
        cases.append(
            Case("chat", "generate", {"context": contexts, "attributes": attributes, "options": options})
        )
    return cases


def decoded(tensor: Any) -> np.ndarray:
    values = tf.make_ndarray(tensor)
    return np.frompyfunc(bytes.decode, 1, 1)(values) if values.dtype == object else values


def push(folder: Path, version: int, corrupt: bool = False) -> None:
    for model in folder.iterdir():
        copy = shutil.copytree(
            model / "1", model / "incoming", copy_function=shutil.copy if corrupt else os.link
        )
        if corrupt:
            os.truncate(next(copy.glob("variables/*.data-*")), 100)
        copy.rename(model / str(version))


async def soak(folder: Path, requests: int) -> bool:
    chance = random.Random(0)
    cases, numbers = mixed_cases(chance), iter(range(requests))
    outcomes: collections.Counter[str] = collections.Counter()
    versions: set[tuple[str, int]] = set()
    memory: list[float] = []
    times: list[float] = []
    tenth = requests // 10

    async def ask(case: Case, over_grpc: bool) -> dict[str, Any]:
        if not over_grpc:
            return orjson.loads(await post(http, url, case.model, case.body))["outputs"]
        response = await stub.Predict(case.message)
        versions.add((case.model, response.model_spec.version.value))
        return {name: decoded(tensor) for name, tensor in response.outputs.items()}

    async def client() -> None:
        for number in numbers:
            if number and number % tenth == 0:
                memory.append(await resident_megabytes(http, url))
            if number in (2 * tenth, 3 * tenth):
                await asyncio.to_thread(push, folder, number // tenth, corrupt=number == 3 * tenth)
            case, started = chance.choice(cases), time.perf_counter()
            try:
                outputs = await ask(case, over_grpc=number % 10 == 0)
            except (aiohttp.ClientError, grpc.RpcError) as error:
                outcomes["failed"] += 1
                print(error, file=sys.stderr)
            else:
                times.append(time.perf_counter() - started)
                outcomes["right" if case.matches(outputs) else "different"] += 1

    with serving(folder) as (url, address):
        async with aiohttp.ClientSession() as http, grpc.aio.insecure_channel(address) as channel:
            stub = PredictionServiceStub(channel)
            for case in cases:
                case.expected = await ask(case, over_grpc=True)
            versions.clear()
            started = time.perf_counter()
            await crowd(client)
            seconds = time.perf_counter() - started
            memory.append(await resident_megabytes(http, url))
            with Client(url) as rest:
                passed_over = all(rest.status(model)[0].error for model in ("intent", "chat"))

    median, p99, longest = np.percentile(times, [50, 99, 100]) * 1e3
    print(f"{requests} requests in {seconds:.0f} s: median {median:.0f} ms, p99 {p99:.0f}, max {longest:.0f}")
    print("server's resident MB after each tenth:", *(f"{size:.0f}" for size in memory))
    growth = memory[-1] / memory[4] - 1
    answered = ", ".join(f"{model} {version}" for model, version in sorted(versions))
    return all(
        [
            report(f"failed: {outcomes['failed']}", "none", not outcomes["failed"]),
            report(f"not the answer given alone: {outcomes['different']}", "none", not outcomes["different"]),
            report(
                f"versions that answered: {answered}",
                "1, then the pushed 2, never the corrupt 3",
                versions == set(itertools.product(("intent", "chat"), (1, 2))) and passed_over,
            ),
            report(f"memory over the second half: {growth:+.1%}", "under 2%", growth < 0.02),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["speed", "heavy", "pushes", "soak"])
    parser.add_argument("intent", type=Path, help="an intent run")
    parser.add_argument("chat", type=Path, nargs="?", help="a chat run; `pushes` needs none")
    parser.add_argument("--requests", type=int, default=20_000, help="for the soak")
    parser.add_argument("--versions", type=int, default=20, help="to push")
    arguments = parser.parse_args()
    if not (arguments.chat or arguments.part == "pushes"):
        parser.error(f"{arguments.part} needs a chat run too")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)  # versions are pushed to copies, never to the runs
        for name in ("intent", "chat") if arguments.chat else ("intent",):
            shutil.copytree(find_saved_model(getattr(arguments, name)), folder / name / "1")
        parts = {
            "speed": lambda: speed(folder),
            "heavy": lambda: heavy(folder),
            "pushes": lambda: pushes(folder, arguments.versions),
            "soak": lambda: soak(folder, arguments.requests),
        }
        met = asyncio.run(parts[arguments.part]())
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
