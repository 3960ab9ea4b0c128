"""The server's limits and times. Those on a body's rows, values and nesting are the engine's, in
include/keyrow/serve/endpoint.h."""

MAX_BODY_BYTES = 32 << 20  # As sent, and also once it is decompressed.
MAX_BUFFERED_BYTES = 256 << 20  # Of the large bodies that one worker holds at a time.
MAX_HEAD_BYTES = 64 << 10
MAX_PIPELINED_REQUESTS = 1024

REQUEST_SECONDS = 30  # For a whole request to arrive.
KEEP_ALIVE_SECONDS = 75  # Longer than load balancers keep theirs, so that they close first.
EXCHANGE_SECONDS = 120  # From a request's start until its reply has been read.
STOP_SECONDS = 10  # For the open requests, after a signal.
POLL_SECONDS = 0.1  # Between looks at the directory.
