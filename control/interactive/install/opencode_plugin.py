"""The source of takeback's plugin for opencode. It calls the hook as the other agents do, and adds the MCP server."""

import json
from typing import Any

MARK = "// Written by `takeback init --agent opencode`, and taken out again by --remove.\n"

_SOURCE = """
import { spawn } from "node:child_process"

export const TakebackConversation = async ({ client, directory }) => {
  const parents = new Map()
  const calls = new Map()
  const top = (session) => (parents.has(session) ? top(parents.get(session)) : session)

  const warn = (message) => {
    if (!process.stdout.isTTY || process.argv.includes("run")) console.error(message)
    client.tui.showToast({ body: { message, variant: "warning" } }).catch(() => {})
  }

  const run = (event, payload) =>
    new Promise((resolve, reject) => {
      const child = spawn(HOOK[0], [...HOOK.slice(1), event], { cwd: directory, stdio: ["pipe", "pipe", "ignore"] })
      const output = []
      child.stdout.on("data", (data) => output.push(data))
      child.on("error", reject)
      child.on("close", (status) => (status === 0 ? resolve(Buffer.concat(output).toString() || "{}") : reject()))
      child.stdin.on("error", () => {})
      child.stdin.end(JSON.stringify(payload))
    })

  const ask = async (event, session, fields) => {
    const payload = { session_id: top(session), agent_id: parents.has(session) ? session : null, cwd: directory }
    const answer = await run(event, { ...payload, ...fields }).then(JSON.parse).catch(() => ({ systemMessage: FAILED }))
    if (answer.systemMessage) warn(answer.systemMessage)
    return answer
  }

  const end = async (event, session, callID) => {
    const id = `${session}/${callID}`
    const call = calls.get(id)
    if (calls.delete(id)) await ask(event, session, call)
  }

  return {
    config: async (config) => {
      const server = { type: "local", command: [SERVER.command, ...SERVER.args], environment: SERVER.env ?? {} }
      config.mcp = { takeback: server, ...config.mcp }
    },
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const prompt = parts.find((part) => part.type === "text" && !part.synthetic)?.text
      const text = (await ask("prompt", sessionID, { prompt })).hookSpecificOutput?.additionalContext
      const place = { id: `prt_${message.id.slice(4)}`, sessionID, messageID: message.id }
      if (text) parts.push({ ...place, type: "text", text, synthetic: true })
    },
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      const call = { tool_name: tool, tool_input: args, tool_use_id: `${sessionID}/${callID}` }
      const answer = await ask("before", sessionID, call)
      if (answer.decision === "deny") throw new Error(answer.reason)
      calls.set(call.tool_use_id, call)
    },
    "tool.execute.after": ({ sessionID, callID }, result) =>
      end(result?.metadata?.exit ? "failed" : "after", sessionID, callID),
    event: async ({ event: { type, properties } }) => {
      const { info, part, sessionID } = properties ?? {}
      if (/^session[.](created|updated)$/.test(type) && info.parentID) parents.set(info.id, info.parentID)
      // A call that fails, or is denied, has no hook after it.
      if (type === "message.part.updated" && part.type === "tool" && part.state.status === "error")
        await end(/rejected permission/.test(part.state.error) ? "denied" : "failed", part.sessionID, part.callID)
      if (type === "session.idle") await ask("idle", sessionID, {})
    },
  }
}
"""


def source(hook: list[str], server: dict[str, Any], failed: str) -> str:
    constants = {"HOOK": hook, "SERVER": server, "FAILED": failed}
    return MARK + "".join(f"const {name} = {json.dumps(value)}\n" for name, value in constants.items()) + _SOURCE
