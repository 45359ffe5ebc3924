// The fragment says what is shown: #search=…&pages=…, or #run=ID&tab=…&path=…. It works under any path prefix.

export function currentRoute() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export function parameters(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => (value ?? "") !== ""));
}

export const linkTo = (route) => `#${parameters(route)}`;

/** Leaves no entry in the browser's history. */
export function replaceRoute(route) {
  const link = linkTo(route);
  history.replaceState(null, "", link === "#" ? location.pathname + location.search : link);
}
