"""Reading a reply that may be of any size, or endless."""

import httpx

TRUNCATED = "takeback.truncated"
"""Among a reply's extensions: its body goes on beyond what was read."""
ABOUT_THE_WIRE = (b"content-encoding", b"content-length", b"transfer-encoding")
LEAST_READ = 10_000_000
"""A smaller `max_body_size` is meant for what the store keeps, and not for what is only looked at."""


def read_start(response: httpx.Response, max_body_size: int) -> httpx.Response:
    """Close a streamed reply, and return one like it with only the start of a body that is too large."""
    limit = max(max_body_size, LEAST_READ)
    body = bytearray()
    try:
        for chunk in response.iter_bytes():
            body += chunk[: limit + 1 - len(body)]
            if len(body) > limit:
                break
    finally:
        response.close()
    read = httpx.Response(
        response.status_code,
        content=bytes(body[:limit]),
        request=response.request,
        extensions={TRUNCATED: len(body) > limit},
    )
    read.headers = response.headers  # Only now, or the body would be decoded a second time.
    read.next_request = response.next_request
    return read
