"""One module for each HTTP library that `http.track` takes.

A module steps in below the library's redirects, auth flows and retries, and makes an `Attempt` of each request that it
finds there. All that is decided about a request is decided by `Recording`, in httpx's types.
"""
