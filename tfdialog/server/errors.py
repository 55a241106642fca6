"""The error that reaches a client: a gRPC status code, and the HTTP status TF Serving gives it."""

from grpc import StatusCode

_HTTP_STATUS = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.OUT_OF_RANGE: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.CANCELLED: 499,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}
_BY_NUMBER = {code.value[0]: code for code in StatusCode}
_MAX_MESSAGE_CHARACTERS = 1000  # messages quote the request, and gRPC sends them in a size-limited header


class RequestError(Exception):
    """A request that gets an error for its answer."""

    def __init__(self, message: str, code: StatusCode = StatusCode.INVALID_ARGUMENT) -> None:
        self.message = message[:_MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
        self.code = code
        super().__init__(self.message)

    @classmethod
    def from_tensorflow(cls, number: int, message: str) -> "RequestError":
        """TensorFlow numbers its error codes as gRPC does."""
        return cls(message, _BY_NUMBER[number])

    @property
    def http_status(self) -> int:
        return _HTTP_STATUS.get(self.code, 500)
