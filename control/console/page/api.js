// Calls to the server, and who makes them.

import { parameters } from "./route.js";
import { recall, remember } from "./storage.js";

const PATIENCE = 40_000; // A long poll is answered within 25 s.

export const access = new EventTarget();
export const currentToken = () => recall("token");
export const hasToken = () => currentToken() !== null;
export const setToken = (token) => remember("token", token);

export class ApiError extends Error {
  /** `labels` are those of the actions that are in the way, or the paths that match none. */
  constructor(code, reason, status = 0, labels = []) {
    super(reason);
    Object.assign(this, { code, reason, status, labels });
  }

  /** Otherwise nobody knows whether the request was carried out. */
  get isRefusal() {
    return this.status >= 400 && this.status < 500;
  }
}

export const get = (path, query = {}, signal) => call(path, query, { method: "GET" }, signal);

export function post(path, query, body) {
  return call(path, query, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
}

/** The API never redirects and always speaks JSON, so this is a proxy's answer to a sign-on that has ended. */
function isSignOnPage(response) {
  if (response?.type === "opaqueredirect") return true;
  return [200, 401, 403].includes(response?.status) && !response.headers.get("Content-Type")?.includes("json");
}

async function call(path, query, options, signal) {
  const token = recall("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${encodeURI(token)}` }) };
  const limit = new AbortController();
  const abort = () => limit.abort();
  const timer = setTimeout(abort, PATIENCE);
  signal?.addEventListener("abort", abort);
  let response, answer;
  try {
    response = await fetch(`api/${path}?${parameters(query)}`, {
      ...options,
      headers,
      signal: limit.signal,
      cache: "no-store",
      redirect: "manual",
    });
    answer = await response.json();
  } catch {
    throw isSignOnPage(response) ? new ApiError("signed_out", "", 401) : new ApiError("offline", "");
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
  if (response.ok) return answer;
  if (response.status === 401 && token === recall("token")) access.dispatchEvent(new Event("refused"));
  throw new ApiError(answer?.code ?? "unknown", answer?.reason ?? "", response.status, answer?.labels);
}
