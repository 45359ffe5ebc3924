"""The Gemini API, as Gemini CLI uses it."""

import json

from support.coding_agents.model import Ask, Fault, Response, Shell, Write, events

SETTINGS = """{
  // Gemini CLI allows comments here.
  "security": {"auth": {"selectedType": "gemini-api-key"}},
  "model": {"name": "gemini-2.5-pro"}, /* With none, it first asks a model which one to use. */
  "privacy": {"usageStatisticsEnabled": false},
  "telemetry": {"enabled": false},
  "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false, "maxAttempts": 1}
}
"""
_QUOTA = "You exceeded your current quota, please check your plan and billing details."
_FAULTS = {
    "rate": (429, "RESOURCE_EXHAUSTED", _QUOTA),
    "plan": (429, "RESOURCE_EXHAUSTED", "You have exhausted your capacity on this model."),
    "overloaded": (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
    "login": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
    "context": (
        400,
        "INVALID_ARGUMENT",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
    ),
    "server": (500, "INTERNAL", "An internal error has occurred."),
}


class Dialect:
    def __init__(self, workspace):
        self.workspace = workspace

    def set_up(self, url, settings_folder, workspace):
        (settings_folder / ".gemini").mkdir(exist_ok=True)
        (settings_folder / ".gemini" / "settings.json").write_text(SETTINGS)
        return {
            "GEMINI_CLI_HOME": str(settings_folder),
            "GEMINI_API_KEY": "dummy",
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_CLI_NO_RELAUNCH": "true",  # It would start twice, for a larger heap.
            "TMPDIR": str(settings_folder),  # Each failed request leaves a report there.
        }

    def is_turn(self, request):
        return "streamGenerateContent" in request.path and bool(request.body.get("tools"))

    def respond(self, reply, request):
        if isinstance(reply, Fault):
            return _fault(reply)
        if "streamGenerateContent" not in request.path:
            return Response(json.dumps(_chunk([{"text": reply}])))
        if isinstance(reply, str):
            half = len(reply) // 2
            return events(_chunk([{"text": reply[:half]}], last=False), _chunk([{"text": reply[half:]}]))
        calls = reply if isinstance(reply, list) else [reply]
        return events(_chunk([{"functionCall": self._call(call)} for call in calls]))

    def _call(self, call):
        if isinstance(call, Shell):
            return {"name": "run_shell_command", "args": {"command": call.command}}
        if isinstance(call, Write):
            return {"name": "write_file", "args": {"file_path": call.path, "content": call.content}}
        if isinstance(call, Ask):
            options = [{"label": choice, "description": choice} for choice in call.choices]
            question = {"question": call.question, "header": "Choice", "type": "choice", "options": options}
            return {"name": "ask_user", "args": {"questions": [question]}}
        return {"name": call.name, "args": call.input}


def _chunk(parts, last=True):
    candidate = {"content": {"role": "model", "parts": parts}, **({"finishReason": "STOP"} if last else {})}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
    return {"candidates": [candidate], "usageMetadata": usage}


def _fault(fault):
    code, status, message = _FAULTS[fault.kind]
    details = []
    if fault.after is not None:
        details.append({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{fault.after:g}s"})
    if fault.kind == "plan":
        reason = {"reason": "QUOTA_EXHAUSTED", "domain": "cloudcode-pa.googleapis.com"}
        details.append({"@type": "type.googleapis.com/google.rpc.ErrorInfo", **reason})
        if fault.after is not None:
            minutes, seconds = divmod(int(fault.after), 60)
            message += f" Your quota will reset after {minutes // 60}h{minutes % 60}m{seconds}s."
    error = {"code": code, "message": message, "status": status, "details": details}
    return Response(json.dumps({"error": error}), code)
