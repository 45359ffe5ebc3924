"""Recording how a call reached its service, so that a revert reaches it in the same way, and in no other."""

import json
import os
import subprocess
import sys
import threading
import time
from functools import cache, lru_cache
from typing import Any, Self

import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.configprovider import BOTOCORE_DEFAUT_SESSION_VARIABLES
from botocore.credentials import CredentialResolver
from pydantic import BaseModel

from takeback.effects.base.effect import Stuck
from takeback.effects.base.proxies import proxy_for
from takeback.effects.cloud import boto_internals
from takeback.store.secrets.vault import Vault, how_to_renew

_RENEWABLE = ("assume-role", "assume-role-with-web-identity", "sso", "login", "custom-process")
_FROM_A_FILE = ("shared-credentials-file", "config-file")
_OPTIONS = ("s3", "use_fips_endpoint", "use_dualstack_endpoint", "request_checksum_calculation")
_AWS = ".amazonaws."
_MARGIN = 120
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
HOW_TO_RENEW = how_to_renew(dict.fromkeys(_KEYS, ""))
_building = threading.Lock()
_renewed: dict[str, tuple[float, list[str]]] = {}


class Profile(BaseModel):
    name: str | None
    method: str
    config_file: str
    credentials_file: str
    account: str | None = None


class Access(BaseModel):
    """The endpoint, region, credentials and options of the client that made a call."""

    service: str
    endpoint: str
    """Like `keys` and `proxies`, a reference where it holds a secret."""
    region: str | None
    keys: list[str]
    """Empty for calls that are not signed."""
    expires: float | None = None
    profile: Profile | None = None
    """Gives new keys once those have expired."""
    verify: bool | str = True
    proxies: dict[str, str] | None = None
    options: dict[str, Any] = {}

    @classmethod
    def of(cls, client: Any, session: Any, vault: Vault) -> Self:
        meta = client.meta
        endpoint = meta.endpoint_url
        proxies = meta.config.proxies
        credentials = boto_internals.credentials_of(client)
        verify = boto_internals.verify_setting_of(client)
        access = cls(
            service=meta.service_model.service_name,
            endpoint=vault.conceal(endpoint) if {"@", "$"} & set(endpoint) else endpoint,
            region=meta.region_name,
            keys=[],
            verify=verify if isinstance(verify, bool) else os.path.abspath(verify),
            proxies=proxies and {scheme: vault.conceal(proxy) for scheme, proxy in proxies.items()},
            options={name: value for name in _OPTIONS if (value := getattr(meta.config, name, None))},
        )
        if credentials:
            frozen = credentials.get_frozen_credentials()
            expiry = boto_internals.expiry_of(credentials)
            access.keys = [vault.conceal(each) for each in (frozen.access_key, frozen.secret_key, frozen.token) if each]
            access.expires = expiry.timestamp() if expiry else None
            is_temporary_from_a_file = credentials.method in _FROM_A_FILE and frozen.token
            if credentials.method in _RENEWABLE or is_temporary_from_a_file:
                access.profile = _profile_of(session, credentials)
        return access

    @property
    def is_aws(self) -> bool:
        return _AWS in self.endpoint

    def client(self, vault: Vault) -> Any:
        endpoint = vault.reveal(self.endpoint)
        if self.proxies is not None:
            proxies = {scheme: vault.reveal(proxy) for scheme, proxy in self.proxies.items()}
        else:
            proxy = proxy_for(endpoint, vault.environment)
            proxies = {"http": proxy, "https": proxy} if proxy else {}
        options = json.dumps({**self.options, "proxies": proxies})
        return _client(self.service, endpoint, self.region, tuple(self._keys(vault)), self.verify, options)

    def _keys(self, vault: Vault) -> list[str]:
        if self.keys and is_renewed(vault):
            return [vault.reveal(f"${{{name}}}", renewed=True) for name in _KEYS if vault.is_renewed(name)]
        if self.profile and (self.expires or 0) < time.time() + _MARGIN:
            return _renew(self.profile, vault.environment)
        if self.expires and self.expires < time.time():
            raise Stuck(f"The temporary credentials of the call have expired. {HOW_TO_RENEW}")
        return [vault.reveal(each) for each in self.keys]


def is_renewed(vault: Vault) -> bool:
    """Whether a person has given keys to use in place of the calls' own."""
    return all(map(vault.is_renewed, _KEYS[:2]))


def shared_loader() -> Any:
    """One loader of service models for all sessions, because reading a model is slow."""
    return _blank_session().get_component("data_loader")


def _profile_of(session: Any, credentials: Any) -> Profile:
    def path(name: str) -> str:
        return os.path.abspath(os.path.expanduser(str(session.get_config_variable(name))))

    return Profile(
        name=session.profile,
        method=credentials.method,
        config_file=path("config_file"),
        credentials_file=path("credentials_file"),
        account=getattr(credentials, "account_id", None),
    )


def _renew(profile: Profile, environment: dict[str, str]) -> list[str]:
    """Get a profile's current keys.

    It takes a subprocess, because botocore and a credential_process read the environment that they are in.
    """
    env = {name: value for name, value in environment.items() if name not in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE")}
    env |= {"AWS_CONFIG_FILE": profile.config_file, "AWS_SHARED_CREDENTIALS_FILE": profile.credentials_file}
    env |= {"AWS_EC2_METADATA_DISABLED": "true"}
    identity = repr((profile, sorted(env.items())))
    until, keys = _renewed.get(identity, (0, []))
    if until > time.monotonic():
        return keys
    command = [
        sys.executable,
        "-P",
        os.path.join(os.path.dirname(__file__), "credential_process.py"),
        profile.name or "",
    ]
    try:
        done = subprocess.run(command, env=env, input=b"", capture_output=True, timeout=60, start_new_session=True)
        found = json.loads(done.stdout)
    except (subprocess.TimeoutExpired, ValueError):
        found = {"error": "it gave no answer"}
    named = f"The AWS profile {profile.name or 'default'}"
    if "error" in found:
        raise Stuck(f"{named} gives no credentials now ({found['error']}). Log in, and try again.")
    if found["method"] != profile.method or profile.account not in (None, found["account"]):
        raise Stuck(f"{named} no longer gives the credentials that the call used.")
    _renewed[identity] = (time.monotonic() + _MARGIN / 2, found["keys"])
    return list(found["keys"])


@cache
def _blank_session() -> Any:
    """A session that reads none of this process's variables and files, and finds no credentials."""
    defaults = {name: default for name, (_, _, default, _) in BOTOCORE_DEFAUT_SESSION_VARIABLES.items()}
    defaults |= {"config_file": os.devnull, "credentials_file": os.devnull, "ignore_configured_endpoint_urls": True}
    session = botocore.session.Session({name: (None, None, default, None) for name, default in defaults.items()})
    session.register_component("credential_provider", CredentialResolver([]))
    return session


@lru_cache(maxsize=16)
def _client(service: str, endpoint: str, region: str, keys: tuple[str, ...], verify: bool | str, options: str) -> Any:
    config = Config(
        **json.loads(options),
        **({} if keys else {"signature_version": UNSIGNED}),
        retries={"mode": "standard", "total_max_attempts": 4},
        connect_timeout=10,
    )
    named = dict(zip(("aws_access_key_id", "aws_secret_access_key", "aws_session_token"), keys, strict=False))

    def build(url: str | None) -> Any:
        return _blank_session().create_client(service, region, endpoint_url=url, verify=verify, config=config, **named)

    with _building:
        # With an explicit endpoint, AWS's own rules for buckets and regions would be off.
        if _AWS in endpoint and (client := build(None)).meta.endpoint_url == endpoint:
            return client
        return build(endpoint)
