// What the browser keeps between visits. Where it refuses to, values last as long as the page.

const unsaved = new Map();

export function recall(name) {
  if (unsaved.has(name)) return unsaved.get(name);
  try {
    return JSON.parse(localStorage.getItem(`takeback.${name}`));
  } catch {
    return null;
  }
}

/** `null` forgets it. */
export function remember(name, value) {
  try {
    if (value === null) localStorage.removeItem(`takeback.${name}`);
    else localStorage.setItem(`takeback.${name}`, JSON.stringify(value));
    unsaved.delete(name);
  } catch {
    unsaved.set(name, value);
  }
}

export function forgetAll(prefix) {
  const names = [...unsaved.keys(), ...savedNames()];
  names.filter((name) => name.startsWith(prefix)).forEach((name) => remember(name, null));
}

function savedNames() {
  try {
    const own = Object.keys(localStorage).filter((key) => key.startsWith("takeback."));
    return own.map((key) => key.slice("takeback.".length));
  } catch {
    return [];
  }
}
