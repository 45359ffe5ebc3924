"""A tracked client of the shop, with rules for it, and a run to journal it in."""

import json
import ssl

import httpx
import pytest

from support.in_process.effect_run import EffectRun
from takeback.effects import http

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
RULES = """
[[http.rules]]
method = "POST"
url = "/charges"
undo = { method = "POST", url = "/refunds", json = { charge = "{response.id}", amount = "{request.amount}" } }

[[http.rules]]
method = "POST"
url = "/items"
status = 201
undo = { method = "DELETE", url = "/items/{response.id}" }

[[http.rules]]
method = "POST"
url = "/search/**"
read_only = true
""" + "".join(
    f'[[http.rules]]\nmethod = "{method}"\nurl = "/documents/*"\nrestore = true\n'
    for method in ("PUT", "PATCH", "DELETE")
)
REFUND = {"undo": http.Undo("POST", "/refunds", json={"charge": "{response.id}"})}
TOKEN = "an-unguessable-0123"


def shop_run(folder, shop, settings="", rules=RULES, hosts=None, env=None):
    allowed = json.dumps([shop.host] if hosts is None else hosts)
    return EffectRun(folder, f'[http]\nallow_hosts = {allowed}\nbackoff = "1ms"\n{settings}\n{rules}', env)


@pytest.fixture
def make_effect_run(tmp_path, shop):
    recordings = []

    def make(*args, **options):
        recordings.append(shop_run(tmp_path, shop, *args, **options).recording())
        return recordings[-1].__enter__()

    yield make
    for recording in recordings:
        recording.__exit__(None, None, None)


@pytest.fixture
def effect_run(make_effect_run):
    return make_effect_run()


@pytest.fixture
def api(shop):
    with http.track(httpx.Client(base_url=shop.url, verify=NO_TLS, trust_env=False)) as client:
        yield client


def document(shop, name="a"):
    return json.loads(shop.documents[name][1])


def put(shop, fields, name="a"):
    shop.documents[name] = ("application/json", json.dumps(fields).encode())
