"""Which Temporal to talk to: the one that Temporal's standard settings name, else this home's own."""

import asyncio
import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from temporalio.client import Client
from temporalio.converter import DataConverter
from temporalio.envconfig import ClientConfigProfile
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import GrpcCompression

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.worker.connection.encryption import encrypted
from takeback.worker.connection.keys import Keys
from takeback.worker.isolation.server_key import ServerKey

DEFAULT_ADDRESS = "localhost:7233"
DEFAULT_NAMESPACE = "default"
CONNECT_TIMEOUT = 10.0
_HUNG_UP = "it broke the connection off, perhaps for want of --tls or a client certificate"


@dataclass(frozen=True)
class ServerTarget:
    """A Temporal server and namespace, with the settings to connect to it."""

    address: str
    namespace: str = DEFAULT_NAMESPACE
    embedded: bool = False
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The `TEMPORAL_*` settings, with command-line flags in their place. A worker is started with them."""
    server_key: ServerKey | None = None

    @classmethod
    def configured(cls, flags: Mapping[str, str]) -> "ServerTarget | None":
        variables = {name: value for name, value in os.environ.items() if name.startswith("TEMPORAL_") and value}
        variables.update(flags)
        profile = _profile(variables)
        namespace = profile.namespace or DEFAULT_NAMESPACE
        if not (profile.address or profile.api_key or namespace != DEFAULT_NAMESPACE):
            return None
        return cls(profile.address or DEFAULT_ADDRESS, namespace, variables=variables)

    def __str__(self) -> str:
        if self.embedded:
            return f"the embedded Temporal server at {self.address}"
        profile = self.variables.get("TEMPORAL_PROFILE")
        if "TEMPORAL_ADDRESS" in self.variables:
            source = "set by --address or TEMPORAL_ADDRESS"
        else:
            source = f"set by Temporal's profile {profile or 'default'!r}"
        return f"Temporal at {self.address} (namespace {self.namespace}; {source})"

    def environment(self) -> dict[str, str]:
        return {**self.variables, "TEMPORAL_ADDRESS": self.address, "TEMPORAL_NAMESPACE": self.namespace}

    def keys(self) -> Keys:
        return Keys.configured().with_server_key(self.server_key)

    async def connect(self, with_logs: bool = False, runtime: Runtime | None = None) -> Client:
        """Connect a client, with encryption and the codec. `with_logs` is for a worker, which wants the SDK's logs."""
        runtime = runtime or (None if with_logs else _quiet_runtime())
        converter = DataConverter.default if self.embedded else self._converter()
        keys = self.keys()
        if keys.by_id or not with_logs:  # Any codec slows each of a worker's tasks.
            converter = encrypted(converter, keys)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                if self.embedded:
                    return await Client.connect(
                        self.address,
                        namespace=self.namespace,
                        data_converter=converter,
                        runtime=runtime,
                        grpc_compression=GrpcCompression.NONE,  # On loopback it only costs time.
                    )
                config = _profile(self.environment()).to_client_connect_config()
                return await Client.connect(**config, data_converter=converter, runtime=runtime)
        except (RuntimeError, TimeoutError, ValueError, OSError) as error:
            raise TakebackError("unreachable", f"Cannot reach {self}: {_cause(error)}.") from None

    def _converter(self) -> DataConverter:
        codec = _codec_table(self.variables)
        endpoint = self.variables.get("TEMPORAL_CODEC_ENDPOINT") or codec.get("endpoint")
        if not endpoint:
            return DataConverter.default
        from takeback.worker.connection.codec import RemoteCodec

        authorization = self.variables.get("TEMPORAL_CODEC_AUTH") or codec.get("auth")
        return replace(DataConverter.default, payload_codec=RemoteCodec(endpoint, self.namespace, authorization))


@cache
def _quiet_runtime() -> Runtime:
    """A runtime that logs nothing.

    The SDK logs its retries to standard output, which belongs to a command or to JSON.
    """
    return Runtime(telemetry=TelemetryConfig(logging=None), worker_heartbeat_interval=None)


def _profile(variables: Mapping[str, str]) -> ClientConfigProfile:
    try:
        return ClientConfigProfile.load(variables.get("TEMPORAL_PROFILE"), override_env_vars=variables)
    except (RuntimeError, ValueError) as error:
        raise TakebackError("bad_settings", clean(f"Temporal's settings cannot be read: {error}")) from None


def _codec_table(variables: Mapping[str, str]) -> dict[str, str]:
    """The codec settings of the Temporal profile, which the SDK does not read."""
    import platformdirs

    path = variables.get("TEMPORAL_CONFIG_FILE") or Path(platformdirs.user_config_dir("temporalio"), "temporal.toml")
    with suppress(OSError, KeyError, ValueError), open(path, "rb") as file:
        return dict(tomllib.load(file)["profile"][variables.get("TEMPORAL_PROFILE", "default")]["codec"])
    return {}


def _cause(error: Exception) -> str:
    text = str(error)
    known = {
        "ConnectionRefused": "the connection was refused",
        "dns error": "its name could not be resolved",
        "InvalidCertificate": "its TLS certificate was not accepted",
        "InvalidUri": "that is not an address",
        "Unauthenticated": "it wants a valid API key (--api-key or TEMPORAL_API_KEY)",
        "PermissionDenied": "the API key or the client certificate has no permission there",
        "CertificateRequired": "it wants a client certificate (--tls-cert-path and --tls-key-path)",
        "UnknownCA": "it does not accept the client certificate",
        "KeyMismatch": "the client certificate and the private key do not belong together",
        "status: 400": "a proxy refused the request, perhaps for want of the right client certificate",
        "call error after connection: Status { code: Cancelled": _HUNG_UP,
        "h2 protocol error": _HUNG_UP,
        "transport error": _HUNG_UP,
    }
    return next((plain for mark, plain in known.items() if mark in text), clean(text, 200) or "it did not answer")
