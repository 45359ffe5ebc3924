"""Tells a tracer that this process has takeback's code in it. Any other is kept from writing in the store."""

from functools import cache

from takeback.store.system.tracer_requests import ask_tracer

USES_STORE = "uses the store"


@cache
def announce_use_of_store() -> None:
    ask_tracer(USES_STORE)
