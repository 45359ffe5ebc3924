"""Codex's provider: the Responses API."""

import json
import time

from support.coding_agents.model import Ask, Fault, Response, Shell, Write, events

CLASSIC_MODEL = "gpt-5.5"
CODE_MODEL = "gpt-6.3-astra"
"""It calls tools from JavaScript that it hands to one tool, `exec`."""

# Retries are left at their defaults, as users have them. While a command runs, the sandbox puts an empty `.git` in each
# folder that it may write in, and every other test would see the one in /tmp.
_CONFIG = """\
model = "{model}"
model_provider = "scripted"
check_for_update_on_startup = false

[model_providers.scripted]
name = "Scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_KEY"

[sandbox_workspace_write]
exclude_slash_tmp = true
exclude_tmpdir_env_var = true

[analytics]
enabled = false

[features]
apps = false
plugins = false
shell_snapshot = false
"""
_FAULTS = {
    "rate": (429, {"type": "requests", "code": "rate_limit_exceeded", "message": "Rate limit reached."}),
    "plan": (429, {"type": "usage_limit_reached", "plan_type": "plus"}),
    "overloaded": (503, {"code": "server_is_overloaded", "message": "Overloaded."}),
    "login": (401, {"code": "invalid_api_key", "message": "Incorrect API key provided."}),
    "context": (400, {"code": "context_length_exceeded", "message": "Your input exceeds the context window."}),
    "server": (500, {"type": "server_error", "message": "The server had an error."}),
}


class Dialect:
    def __init__(self, workspace):
        self.workspace = workspace

    def set_up(self, url, settings_folder, workspace):
        (settings_folder / "config.toml").write_text(_CONFIG.format(model=CLASSIC_MODEL, url=url))
        return {"CODEX_HOME": str(settings_folder), "SCRIPTED_KEY": "dummy"}

    def is_turn(self, request):
        return request.path.endswith("/responses") and bool(request.body.get("tools") or _in_code_mode(request))

    def respond(self, reply, request):
        if isinstance(reply, Fault):
            return _refusal(reply)
        if isinstance(reply, str):
            items = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]}]
        else:
            calls = [_in_own_terms(call) for call in (reply if isinstance(reply, list) else [reply])]
            if _in_code_mode(request) and calls[0][0] not in ("exec", "request_user_input"):
                calls = [("exec", "\n".join(f"await tools.{name}({json.dumps(given)});" for name, given in calls))]
            items = [_item(*call, f"call_{request.number}_{place}") for place, call in enumerate(calls)]
        response = {"id": f"resp_{request.number}"}
        return events(
            {"type": "response.created", "response": response},
            *({"type": "response.output_item.done", "item": item} for item in items),
            {"type": "response.completed", "response": response},
        )


def _in_code_mode(request):
    return any(item.get("type") == "additional_tools" for item in request.body.get("input", []))


def _in_own_terms(call):
    if isinstance(call, Shell):
        return "exec_command", {"cmd": call.command, "login": False}
    if isinstance(call, Write):
        lines = "".join(f"+{line}\n" for line in call.content.splitlines())
        return "apply_patch", f"*** Begin Patch\n*** Add File: {call.path}\n{lines}*** End Patch\n"
    if isinstance(call, Ask):
        options = [{"label": choice, "description": ""} for choice in call.choices]
        question = {"id": "choice", "header": "Choice", "question": call.question, "options": options}
        return "request_user_input", {"questions": [question]}
    return call.name, call.input


def _item(name, given, call_id):
    """A name may have a namespace before a dot, as those of MCP servers do."""
    namespace, _, name = name.rpartition(".")
    call = {"call_id": call_id, "name": name, **({"namespace": namespace} if namespace else {})}
    if isinstance(given, str):
        return {"type": "custom_tool_call", "input": given, **call}
    return {"type": "function_call", "arguments": json.dumps(given), **call}


def _refusal(fault):
    status, error = _FAULTS[fault.kind]
    headers = {}
    if fault.kind == "plan" and fault.after is not None:
        reset = int(time.time() + fault.after)
        error = {**error, "resets_at": reset}
        window = {"used-percent": 100, "window-minutes": 300, "reset-at": reset}
        headers = {f"x-codex-primary-{name}": value for name, value in window.items()}
    elif fault.after is not None:
        headers = {"retry-after": int(fault.after)}
    return Response(json.dumps({"error": error}), status, headers)
