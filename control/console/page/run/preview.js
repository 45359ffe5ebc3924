// What a revert would do: what returns, and what stays.

import { h } from "../dom.js";
import { foreign, rich, t } from "../i18n.js";
import { icon } from "../icons.js";
import { actionList, changeLine, gitLines, keptList } from "./action-lists.js";

export function previewView(preview, run) {
  const { actions, command } = preview;
  if (!actions) return h("p.caution", icon("info"), t("preview.none"));
  const moves = (action) => !action.stuck.length || action.paths.length || action.morePaths || action.git.length;
  const moving = actions.filter(moves);
  const staying = actions.filter((action) => action.stuck.length);
  const isDivided = (action) => action.stuck.length > 0 && moves(action);
  const isRedo = command === "redo";
  const isWatchedInFull = preview.inWorkflow || preview.allHostsKnown || run.status.kind === "attached";
  const unprotected = run.status.unprotected ?? [];
  // An action that is in both lists is said to be there in part. Of the `further` actions, any may stay.
  const list = (name, key, listed, linesOf, further = 0) => {
    const form = further ? "UpTo" : listed.every(isDivided) ? "InPart" : "";
    const remarkOn = (action) => form !== "InPart" && isDivided(action) && t("preview.inPart");
    const marked = listed.map((action) => ({ ...action, remark: remarkOn(action) }));
    return actionList(name, t(key + form, { count: listed.length + further }), marked, linesOf);
  };
  return [
    preview.stopsAgent &&
      run.isAtWork &&
      h("p.caution", icon("info"), t(command === "rollback" ? "preview.stopsAll" : "preview.stops")),
    preview.stopsAgent &&
      !run.isAtWork &&
      run.status.agent.leftovers.length > 0 &&
      h("p.caution", icon("info"), t("preview.endsLeftovers")),
    migrationsLeft(preview),
    !actions.length && h("p", t("preview.nothing")),
    actionList(
      "overrides",
      t("preview.overrides"),
      actions.filter((action) => action.overrides?.length),
      (action) => (action.found && !isRedo ? [t("preview.foundForced")] : action.overrides.map(foreign)),
    ),
    list("returns", isRedo ? "preview.comesBack" : "preview.returns", moving, changes, preview.moreActions),
    list("stays", isRedo ? "preview.staysUndone" : "preview.stays", staying, whyItStays),
    keptList(preview),
    (preview.moreActions > 0 || actions.some((action) => action.morePaths)) &&
      h("p.small.muted", t("preview.truncated")),
    !isRedo &&
      unprotected.length > 0 &&
      h("p.caution", icon("info"), h("span", rich("preview.unprotected", { names: unprotected.join(", ") }))),
    hostsLine(preview),
    !isRedo && !isWatchedInFull && actions.length > 0 && h("p.small.muted", t("preview.notWatched")),
  ];
}

/** For a preview, or a result. */
export const migrationsLeft = ({ migrationsLeft: left }) =>
  left?.length > 0 && h("p.caution", icon("info"), t("preview.migrationsLeft"));

/** For a preview, or a result. */
export const hostsLine = ({ hosts }) =>
  hosts?.length > 0 && h("p.small.muted", rich("preview.hosts", { names: hosts.join(", ") }));

const whyItStays = ({ needsForce, summary, stuck }) =>
  needsForce ? [foreign(summary), t("preview.found")] : stuck.map(foreign);

function changes(action) {
  const { paths, morePaths, effects, notes } = action;
  const file = ({ will, path, forced }) =>
    changeLine(
      will,
      t(`will.${will}`),
      h("span", h("code", foreign(path)), forced && [" ", h("span.will-forced", t("will.forced"))]),
    );
  const outside = paths.filter((each) => each.outside);
  return [
    ...paths.filter((each) => !each.outside).map(file),
    ...(outside.length ? [h("strong", t("preview.outside")), ...outside.map(file)] : []),
    ...(morePaths ? [t("preview.morePaths", { count: morePaths })] : []),
    ...gitLines(action, { restore: t("will.restore"), delete: t("will.delete") }),
    ...[...effects, ...notes].map(foreign),
  ];
}
