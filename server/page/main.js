// Polling the server, and signing in.

import { byId, element, note, show } from "./dom.js";
import { forgetPlots, plot } from "./plots.js";
import { showLocks, showNode, showSessions, showSummary, showTrail } from "./tables.js";

const PATIENCE_MS = 5000;

/** Kept in memory only, so a reload signs out. */
let authorization = "";

class Refusal extends Error {}

/** @param {string} route */
async function ask(route) {
  const headers = new Headers(authorization ? { authorization } : {});
  const response = await fetch(`status/${route}`, {
    headers,
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(answer.error);
  return answer;
}

/** @param {unknown} error */
function explain(error) {
  return note(error instanceof Refusal ? `${error.message}.` : "The server does not answer.");
}

async function refreshSummary() {
  const summary = await ask("summary").catch(() => null);
  document.body.classList.toggle("stale", !summary);
  if (summary) {
    showSummary(summary);
    plot(summary);
  } else {
    show("readiness", element("span", "bad", "The server does not answer"));
    forgetPlots();
  }
}

function refreshSessions() {
  return ask("sessions").then(showSessions, (error) => show("sessions", explain(error)));
}

/** Rises when the viewer or the node changes, so that answers to earlier questions are dropped. */
let view = 0;

async function refreshTree() {
  const [asked, place] = [view, new URLSearchParams(location.hash.slice(1))];
  const path = place.get("path") || "/";
  const [locks, node] = await Promise.allSettled([ask("locks"), ask(`node?${place}`)]);
  if (asked !== view) return;
  if (locks.status === "fulfilled") showLocks(locks.value);
  else show("locks", explain(locks.reason));
  showTrail(path);
  if (node.status === "fulfilled") {
    showNode(path, node.value);
  } else {
    show("children");
    show("node", explain(node.reason));
  }
}

function changeView() {
  view += 1;
  refreshTree();
}

/** @param {string} credential Empty to sign out. */
function signIn(credential) {
  // A header holds bytes, and clients send their passwords as UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(credential));
  const scheme = /** @type {HTMLSelectElement} */ (byId("scheme"));
  authorization = credential && `${scheme.value} ${bytes}`;
  byId("sign-in").hidden = Boolean(credential);
  byId("sign-out").hidden = !credential;
  changeView();
}

/**
 * A hidden tab asks for nothing.
 * @param {number} intervalMs
 * @param {() => Promise<void>} refresh
 */
async function repeat(intervalMs, refresh) {
  if (document.hidden) forgetPlots();
  else await refresh();
  setTimeout(repeat, intervalMs, intervalMs, refresh);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const [user, password] = ["user", "password"].map(
    (id) => /** @type {HTMLInputElement} */ (byId(id)),
  );
  show("sign-out", `Sign out ${user.value}`);
  signIn(`${user.value}:${password.value}`);
  password.value = "";
});
byId("sign-out").addEventListener("click", () => signIn(""));
addEventListener("hashchange", changeView);
repeat(1000, refreshSummary);
repeat(2000, refreshSessions);
repeat(2000, refreshTree);
