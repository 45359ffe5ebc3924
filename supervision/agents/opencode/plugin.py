"""The plugin through which opencode runs takeback's hook. It is text here, so that it needs no packaging."""

import json

from takeback.supervision.agents.adapter import HOOK_TIMEOUT

OWNER = "TAKEBACK_OPENCODE_PID"
"""A variable that has to start out empty. The first process to load the plugin claims it."""

_SOURCE = """
import { spawn } from "node:child_process"

// A hook that throws holds its prompt or tool back.
const ask = (event, payload) =>
  new Promise((resolve, reject) => {
    const child = spawn(HOOK[0], [...HOOK.slice(1), event], { stdio: ["pipe", "ignore", "pipe"], timeout: TIMEOUT })
    let reason = ""
    child.stderr.on("data", (data) => (reason += data))
    child.on("error", reject)
    child.on("close", (status) => (status === 0 ? resolve() : reject(new Error(reason || "takeback refused."))))
    child.stdin.on("error", () => {})
    child.stdin.end(JSON.stringify(payload))
  })

// opencode does not wait for a handler of events, so what these learn goes into its stream, which keeps the order.
const print = (type, fields) => process.stdout.write(JSON.stringify({ type: `takeback_${type}`, ...fields }) + "\\n")

const hooks = {
  "chat.message": ({ sessionID }) => ask("prompt", { sessionID }),
  "tool.execute.before": ({ tool, sessionID, callID }, { args }) => ask("before", { tool, sessionID, callID, args }),
  "tool.execute.after": ({ sessionID, callID }, result) =>
    ask("after", { sessionID, callID, ok: !result?.metadata?.exit }).catch(() => {}),
  event: async ({ event: { type, properties } }) => {
    const { part, status, error, sessionID } = properties ?? {}
    // A call that fails has no hook after it, and a subagent's is not otherwise in the stream.
    if (type === "message.part.updated" && part.type === "tool" && part.state.status === "error")
      print("failed", { call: { sessionID: part.sessionID, callID: part.callID } })
    if (type === "session.status" && status.type === "retry") print("retry", { retry: { ...status, now: Date.now() } })
    if (type === "session.status" && status.type === "idle") print("idle", { session: sessionID })
    // Of one that comes before the first request, such as an unknown model, the stream says only that there was one.
    if (type === "session.error" && error?.name === "UnknownError") print("cause", { session: sessionID, error })
  },
}

// An opencode that a shell command starts inherits this plugin. That command's call covers it.
export const Takeback = async () => ((process.env[OWNER] ||= `${process.pid}`) === `${process.pid}` ? hooks : {})
"""


def source(hook: list[str]) -> str:
    constants = {"HOOK": hook, "TIMEOUT": HOOK_TIMEOUT * 1000, "OWNER": OWNER}
    return "".join(f"const {name} = {json.dumps(value)}\n" for name, value in constants.items()) + _SOURCE
