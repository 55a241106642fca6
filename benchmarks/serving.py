"""Measures `tfdialog serve` on loopback, with the server in a process of its own.

    python benchmarks/serving.py speed runs/intent runs/chat    latency, and what batching gains
    python benchmarks/serving.py soak runs/intent runs/chat     100,000 checked requests, with a push

Each prints its figures beside their targets, and exits with 1 if one is missed. The texts are the
demo's posts; a chat context is one to three of them.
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
from tfdialog.server.config import METRICS_PATH, configure_models, version_folders
from tfdialog.startup import import_tensorflow

import_tensorflow()
import tensorflow as tf  # noqa: E402
from tensorflow_serving.apis.predict_pb2 import PredictRequest  # noqa: E402
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub  # noqa: E402

CLIENTS = 32
ROUNDS = 5  # the two sides of a ratio take turns, so that both meet the same machine
ROUND_SECONDS = 5
AWKWARD = ["", "   ", "👍", "a\0b", "ça va ?", "word " * 400]

with resources.files("tfdialog").joinpath("demo/posts.csv").open(encoding="utf-8") as file:
    TEXTS = [" ".join(row["text"].split()) for row in csv.DictReader(file)]
CONTEXTS = ["\n".join(TEXTS[start : start + 1 + start % 3]) for start in range(len(TEXTS))]


@contextlib.contextmanager
def serving(folder: Path, *flags: str) -> Iterator[list[str]]:
    """Yields the REST and gRPC addresses."""
    command = [sys.executable, "-m", "tfdialog", "serve", "intent", "chat", "--port=0", "--rest-api-port=0"]
    with subprocess.Popen([*command, *flags], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield [line.split()[-1] for line in itertools.islice(process.stdout, 2)]
        finally:
            process.terminate()


async def post(http: aiohttp.ClientSession, url: str, model: str, body: bytes) -> bytes:
    async with http.post(f"{url}/v1/models/{model}:predict", data=body, raise_for_status=True) as response:
        return await response.read()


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
    """86% intent, 10% explain, 2% chat and 2% generate, of one to three rows, some of them awkward."""

    def rows(texts: list[str]) -> list[str]:
        count = chance.choice([1, 1, 1, 2, 3])
        return [chance.choice(AWKWARD if chance.random() < 0.05 else texts) for _ in range(count)]

    cases = [Case("intent", "serving_default", {"text": rows(TEXTS)}) for _ in range(860)]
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


def push(folder: Path, version: int, corrupt: bool) -> None:
    for model in ("intent", "chat"):
        copy = shutil.copytree(folder / model / "1", folder / model / "incoming")
        if corrupt:
            os.truncate(next(copy.glob("variables/*.data-*")), 100)
        copy.rename(folder / model / str(version))


async def soak(folder: Path, requests: int) -> bool:
    chance = random.Random(0)
    cases, numbers = mixed_cases(chance), iter(range(requests))
    outcomes: collections.Counter[str] = collections.Counter()
    versions: set[tuple[str, int]] = set()
    memory: list[float] = []
    times: list[float] = []
    tenth = requests // 10

    async def note_memory() -> None:
        async with http.get(url + METRICS_PATH) as response:
            found = re.findall(r"^process_resident_memory_bytes (.*)", await response.text(), re.MULTILINE)
        memory.append(float(found[0]) / 2**20)

    async def ask(case: Case, over_grpc: bool) -> dict[str, Any]:
        if not over_grpc:
            return orjson.loads(await post(http, url, case.model, case.body))["outputs"]
        response = await stub.Predict(case.message)
        versions.add((case.model, response.model_spec.version.value))
        return {name: decoded(tensor) for name, tensor in response.outputs.items()}

    async def client() -> None:
        for number in numbers:
            if number and number % tenth == 0:
                await note_memory()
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
            await note_memory()
            with Client(url) as rest:
                passed_over = all(rest.status(model)[0].error for model in ("intent", "chat"))

    median, p99, longest = np.percentile(times, [50, 99, 100]) * 1e3
    print(f"{requests} requests in {seconds:.0f} s: median {median:.0f} ms, p99 {p99:.0f}, max {longest:.0f}")
    print("server's resident MiB after each tenth:", *(f"{size:.0f}" for size in memory))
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
    parser.add_argument("part", choices=["speed", "soak"])
    parser.add_argument("intent", type=Path, help="an intent run")
    parser.add_argument("chat", type=Path, help="a chat run")
    parser.add_argument("--requests", type=int, default=100_000, help="for the soak")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)  # versions are pushed to copies, never to the runs
        for name in ("intent", "chat"):
            (model,) = configure_models([getattr(arguments, name)], {})
            versions = version_folders(Path(model.base_path))
            shutil.copytree(versions[max(versions)], folder / name / "1")
        met = asyncio.run(speed(folder) if arguments.part == "speed" else soak(folder, arguments.requests))
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
