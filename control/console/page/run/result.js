// What a revert did, as the server's result has it. The page works out nothing of it.

import { h } from "../dom.js";
import { foreign, rich, t } from "../i18n.js";
import { icon } from "../icons.js";
import { actionList, changeLine, gitLines, keptList } from "./action-lists.js";
import { checkpointName, summaryInWords } from "./names.js";
import { hostsLine, migrationsLeft } from "./preview.js";

const VERBS = { restored: "restore", deleted: "delete", merged: "merge" };

/** One sentence, for the announcer. */
export function resultInWords({ command, complete, checkpoint, failedCount: count, movedCount }) {
  if (!complete) return { words: t(command === "redo" ? "done.notRedone" : "done.stuck", { count }), ok: false };
  if (checkpoint) return { words: rich("done.rollback", { checkpoint: checkpointName(checkpoint) }) };
  if (!movedCount) return { words: t("done.nothing") };
  return { words: t(command === "redo" ? "done.redo" : "done.undo") };
}

/** Most of what stays is on the card. This opens by itself where there is something more to know. */
export function resultView(result, { card, notRedone }) {
  const { eventId, command, actions, movedCount, stays, notes, unlisted } = result;
  const onCard = new Set([...(card?.items ?? []), ...(notRedone?.items ?? [])].map(({ id }) => id));
  const alsoStays = stays.filter(({ id }) => !onCard.has(id));
  const remarks = [...notes, unlisted].filter(Boolean);
  const hasMore = remarks.length + alsoStays.length + result.migrationsLeft.length + result.kept.length > 0;
  if (!actions.length && !hasMore && !result.hosts.length) return null;
  const title = t(command === "redo" ? "result.cameBack" : "result.returned", { count: movedCount });
  return h(
    "details.result",
    { key: eventId, open: hasMore },
    h("summary", icon("forward"), t(`result.${command}`)),
    h(
      "div.result-body",
      migrationsLeft(result),
      remarks.map((text) => h("p.small", { lang: "en" }, foreign(text))),
      actionList(
        "stays",
        t(command === "redo" ? "card.notRedone" : "card.stuck", { count: alsoStays.length }),
        alsoStays,
        ({ problem }) => [foreign(problem)],
      ),
      actionList("returned", title, actions, changes),
      keptList(result),
      hostsLine(result),
    ),
  );
}

function changes(action) {
  const { paths, morePaths, summary } = action;
  const lines = [
    ...paths.map(({ change, path }) => changeLine(VERBS[change], t(`was.${change}`), h("code", foreign(path)))),
    ...(morePaths ? [t("preview.morePaths", { count: morePaths })] : []),
    ...gitLines(action, { restore: t("was.restored"), delete: t("was.deleted") }),
  ];
  return lines.length || action.kind === "files" ? lines : [summaryInWords({ summary })].filter(Boolean);
}
