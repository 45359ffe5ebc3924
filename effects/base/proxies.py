"""Finds the proxy that a run's environment names. The worker's own variables do not count."""

from collections.abc import Mapping
from urllib import request
from urllib.parse import urlsplit


def proxy_for(url: str, environment: Mapping[str, str]) -> str | None:
    names = sorted(name for name in environment if name.lower().endswith("_proxy"))  # Lower case comes last, and wins.
    proxies = {name.lower().removesuffix("_proxy"): environment[name] for name in names}
    address = urlsplit(url)
    if request.proxy_bypass_environment(address.netloc.rpartition("@")[2], proxies):  # type: ignore[attr-defined]
        return None
    proxy = proxies.get(address.scheme) or proxies.get("all") or None
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
