"""What an agent sends: hook payloads, lines of its stream and shell commands, under a cap on memory and CPU."""

from support.system.limited_process import capped


def test_a_hook_payload_beyond_a_limit_is_refused_by_name(tmp_path):
    code = """
        import os, subprocess
        from pathlib import Path
        from takeback.supervision import hook
        from takeback.supervision.hooks.server import HookServer

        server = HookServer(Path("hook.socket"))
        Path("items").write_bytes(b'{"a": [' + b"[]," * 20_000_000)
        Path("deep").write_bytes(b'{"a":' * 100_000)
        Path("large").write_bytes(b'{"content": "' + b"[a, b]" * 5_000_000 + b'"}')
        for name in ("/dev/zero", "items", "deep", "large"):
            command = [sys.executable, "-I", "-S", hook.__file__, os.path.abspath("hook.socket"), "before"]
            running = subprocess.Popen(command, stdin=open(name), stderr=subprocess.PIPE, text=True)
            call = server.accept()
            try:
                call.allow("" if call.payload else "empty")
            except ValueError as error:
                call.refuse(str(error))
            report([running.communicate()[1], running.returncode])
    """
    assert capped(code, tmp_path) == [
        ["it is larger than 64 MB", 2],
        ["it has more than 1,000,000 items", 2],
        ["it is nested too deeply", 2],
        ["", 0],
    ]


def test_paths_and_transcripts_that_a_hook_names_cost_little(tmp_path):
    code = """
        import os
        from takeback.supervision.agents.codex.errors import exact_reset
        from takeback.supervision.hooks.payloads import HookEvent, ended_at

        patch = {"command": "*** Add File: a\\n" * 3_000_000}
        call = {"tool_name": "Write", "tool_input": {"file_path": "a/" * 2_000_000}}
        report(HookEvent("claude", "PreToolUse", call, "/w").paths)
        try:
            report(HookEvent("codex", "PreToolUse", {"tool_name": "apply_patch", "tool_input": patch}, "/w").paths)
        except ValueError as error:
            report("1,000,000 characters" in str(error))
        block = {"type": "tool_result", "tool_use_id": "7"}
        result = {"timestamp": "1970-01-01T00:00:07Z", "message": {"content": [block]}}
        with open("transcript", "w") as file:
            file.seek(5 << 30)
            file.write("\\n" + json.dumps(result))
        os.mkfifo("fifo")
        report([ended_at(name, 0, "7") for name in ("transcript", "fifo", "/dev/zero")])
        report([exact_reset(name, 5, 0) for name in ("transcript", "fifo", "/dev/zero")])
    """
    assert capped(code, tmp_path) == [None, True, [7 * 10**9, None, None], [5, 5, 5]]


def test_no_line_of_a_stream_costs_much(tmp_path):
    code = """
        from pathlib import Path
        from takeback.contract.policy.settings import AgentSettings
        from takeback.supervision.agents.adapter import Start
        from takeback.supervision.agents.registry import adapter_for

        def adapter(name):
            given = {"settings": AgentSettings(name), "arguments": [], "environment": {"HOME": "."}, "cwd": "."}
            given |= {"prompt": "Go", "folder": Path(name), "hook": ["hook"]}
            return adapter_for(Start(**dict.fromkeys(Start.__annotations__) | given))

        for name in ("claude", "codex", "gemini", "opencode"):
            report([adapter(name).read(line) for line in ("[" * 8_000_000, '{"a": [' + "{}," * 2_700_000 + "1]}")])
        logged = "2026-01-01T00:00:00Z WARN "
        command = {"type": "command_execution", "id": "1", "command": "sh -c " + "a" * 7_000_000}
        codex = adapter("codex")
        codex.read_error(logged + "a{" * 4_000_000)
        codex.read_error(logged + "codex_otel.trace_safe: " + "a" * 8_000_000)
        codex.read_error("Error: thread/resume" + "This chat uses model provider " * 250_000)
        codex.read(json.dumps({"type": "item.started", "item": command}))
        codex.hook("PreToolUse", {"tool_use_id": "1", "tool_name": "_user_" * 1_000_000 + "!"})
        gemini = adapter("gemini")
        gemini.read(json.dumps({"type": "error", "message": "input token count" * 100_000}))
        report(gemini.verdict(1).kind)
    """
    assert capped(code, tmp_path) == [*[[None, None]] * 4, "crash"]


def test_a_shell_line_that_cannot_be_read_is_named_as_possibly_outward():
    code = """
        from takeback.effects.commands import outward

        script = "cat > notes <<END\\n" + "Then run git push.\\n" * 10_000 + "END\\n"
        pushes = "".join(f"git push origin b{number};" for number in range(1000))
        for line in (script, script + "git push", "echo a;" * 100_000, "$[" * 100_000 + " git push", "a " * 30_000_000):
            report([why for _, why in outward.in_line(line)])
        found = outward.in_line(pushes)
        report([len(found), found[-1][1]])
    """
    quoted, pushed, harmless, broken, endless, many = capped(code)
    assert quoted == harmless == []
    assert pushed == ["`git push` sends commits to another repository."]
    assert broken == endless and "too long or too intricate" in broken[0]
    assert many == [51, "It is the first of 950 more commands that reach other people."]
