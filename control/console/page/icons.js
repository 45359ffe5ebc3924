// The icons, as inline SVG.

import { h } from "./dom.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18";
const PATHS = {
  alert: "M12 4 2.8 19.5h18.4zM12 10v4.2M12 17h.01",
  back: "m14.5 6-6 6 6 6",
  check: "m5.5 12.5 4.3 4.3 8.7-9.3",
  clock: `${RING}M12 7.5V12l3 2`,
  cross: "m7 7 10 10M17 7 7 17",
  dot: "M12 10a2 2 0 1 0 0 4 2 2 0 0 0 0-4",
  external: "M9 6h9v9M18 6 6 18",
  file: "M6 3.5h7.5L18 8v12.5H6zM13 4v4.5h4.5",
  flag: "M6 21V4.5h12l-2.5 4 2.5 4H6",
  folder: "M3.5 5.5h6l2 2.5h9v11h-17z",
  forward: "m9.5 6 6 6-6 6",
  info: `${RING}M12 11v5M12 8h.01`,
  lock: "M6 11h12v9H6zM8.5 11V8a3.5 3.5 0 0 1 7 0v3",
  pause: "M9 6.5v11M15 6.5v11",
  person: "M12 4a3.7 3.7 0 1 0 0 7.4A3.7 3.7 0 0 0 12 4M5 20c.6-3.5 3.3-5.3 7-5.3s6.4 1.8 7 5.3",
  play: "M8 5.5v13l10.5-6.5z",
  question: "M4 5h16v11.5h-8L7.5 20v-3.5H4z",
  redo: "m15 5 4.5 4.5L15 14M19 9.5H9.5a5 5 0 0 0 0 10H13",
  retry: "M19.5 4.5v4.7h-4.7M19.2 9A7.7 7.7 0 1 0 19.5 14",
  rollback: "M5 5v14M19 6l-8.5 6 8.5 6z",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13M15.5 15.5 20 20",
  spinner: "M12 4a8 8 0 1 1-8 8",
  stop: "M7 7h10v10H7z",
  undo: "M9 5 4.5 9.5 9 14M5 9.5h9.5a5 5 0 0 1 0 10H11",
  up: "M12 19V5.5M6 11l6-6 6 6",
};

export function icon(name) {
  return h(`svg.icon.icon-${name}`, { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: PATHS[name] }));
}
