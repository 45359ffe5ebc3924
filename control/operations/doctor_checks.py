"""The checks of `takeback doctor`. They start nothing."""

import os
import shutil
from collections.abc import Awaitable, Callable

from takeback import __version__
from takeback.contract.text import size_text
from takeback.control.client.operator import Operator
from takeback.control.operations.session import Session
from takeback.effects.tracking import warnings
from takeback.store.blobs.store import Blobs
from takeback.store.policy_files import load_policy
from takeback.store.system.atomic_files import write_file
from takeback.worker.isolation.choice import DESCRIPTIONS, best_protection
from takeback.worker.observability import span_delivery, trace_settings

LITTLE_SPACE = 10**9

Finding = tuple[str, str]
"""`ok`, `warning` or `failed`, and the details."""


async def _store(session: Session) -> Finding:
    packs = session.home.store_folder("packs")
    write_file(packs / "probe", b"probe")
    (packs / "probe").unlink()
    with Blobs(session.home) as blobs:
        damaged = blobs.count_damaged()
    used = sum(file.stat().st_size for file in packs.glob("*.pack"))
    free = shutil.disk_usage(packs).free
    detail = f"{session.home.path} holds {size_text(used)}, with {size_text(free)} free"
    if damaged:
        return "warning", f"{detail}. Known to be damaged or missing: {damaged:,} blobs"
    return "warning" if free < LITTLE_SPACE else "ok", detail


async def _workspace(session: Session) -> Finding:
    policy = load_policy(session.here, None)
    remarks = [*policy.notices, *warnings.about_installation(session.here)]
    return ("warning", " ".join(remarks)) if remarks else ("ok", f"the policy for {session.here} is valid")


async def _temporal(session: Session) -> Finding:
    services = session.services
    if services.target.embedded and not services.server.daemon.pid:
        program = next(services.server.programs.candidates(), None)
        return "ok", f"not running; the next command starts {program or 'it, after downloading it from conda-forge'}"
    await Operator(await services.target.connect(), patience=0).runs(limit=1)
    return "ok", f"{services.target} answers"


async def _access(session: Session) -> Finding:
    services = session.services
    if not services.target.embedded:
        return "ok", "your cluster decides who can read and operate runs"
    protection = services.server.protection if services.server.daemon.pid else best_protection()
    if protection is None:
        return "warning", "an earlier release's server is open to every user here; the next command replaces it"
    if protection == "key":
        return "warning", f"{DESCRIPTIONS[protection]}. `takeback up` says how to use it"
    has_key = services.target.server_key is not None
    return "ok", DESCRIPTIONS[protection] + (". This home also keeps the key that it once needed" if has_key else "")


async def _worker(session: Session) -> Finding:
    worker = session.services.worker
    if worker.pid and worker.facts.get("version") != __version__:
        remedy = "restart it" if worker.facts.get("foreground") else "the next command replaces it"
        return "warning", f"pid {worker.pid} is of release {worker.facts.get('version')}; {remedy}"
    return (
        "ok",
        f"pid {worker.pid}, logging to {worker.log}" if worker.pid else "not running; the next command starts it",
    )


async def _traces(session: Session) -> Finding:
    worker = session.services.worker
    here = trace_settings.settings_in(os.environ)
    in_force = worker.facts.get("tracing", {}) if worker.pid else here
    if here and here != in_force:
        return "warning", "this shell's OTEL_* settings are not the worker's; `takeback up` applies them"
    is_tracing = worker.pid and trace_settings.destination(in_force)
    if is_tracing and (troubles := span_delivery.problems_in(worker.facts.get("spans", {}))):
        return "warning", "; ".join([trace_settings.describe(in_force), *troubles])
    return "ok", trace_settings.describe(in_force)


CHECKS: dict[str, Callable[[Session], Awaitable[Finding]]] = {
    "store": _store,
    "workspace": _workspace,
    "temporal": _temporal,
    "access": _access,
    "worker": _worker,
    "traces": _traces,
}
