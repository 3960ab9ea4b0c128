"""The server of `keyrow serve`, and the only importer of the `serve` extra. Every way into it
passes this file."""

from keyrow._base.extras import MissingExtraError

try:
    import httptools  # noqa: F401
    import prometheus_client  # noqa: F401
    import uvicorn  # noqa: F401
    import uvloop  # noqa: F401
except ModuleNotFoundError as error:
    raise MissingExtraError(
        f"keyrow serve needs {error.name}, which is not installed. Run pip install uvicorn uvloop "
        "httptools prometheus-client, or pip install '.[serve]' in Keyrow's source folder.",
        name=error.name,
    ) from None
