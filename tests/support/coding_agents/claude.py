"""Anthropic's Messages API, as Claude Code uses it."""

import json
import time

from support.coding_agents.model import Ask, Fault, Response, Shell, Tool, Write, events

_ERRORS = {
    "rate": (429, "rate_limit_error", "Too many requests."),
    "plan": (429, "rate_limit_error", "Too many requests."),
    "overloaded": (529, "overloaded_error", "Overloaded"),
    "login": (401, "authentication_error", "invalid x-api-key"),
    "context": (400, "invalid_request_error", "prompt is too long: 2000000 tokens > 200000 maximum"),
    "bad_request": (400, "invalid_request_error", "messages.1.content.0: unexpected block"),
    "server": (500, "api_error", "Internal server error"),
}


class Dialect:
    def __init__(self, workspace):
        self.workspace = workspace

    def set_up(self, url, settings_folder, workspace):
        """As the user of a plan, whose limits alone have reset times. Add `CLAUDE_CODE_MAX_RETRIES` to see retries."""
        (settings_folder / "settings.json").write_text(json.dumps({"includeCoAuthoredBy": False}))
        return {
            "CLAUDE_CONFIG_DIR": str(settings_folder),
            "ANTHROPIC_BASE_URL": url,
            "CLAUDE_CODE_OAUTH_TOKEN": "dummy",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
        }

    def is_turn(self, request):
        return request.path.partition("?")[0] == "/v1/messages" and bool(request.body.get("tools"))

    def respond(self, reply, request):
        if isinstance(reply, Fault):
            return _error(reply)
        parts = reply if isinstance(reply, list) else [reply]
        stream = []
        for index, part in enumerate(parts):
            block, delta = self._block(part, f"toolu_{request.number}_{index}")
            stream += [
                {"type": "content_block_start", "index": index, "content_block": block},
                {"type": "content_block_delta", "index": index, "delta": delta},
                {"type": "content_block_stop", "index": index},
            ]
        usage = {"input_tokens": 10, "output_tokens": 10}
        message = {"id": f"msg_{request.number}", "type": "message", "role": "assistant", "content": [], "usage": usage}
        reason = "end_turn" if all(isinstance(part, str) for part in parts) else "tool_use"
        return events(
            {"type": "message_start", "message": {**message, "model": request.body.get("model")}},
            *stream,
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"},
        )

    def _block(self, part, call_id):
        if isinstance(part, str):
            return {"type": "text", "text": ""}, {"type": "text_delta", "text": part}
        tool = self._tool(part)
        block = {"type": "tool_use", "id": call_id, "name": tool.name, "input": {}}
        return block, {"type": "input_json_delta", "partial_json": json.dumps(tool.input)}

    def _tool(self, call):
        match call:
            case Shell(command):
                return Tool("Bash", {"command": command})
            case Write(path, content):
                return Tool("Write", {"file_path": str(self.workspace / path), "content": content})
            case Ask(question, choices):
                options = [{"label": choice, "description": f"Go with {choice}"} for choice in choices]
                asked = {"question": question, "header": "Choice", "options": options, "multiSelect": False}
                return Tool("AskUserQuestion", {"questions": [asked]})
        return call


def _error(fault):
    status, kind, message = _ERRORS[fault.kind]
    headers = {}
    if fault.kind == "plan":
        reset = round(time.time() + (3600 if fault.after is None else fault.after))
        limit = {"status": "rejected", "reset": reset, "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    elif fault.after is not None:
        headers = {"retry-after": round(fault.after)}
    return Response(json.dumps({"type": "error", "error": {"type": kind, "message": message}}), status, headers)
