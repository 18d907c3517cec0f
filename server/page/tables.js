// Showing the server, its members, its sessions and the locks.

import { count, duration, element, keyed, nodeLink, note, row, show, table, terms } from "./dom.js";

/** @typedef {{text: string, isHex: boolean, isCut: boolean}} Excerpt */
/** @typedef {{id: number, isMe: boolean, role: string, address: string, lag: number | null}} Member */
/**
 * @typedef {{
 *   version: string, id: number | null, role: string | null, whyNotReady: string | null,
 *   awaitsRoll: boolean, disagreement: string | null,
 *   uptimeMs: number, zxid: string, nodes: number, bytes: number, ephemerals: number,
 *   sessions: number, connections: number, watches: number, members: Member[],
 * }} Summary
 * @typedef {{
 *   id: string, address: string, timeoutMs: number, ageMs: number, requests: number,
 *   last: string | null,
 * }} Session
 * @typedef {{
 *   owner: Excerpt, session: string | null, ageMs: number, address: string | null,
 *   member: number | null, isConnected: boolean | null, heldMs: number | null,
 *   mayBeLonger: boolean,
 * }} Details
 * @typedef {{name: string, mode: string, details: Details | null}} Contender
 * @typedef {{
 *   path: string, holders: number, total: number, line: Contender[], warning: string | null,
 * }} Lock
 */

/** @type {Record<string, string>} */
const ROLE_STYLES = {
  leader: "good",
  unreachable: "bad",
  "not serving": "bad",
  "no leader": "bad",
  "no vote yet": "bad",
};

/** @param {string | null} why */
export function staleNote(why) {
  return why ? keyed("stale", element("p", "bad", `This may be out of date: ${why}.`)) : "";
}

/** @param {Summary} summary */
export function showSummary(summary) {
  const { id, role, whyNotReady, awaitsRoll, disagreement, members } = summary;
  const name = id === null ? "standalone" : `server ${id}, ${role ?? "not serving"}`;
  document.title = `Ringkeeper: ${name}${whyNotReady && role ? ", not ready" : ""}`;
  show("identity", `${name} · ${summary.version}`);
  show(
    "readiness",
    whyNotReady
      ? element("span", "bad", `${awaitsRoll ? "Waiting" : "Not ready"}: ${whyNotReady}`)
      : element("span", "good", "Ready"),
  );
  show(
    "figures",
    ...terms({
      Nodes: count(summary.nodes),
      Bytes: count(summary.bytes),
      Ephemerals: count(summary.ephemerals),
      "Sessions in all": count(summary.sessions),
      Connections: count(summary.connections),
      Watches: count(summary.watches),
      "Last zxid": summary.zxid,
      Uptime: duration(summary.uptimeMs),
    }),
  );
  const rows = members.map((member) =>
    row(String(member.id), [
      `${member.id}${member.isMe ? " (this one)" : ""}`,
      element("span", ROLE_STYLES[member.role] ?? "", member.role),
      member.address,
      member.lag === null ? "–" : count(member.lag),
    ]),
  );
  const headings = ["Server", "Role", "Quorum address", "Entries behind"];
  const alone = id === null ? "This server is standalone." : "This server has joined no cluster.";
  show(
    "members",
    disagreement ? element("p", "bad", `The configuration disagrees: ${disagreement}.`) : "",
    rows.length ? table(headings, rows) : note(alone),
  );
}

/** @param {{total: number, sessions: Session[]}} answer */
export function showSessions({ total, sessions }) {
  // In an order that does not change under the reader's eyes.
  const rows = sessions
    .toSorted((a, b) => a.id.localeCompare(b.id))
    .map((one) =>
      row(one.id, [
        one.id,
        one.address,
        duration(one.timeoutMs),
        duration(one.ageMs),
        count(one.requests),
        one.last ?? "–",
      ]),
    );
  const headings = ["Session", "Client", "Timeout", "For", "Requests", "Last"];
  show(
    "sessions",
    rows.length ? table(headings, rows) : note("No client is connected."),
    total > rows.length ? note(`These are the busiest of ${count(total)}.`) : "",
  );
}

/**
 * @param {Details} details
 * @param {boolean} isHolding
 */
function contenderCells(details, isHolding) {
  const { owner, session, ageMs, address, member, isConnected, heldMs, mayBeLonger } = details;
  const held = heldMs === null ? "–" : `${mayBeLonger ? "over " : ""}${duration(heldMs)}`;
  return [
    element("span", "whole", `${owner.text}${owner.isCut ? "… (cut)" : ""}`),
    address ?? "–",
    member === null ? "–" : String(member),
    isConnected ? "yes" : element("span", "bad", isConnected === null ? "unknown" : "no"),
    duration(ageMs),
    isHolding ? held : "–",
    session ?? "",
  ];
}

/** @param {{locks: Lock[], isPartial: boolean, whyStale: string | null}} answer */
export function showLocks({ locks, isPartial, whyStale }) {
  const headings = [
    ...["State", "Mode", "Owner", "Client", "Server", "Connected"],
    ...["Since it asked", "Held for", "Session", "Node"],
  ];
  const holding = () => (whyStale ? "last known holder" : element("span", "good", "holding"));
  const rows = locks.map(({ path, holders, total, line }) => {
    const title = element("th", "lock", nodeLink(path, path));
    title.setAttribute("colspan", String(headings.length));
    const shown = line.map(({ name, mode, details }, place) =>
      row(name, [
        place < holders ? holding() : `waiting #${place - holders + 1}`,
        mode,
        ...(details
          ? contenderCells(details, place < holders)
          : [element("span", "note", "hidden by its ACL"), ...Array(6).fill("")]),
        element("span", "whole", name),
      ]),
    );
    const more = total > line.length ? row("/", [`and ${count(total - line.length)} more`]) : "";
    return keyed(path, element("tbody", "", element("tr", "", title), ...shown, more));
  });
  show(
    "locks",
    staleNote(whyStale),
    rows.length ? table(headings, rows) : note("No lock that you may read was found."),
    ...locks.flatMap(({ path, warning }) =>
      warning ? [element("p", "bad", `${path}: ${warning}`)] : [],
    ),
    isPartial ? note("There are too many to search them all here; use rkcli locks.") : "",
  );
}
