// Polling the server.

import { element, note, show, time } from "./dom.js";
import { plot } from "./plots.js";
import { ask, explain } from "./sign-in.js";
import { showLocks, showSessions, showSummary } from "./tables.js";
import { arrive, place, showNode, showNoNode } from "./tree.js";

let answeredAt = Date.now();

async function refreshSummary() {
  const summary = await ask("summary").catch(() => null);
  document.body.classList.toggle("stale", !summary);
  if (summary) {
    answeredAt = Date.now();
    showSummary(summary);
    const doubt = "This server is not ready, so what it shows of the cluster may be out of date.";
    show("staleness", summary.whyNotReady ? doubt : "");
  } else {
    document.title = "Ringkeeper: no answer";
    show("identity");
    show("readiness", element("span", "bad", "The server does not answer"));
    show("staleness", `What is shown may be out of date. It last answered at ${time(answeredAt)}.`);
  }
}

function refreshPlots() {
  // The last plots stay, under the summary's warning.
  return ask("history").then(plot, () => {});
}

function refreshSessions() {
  return ask("sessions").then(showSessions, (error) => show("sessions", note(explain(error))));
}

/** Rises when the viewer or the node changes, so that answers to earlier questions are dropped. */
let view = 0;

async function refreshTree() {
  const [asked, query] = [view, new URLSearchParams(place())];
  const [locks, node] = await Promise.allSettled([ask("locks"), ask(`node?${query}`)]);
  if (asked !== view) return;
  if (locks.status === "fulfilled") showLocks(locks.value);
  else show("locks", note(explain(locks.reason)));
  if (node.status === "fulfilled") showNode(node.value);
  else showNoNode(note(explain(node.reason)));
}

/**
 * A hidden tab asks only for the summary, which its title shows.
 * @param {number} intervalMs
 * @param {() => Promise<void>} refresh
 */
async function repeat(intervalMs, refresh) {
  if (!document.hidden || refresh === refreshSummary) await refresh();
  setTimeout(repeat, intervalMs, intervalMs, refresh);
}

function changeView() {
  view += 1;
  refreshTree();
}

/** At once, since the server may be slow to say what is to be shown instead. */
function forgetTree() {
  show("locks");
  showNoNode("");
  changeView();
}

addEventListener("viewerchange", forgetTree);
addEventListener("hashchange", () => {
  arrive();
  changeView();
});
// The locks may have changed hands long ago.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  show("locks");
  for (const refresh of [refreshPlots, refreshSessions, changeView]) refresh();
});
arrive();
repeat(1000, refreshSummary);
repeat(1000, refreshPlots);
repeat(2000, refreshSessions);
repeat(2000, refreshTree);
