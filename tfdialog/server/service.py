"""What the REST and gRPC front ends share: limits, deadlines, request counts and the batcher."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

from grpc import StatusCode

from tfdialog.server.batcher import Batcher
from tfdialog.server.config import Batching, Limits, log
from tfdialog.server.drift import DriftCollector
from tfdialog.server.errors import RequestError
from tfdialog.server.metrics import Metrics
from tfdialog.server.repository import Repository
from tfdialog.server.servable import Signature, Tensors


class Service:
    def __init__(self, models: Repository, limits: Limits, batching: Batching | None) -> None:
        self.models, self.limits = models, limits
        self.metrics = Metrics()
        self.metrics.register(DriftCollector(models.answer_counts))
        self.batcher = Batcher(batching, self.metrics)

    async def predict(self, signature: Signature, inputs: Tensors) -> Tensors:
        signature.check_text_ranks(inputs)
        for name, values in inputs.items():
            if values.dtype == object:
                longest = max(map(len, values.flat), default=0)
                if longest > (limit := self.limits.max_text_bytes):
                    raise RequestError(f"Input {name} has a text of {longest} bytes; the limit is {limit}")
        outputs = await self.batcher.run(signature, inputs)
        if signature.answer_counts:
            signature.answer_counts.add(outputs)
        return outputs

    @contextlib.contextmanager
    def request(self, model: str, api: str, entrypoint: str) -> Iterator[None]:
        """Counts a request, and lets no error out but a `RequestError` or its cancellation."""
        started, code = time.perf_counter(), StatusCode.OK
        try:
            yield
        except RequestError as error:
            code = error.code
            raise
        except TimeoutError:
            code = StatusCode.DEADLINE_EXCEEDED
            raise RequestError("Timed out waiting for an answer", code) from None
        except asyncio.CancelledError:
            code = StatusCode.CANCELLED
            raise
        except Exception as error:
            code = StatusCode.INTERNAL
            log.exception("request to %s failed", model)
            raise RequestError(f"Internal error: {type(error).__name__}", code) from None
        finally:
            known = model if model in self.models else ""  # Any other name would add a time series.
            self.metrics.count_request(known, code.name, api, entrypoint, started)
