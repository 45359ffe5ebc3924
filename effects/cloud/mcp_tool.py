"""Making one AWS call that an agent has described, for the MCP server."""

import base64
import difflib
from collections.abc import Mapping
from contextlib import closing
from datetime import datetime
from typing import Any

import botocore.session
from botocore import exceptions
from botocore.eventstream import EventStream
from botocore.response import StreamingBody

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.cloud.access import shared_loader
from takeback.effects.cloud.tracking import track

_LONGEST_BODY = 1_000_000


def perform(service: str, operation: str, parameters: Mapping[str, Any], region: str | None = None) -> dict[str, Any]:
    """Make a journaled call, with the endpoint and keys of the standard AWS variables. The result can be JSON."""
    session = botocore.session.Session()
    session.register_component("data_loader", shared_loader())
    try:
        session.get_component("credential_provider").remove("iam-role")  # The machine's role is not the agent's.
        with closing(track(session).create_client(service, region)) as client:
            reply = getattr(client, _method(client, operation))(**parameters)
            return {name: _plain(value) for name, value in reply.items() if name != "ResponseMetadata"}
    except exceptions.UnknownServiceError:
        hint = _hint(service.lower(), session.get_available_services())
        raise TakebackError("bad_request", clean(f"There is no AWS service {service!r}.{hint}")) from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        reason = "There are no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        raise TakebackError("missing_credential", reason) from None
    except exceptions.NoRegionError:
        raise TakebackError("bad_request", "There is no region. Give one, or set AWS_DEFAULT_REGION.") from None
    except (exceptions.ParamValidationError, ValueError) as error:
        raise TakebackError("bad_request", clean(str(error).replace("\n", " "))) from None
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise TakebackError("cloud_failed", clean(str(error))) from None


def _method(client: Any, operation: str) -> str:
    """Find the client's method for an operation, spelled as in the API, in boto3 or on the command line."""
    methods = client.meta.method_to_api_mapping
    wanted = operation.lower().replace("_", "").replace("-", "")
    if found := next((method for method, name in methods.items() if name.lower() == wanted), None):
        return str(found)
    service = client.meta.service_model.service_name
    raise TakebackError("bad_request", clean(f"{service} has no operation {operation!r}.{_hint(operation, methods)}"))


def _hint(word: str, known: Any) -> str:
    close = difflib.get_close_matches(word[:100], known, 1)
    return f" Did you mean {close[0]}?" if close else ""


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | EventStream):
        return [_plain(each) for each in value]
    if isinstance(value, StreamingBody):
        with closing(value):
            data = value.read(_LONGEST_BODY + 1)
        return {"start": _plain(data[:-1]), "truncated": True} if len(data) > _LONGEST_BODY else _plain(data)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    return value.isoformat() if isinstance(value, datetime) else value
