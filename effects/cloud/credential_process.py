"""A script that prints a profile's current keys, for the worker to read."""

import json
import sys
from typing import Any

import botocore.session


def keys_of(profile: str | None) -> dict[str, Any]:
    session = botocore.session.Session(profile=profile)
    for provider in ("env", "container-role", "iam-role"):
        session.get_component("credential_provider").remove(provider)
    credentials = session.get_credentials()
    if credentials is None:
        return {"error": "it has none"}
    frozen = credentials.get_frozen_credentials()
    keys = [each for each in (frozen.access_key, frozen.secret_key, frozen.token) if each]
    return {"keys": keys, "method": credentials.method, "account": getattr(credentials, "account_id", None)}


if __name__ == "__main__":
    try:
        print(json.dumps(keys_of(sys.argv[1] or None)))
    except Exception as error:
        print(json.dumps({"error": type(error).__name__}))  # Its text may quote a program's output.
