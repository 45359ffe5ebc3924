"""Journals what the tracer saw leave the machine: each outward command as an action, and the hosts of each action.

How far its record has been read is in the log's state, so that each command is journaled once, by whichever process
comes first.
"""

import os
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from takeback.contract.text import LABEL_LIMIT, clean
from takeback.store.runs import effect_log, outward_notes, traced_processes
from takeback.store.runs.effect_log import StoredEffect
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.runs.trace_record import TraceNote, TraceRecord
from takeback.store.system.polling import wait_until
from takeback.store.system.process_id import is_alive

MOST_HOSTS, MOST_PORTS = 20, 3
_END_NOTED_WITHIN = 5.0
_THIS_MACHINE = ("localhost", "127.", "::1")


@dataclass
class _Progress:
    """It is stored as the log state's `outward`."""

    launch: int
    read: int = 0
    hosts: dict[str, list[int]] = field(default_factory=dict)
    """Those that no action has yet, each with its first ports."""
    running: dict[str, str] = field(default_factory=dict)
    """The effect of each command that has not ended, by its process and its reason."""
    announced: list[str] = field(default_factory=list)
    """The reasons of the commands that were journaled from the text of an open call, before they ran."""

    @classmethod
    def of(cls, state: LogState) -> "_Progress":
        # After a move to another machine, a launch has another record.
        is_current = state.outward and state.outward["launch"] == state.launch
        return cls(**state.outward) if state.outward and is_current else cls(state.launch)


def begin_command(log: LogTransaction, line: str, why: str, started: bool = False) -> StoredEffect:
    # The fields of `command.Outward`, by hand: loading pydantic would take a hook's whole time.
    data = {"line": line, "why": why, **({"started": True} if started else {})}
    fields = {"kind": "command.outward", "data": data, "summary": why, "irreversible": why}
    return effect_log.begin(log, clean(line, LABEL_LIMIT), os.urandom(16).hex(), fields)


def announce(log: LogTransaction, reasons: list[str]) -> None:
    """Say that these commands have been journaled from their text, so that they are not again when they start."""
    progress = _Progress.of(log.state)
    progress.announced += reasons
    log.state.outward = asdict(progress)


def catch_up(run: StoredRun, log: LogTransaction) -> None:
    """Journal the outward commands that have started or ended, and keep the hosts for the open action."""
    record = TraceRecord(run.folder)
    if not (end := record.end()) or log.state.gate == "closed":
        return
    progress = _Progress.of(log.state)
    for note in record.read(progress.read, end, TraceNote):
        if not isinstance(note, TraceNote) or note.fields.get("launch") != progress.launch:
            continue
        if note.topic == outward_notes.HOST and log.state.snapshot:
            _keep_host(progress.hosts, note.fields["host"], note.fields["port"])
        elif note.topic == outward_notes.OUTWARD and note.fields["why"] in progress.announced:
            progress.announced.remove(note.fields["why"])
        elif note.topic == outward_notes.OUTWARD:
            stored = begin_command(log, note.fields["line"], note.fields["why"], started=True)
            log.state.effects = {
                **(log.state.effects or {}),
                stored.ref: log.state.supervisor or note.fields["process"],
            }
            progress.running[_key(note.fields)] = stored.ref
        elif note.topic == outward_notes.OUTWARD_END:
            ref = progress.running.pop(_key(note.fields), None)
            if ref and ref in (log.state.effects or {}):  # Otherwise it has been ended as an orphan.
                _end_command(log, _load(run, log, ref), note.fields["status"])
    progress.read = end
    log.state.outward = asdict(progress)


def finish(run: StoredRun, log: LogTransaction) -> None:
    """Catch up at a launch's end. A command that lives on after it has an unknown outcome."""

    def has_every_end() -> bool:
        catch_up(run, log)
        # A parent may learn of an end before the tracer has noted it.
        ended = [key for key in _Progress.of(log.state).running if not is_alive(key.partition(" ")[0])]
        return not ended or traced_processes.was_tracer_killed(run.folder, log.state.launch)

    wait_until(has_every_end, _END_NOTED_WITHIN)
    progress = _Progress.of(log.state)
    if progress.running:
        for ref in progress.running.values():
            if ref in (log.state.effects or {}):
                effect_log.end(log, replace(_load(run, log, ref), outcome="unknown"))
        log.state.outward = asdict(replace(progress, running={}))


def add_hosts(log: LogTransaction, action: str | None) -> None:
    """Give an action that this transaction has ended the hosts that it connected to, if its processes were watched."""
    if log.state.watch != "processes":
        return
    progress = _Progress.of(log.state)
    for entry in log.entries:
        if entry["type"] == "ended" and entry["id"] == action:
            entry["hosts"] = _listed(progress.hosts)
            forget_action(log.state)


def forget_action(state: LogState) -> None:
    """Drop what was kept for the action that has ended."""
    if state.outward:
        state.outward = asdict(replace(_Progress.of(state), hosts={}, announced=[]))


def hosts_so_far(run: StoredRun) -> list[str] | None:
    """List the hosts of the open action without journaling them, if its processes are watched."""
    if (state := run.log.state()).watch != "processes":
        return None
    progress = _Progress.of(state)
    for note in TraceRecord(run.folder).notes(outward_notes.HOST, progress.read):
        if note.fields["launch"] == progress.launch:
            _keep_host(progress.hosts, note.fields["host"], note.fields["port"])
    return _listed(progress.hosts)


def _load(run: StoredRun, log: LogTransaction, ref: str) -> StoredEffect:
    """Load a command's effect, which this very transaction may have begun."""
    if entry := next((entry for entry in log.entries if entry.get("ref") == ref), None):
        return StoredEffect(**{name: value for name, value in entry.items() if name != "type"})
    return effect_log.load(run.log, ref)


def _key(fields: dict[str, Any]) -> str:
    return f"{fields['process']} {fields['why']}"


def _end_command(log: LogTransaction, stored: StoredEffect, status: int) -> None:
    how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
    why = f"{stored.summary} It {how}{', and may have done a part' if status else ''}."
    data = {**stored.data, "status": status}
    effect_log.end(log, replace(stored, data=data, summary=why, irreversible=why, outcome="failed" if status else "ok"))


def _keep_host(hosts: dict[str, list[int]], host: str, port: int) -> None:
    if host in hosts or len(hosts) <= MOST_HOSTS:
        ports = hosts.setdefault(host, [])
        if port not in ports and len(ports) <= MOST_PORTS:
            ports.append(port)


def _listed(hosts: dict[str, list[int]]) -> list[str]:
    """List hosts as `HOST:PORT`, other machines first. One with many ports, as tests use, is listed without them."""
    listed = []
    for host in sorted(hosts, key=lambda host: host.startswith(_THIS_MACHINE)):
        name = clean(f"[{host}]" if ":" in host else host, LABEL_LIMIT)
        ports = hosts[host] if len(hosts[host]) <= MOST_PORTS else [0]
        listed += [f"{name}:{port}" if port else name for port in ports]
    return [*listed[:MOST_HOSTS], "…"] if listed[MOST_HOSTS:] else listed
