"""What a service inherits from the command that happens to start it: settings by name, and no other secret."""

import os
from fnmatch import fnmatchcase

from takeback.contract import names

Patterns = tuple[str, ...]

_BASICS: Patterns = (
    *("PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "LANG", "LANGUAGE", "LC_*", "XDG_*"),
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONUTF8", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"),
    *("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"),
)
_GO_RUNTIME: Patterns = ("GOGC", "GOMAXPROCS", "GOMEMLIMIT")
FOR_A_WORKER: Patterns = (
    *("TAKEBACK_TEMPORAL_CLI", "TAKEBACK_ENCRYPTION_KEY", "TAKEBACK_DEBUG"),
    # For webhooks and the collector.
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    # For a notification's command, and for a run that moves to this machine.
    *("SHELL", "HOSTNAME", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "SSH_AUTH_SOCK"),
    # Where libpq looks for what a stored URL leaves out.
    *("PGPASSFILE", "PGSERVICEFILE", "PGSYSCONFDIR", "KRB5CCNAME", "KRB5_CONFIG"),
    *_GO_RUNTIME,
)
FOR_A_SHARED_STORE: Patterns = (names.STORE_KEY_VARIABLE, "AWS_*")


def inherited(*patterns: str) -> dict[str, str]:
    """The basics, and this process's variables that match."""
    wanted = (*_BASICS, *patterns)
    return {name: value for name, value in os.environ.items() if any(fnmatchcase(name, each) for each in wanted)}


def for_the_server() -> dict[str, str]:
    """The server's environment. It does not start without a user's name, which a container may lack."""
    return {"USER": str(os.geteuid())} | inherited(*_GO_RUNTIME)
