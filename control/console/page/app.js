// Signs in, and shows the page that the address names.

import { hush } from "./announcer.js";
import { access, currentToken, get, hasToken, setToken } from "./api.js";
import { focusOn, h, mount, redraw } from "./dom.js";
import { draftsOwner, keepDraftsFor } from "./drafts.js";
import { loadLanguage, preferredLanguage, t } from "./i18n.js";
import { pause } from "./live.js";
import { errorInWords, loading, problem } from "./parts.js";
import { currentRoute, replaceRoute } from "./route.js";
import { RunPage } from "./run/page.js";
import { forgetList, RunsPage } from "./runs.js";
import { shell } from "./shell.js";
import { SignIn } from "./sign-in.js";

let session = null;
let page = null;
let signIns = 0;
/** The one with which this tab signed in. All tabs share the stored one. */
let ownToken = null;

function show(next) {
  const isFirst = !page || page.key === "waiting";
  page?.leave?.();
  page = next;
  redraw(() => window.scrollTo(0, 0));
  if (!isFirst) focusOn("main", { preventScroll: true });
}

function waiting(error) {
  const view = () => [h("h1.unseen", t("loading")), error ? problem(errorInWords(error)) : loading()];
  return { key: "waiting", title: () => t("loading"), view };
}

/** Drops what this tab remembers of a person beyond the page that is shown. */
function endSession() {
  session = null;
  hush();
  forgetList();
}

function askForToken(wasRefused) {
  signIns += 1;
  if (session) replaceRoute({ run: currentRoute().run }); // Without a search or a file's path.
  endSession();
  ownToken = null;
  setToken(null);
  keepDraftsFor(null);
  if (page instanceof SignIn) page.wasRefused = wasRefused;
  else show(new SignIn(signIn, wasRefused));
  redraw();
}

const signOut = () => askForToken(false);

/** Another tab has signed out, or signed in as somebody else. */
function followOtherTabs() {
  const isOtherPerson = session && draftsOwner() !== session.name;
  if (currentToken() === ownToken && !isOtherPerson) return;
  const hasSignedOut = ownToken !== null && !hasToken();
  if (hasSignedOut) signOut();
  else signIn();
}

async function signIn(token) {
  if (token) setToken(token.replaceAll(" ", "+")); // An address is read as a form, in which a plus is a space.
  const attempt = ++signIns;
  ownToken = currentToken();
  endSession();
  if (!(page instanceof SignIn)) show(waiting());
  while (attempt === signIns) {
    try {
      const answer = await get("session");
      if (attempt !== signIns) return;
      session = answer;
      keepDraftsFor(session.name);
      return followRoute();
    } catch (error) {
      if (attempt === signIns) show(waiting(error));
      await pause(2000);
    }
  }
}

function takeTokenFromAddress() {
  const { token, ...route } = currentRoute();
  if (token !== undefined) replaceRoute(route);
  return token;
}

function followRoute() {
  const token = takeTokenFromAddress();
  if (token) return signIn(token);
  if (!session) return;
  const route = currentRoute();
  if (page.follows?.(route)) redraw();
  else show(route.run ? new RunPage(route, session) : new RunsPage(route));
}

history.scrollRestoration = "manual"; // A reload reveals the card.
access.addEventListener("refused", () => askForToken(hasToken()));
window.addEventListener("storage", followOtherTabs);
window.addEventListener("pageshow", followOtherTabs); // A page in the browser's history hears of no storage event.
window.addEventListener("hashchange", followRoute);
const language = loadLanguage(preferredLanguage());
signIn(takeTokenFromAddress());
await language;
mount(document.getElementById("app"), () => {
  document.title = `${page.title()} · takeback`;
  return shell(page, session, signOut);
});
