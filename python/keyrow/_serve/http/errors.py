"""The reply to a request that is refused."""

import json


class HttpError(Exception):
    """Its message is for the client, so it holds no path."""

    def __init__(self, status: int, message: str, *headers: tuple[bytes, bytes]) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers

    def body(self) -> bytes:
        return json.dumps({"error": str(self)}).encode()
