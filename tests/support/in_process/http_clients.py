"""Each kind of client that `http.track` takes, behind one way to call it."""

from contextlib import asynccontextmanager
from dataclasses import dataclass
from inspect import isawaitable

import aiohttp
import httpx
import httpx2
import pytest
import requests

from support.in_process.http_run import NO_TLS
from takeback.effects import http

KINDS = ["httpx", "httpx async", "httpx2", "httpx2 async", "requests", "aiohttp"]
ERRORS = (httpx.TransportError, httpx2.TransportError, requests.RequestException, aiohttp.ClientError, TimeoutError)


@dataclass
class Got:
    status: int
    body: bytes


class Caller:
    def __init__(self, kind, client, url):
        self.kind, self.client, self.url = kind, client, url

    async def __call__(self, method, path, chunks=None, read_timeout=60, **options):
        url = path if "://" in path else self.url + path
        if chunks:
            is_async = self.kind == "aiohttp" or "async" in self.kind
            options["content" if "httpx" in self.kind else "data"] = _each(chunks) if is_async else iter(chunks)
        if self.kind == "aiohttp":
            timeout = aiohttp.ClientTimeout(sock_read=read_timeout)
            async with self.client.request(method, url, timeout=timeout, **options) as response:
                return Got(response.status, await response.read())
        timeout = (60, read_timeout) if self.kind == "requests" else (60, read_timeout, 60, 60)
        response = self.client.request(method, url, timeout=timeout, **options)
        response = await response if isawaitable(response) else response
        return Got(response.status_code, response.content)


async def _each(chunks):
    for chunk in chunks:
        yield chunk


@asynccontextmanager
async def client_of(kind, one_connection=False):
    if kind == "aiohttp":
        connector = aiohttp.TCPConnector(limit=1 if one_connection else 100)
        async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
            yield session
    elif kind == "requests":
        with requests.Session() as session:
            session.trust_env = False
            if one_connection:
                session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=1, pool_block=True))
            yield session
    else:
        library = httpx2 if "httpx2" in kind else httpx
        limits = library.Limits(max_connections=1 if one_connection else 100)
        options = {"verify": NO_TLS, "trust_env": False, "follow_redirects": True, "limits": limits}
        if "async" in kind:
            async with library.AsyncClient(**options) as client:
                yield client
        else:
            with library.Client(**options) as client:
                yield client


@pytest.fixture(params=KINDS)
async def call(request, shop):
    async with client_of(request.param) as client:
        yield Caller(request.param, http.track(http.track(client)), shop.url)
