"""The chat completions API, as opencode uses it with a provider of the user's own."""

import json

from support.coding_agents.model import Ask, Fault, Response, Shell, Write, events

_FAULTS = {
    "rate": (429, "rate_limit_exceeded", "Rate limit reached for requests."),
    "plan": (429, "usage_limit_reached", "The usage limit has been reached."),
    "overloaded": (529, "overloaded_error", "Overloaded"),
    "login": (401, "invalid_api_key", "Incorrect API key provided."),
    "context": (400, "context_length_exceeded", "This model's maximum context length is 128000 tokens."),
    "server": (500, "server_error", "The server had an error while processing your request."),
}
_SWITCHED_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE")


class Dialect:
    def __init__(self, workspace):
        self.workspace = workspace

    def set_up(self, url, settings_folder, workspace):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"},
            "models": {"first": {}, "second": {}},
        }
        settings = {
            "$schema": "https://opencode.ai/config.json",  # Or opencode adds it to the file.
            "provider": {"scripted": provider},
            "enabled_providers": ["scripted"],
            "model": "scripted/first",
            "small_model": "scripted/first",
        }
        folder = settings_folder / "config" / "opencode"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "opencode.json").write_text(json.dumps(settings))
        return {
            **{
                f"XDG_{kind.upper()}_HOME": str(settings_folder / kind) for kind in ("config", "data", "state", "cache")
            },
            **{f"OPENCODE_DISABLE_{feature}": "1" for feature in _SWITCHED_OFF},
            "npm_config_offline": "true",
        }

    def is_turn(self, request):
        return bool(request.body.get("tools"))

    def respond(self, reply, request):
        if isinstance(reply, Fault):
            return _fault(reply)
        if isinstance(reply, str):
            return _stream({"content": reply}, "stop")
        calls = [
            {"index": index, "id": f"call_{request.number}_{index}", "type": "function", "function": self._call(call)}
            for index, call in enumerate(reply if isinstance(reply, list) else [reply])
        ]
        return _stream({"tool_calls": calls}, "tool_calls")

    def _call(self, call):
        if isinstance(call, Shell):
            name, arguments = "bash", {"command": call.command, "description": "A command"}
        elif isinstance(call, Write):
            name, arguments = "write", {"filePath": str(self.workspace / call.path), "content": call.content}
        elif isinstance(call, Ask):
            options = [{"label": choice, "description": choice} for choice in call.choices]
            question = {"question": call.question, "header": "Choice", "options": options}
            name, arguments = "question", {"questions": [question]}
        else:
            name, arguments = call.name, call.input
        return {"name": name, "arguments": json.dumps(arguments)}


def _stream(delta, reason):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    response = events(
        {"id": "reply", "choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
        {"id": "reply", "choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage},
    )
    response.body += "data: [DONE]\n\n"
    return response


def _fault(fault):
    status, code, message = _FAULTS[fault.kind]
    # Its five retries cannot be switched off, and with no header they take over a minute.
    headers = {"retry-after-ms": 20} if fault.after is None else {"retry-after": f"{fault.after:g}"}
    return Response(json.dumps({"error": {"message": message, "type": code, "code": code}}), status, headers)
