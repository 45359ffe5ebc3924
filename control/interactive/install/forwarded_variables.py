"""The variables that an agent has to pass on to takeback's hooks and MCP server.

Codex gives a server next to none of its environment. Gemini CLI withholds whatever looks like a secret, by its name or
by its value. Both take a list in their settings, which holds names and never values.
"""

import json
import os
import re
from contextlib import suppress

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.policy.placeholders import REFERENCE
from takeback.store.policy_files import load_own_policy
from takeback.worker.connection.keys import FILE_VARIABLE, KEY_VARIABLE

_ALWAYS = (
    *(names.HOME_VARIABLE, names.LAUNCH_VARIABLE, names.RUN_VARIABLE, "XDG_STATE_HOME", "XDG_CONFIG_HOME"),
    *("TEMPORAL_ADDRESS", "TEMPORAL_NAMESPACE", "TEMPORAL_PROFILE", "TEMPORAL_CONFIG_FILE", "TEMPORAL_API_KEY"),
    *("TEMPORAL_TLS", "TEMPORAL_TLS_SERVER_CA_CERT_PATH", "TEMPORAL_TLS_SERVER_NAME"),
    *("TEMPORAL_TLS_CLIENT_CERT_PATH", "TEMPORAL_TLS_CLIENT_KEY_PATH"),
    *(KEY_VARIABLE, FILE_VARIABLE, names.STORE_KEY_VARIABLE),
    *("TEMPORAL_TLS_SERVER_CA_CERT_DATA", "TEMPORAL_TLS_CLIENT_CERT_DATA", "TEMPORAL_TLS_CLIENT_KEY_DATA"),
    *("TEMPORAL_CODEC_ENDPOINT", "TEMPORAL_CODEC_AUTH", "TEMPORAL_GRPC_META_AUTHORIZATION"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_ENDPOINT_URL"),
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CA_BUNDLE"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR"),
)
_FAMILY = re.compile(r"(TEMPORAL|OTEL)_\w+|AWS_ENDPOINT_URL_\w+|TAKEBACK_(TEMPORAL_CLI|TRACE_ARGUMENTS)", re.ASCII)
"""These have too many members to list, so those that are set are taken."""


def needed_variables() -> list[str]:
    """Return the names for Temporal, the keys, the shared store, tracing, and the user's `[http]` and `[mail]`."""
    in_use = sorted(filter(_FAMILY.fullmatch, os.environ))
    return list(dict.fromkeys([*_ALWAYS, *in_use, *_named_by_policy()]))


def drop_unset() -> None:
    """Remove the empty variables that Gemini CLI makes of references to unset ones. AWS_PROFILE="" is an error."""
    for name in needed_variables():
        if os.environ.get(name) == "":
            del os.environ[name]


def _named_by_policy() -> list[str]:
    """Return the variables that the user's own policy names.

    A workspace's must not choose which secrets an agent's tools get.
    """
    with suppress(TakebackError):  # Whatever needs a broken policy says so.
        effects = load_own_policy().effects
        in_mail = REFERENCE.findall(json.dumps(effects.get("mail", {})))
        return sorted({*effects.get("http", {}).get("credentials", ()), *in_mail})
    return []
