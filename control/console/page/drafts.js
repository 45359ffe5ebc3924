// Unsent messages. They outlast a reload, but belong to the person who is signed in, and go when that person does.

import { forgetAll, recall, remember } from "./storage.js";

export const draftsOwner = () => recall("user");

/** Says whose drafts may be kept from now on, or with `null` nobody's. Anyone else's are removed. */
export function keepDraftsFor(name) {
  if (name === null || name !== draftsOwner()) forgetAll("draft.");
  remember("user", name);
}

export const recallDraft = (runId) => recall(`draft.${runId}`);

/** A request that ends after a sign-out, here or in another tab, must not put its draft back. */
export function rememberDraft(name, runId, draft) {
  if (name === draftsOwner()) remember(`draft.${runId}`, draft);
}
