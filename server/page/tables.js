// Showing the server's answers.

import { count, duration, element, nodeLink, note, show, table, terms } from "./dom.js";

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
 * @typedef {{
 *   kind: string, data: Excerpt | null, dataBytes: number, version: number, czxid: string,
 *   mzxid: string, ctime: number, mtime: number, acl: string[], childCount: number,
 *   children: string[], hasMore: boolean,
 * }} TreeNode
 */

/** @type {Record<string, string>} */
const ROLE_STYLES = {
  leader: "good",
  unreachable: "bad",
  "not serving": "bad",
  "no leader": "bad",
  "no vote yet": "bad",
};

/** @param {Summary} summary */
export function showSummary(summary) {
  const { id, role, whyNotReady, awaitsRoll, disagreement, members } = summary;
  const name = id === null ? "standalone" : `server ${id}, ${role ?? "not serving"}`;
  document.title = `Ringkeeper: ${name}`;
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
  const rows = members.map((member) => [
    `${member.id}${member.isMe ? " (this one)" : ""}`,
    element("span", ROLE_STYLES[member.role] ?? "", member.role),
    member.address,
    member.lag === null ? "–" : count(member.lag),
  ]);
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
  const rows = sessions.map((one) => [
    one.id,
    one.address,
    duration(one.timeoutMs),
    duration(one.ageMs),
    count(one.requests),
    one.last ?? "–",
  ]);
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
    owner.text,
    address ?? "–",
    member === null ? "–" : String(member),
    isConnected ? "yes" : element("span", "bad", isConnected === null ? "unknown" : "no"),
    duration(ageMs),
    isHolding ? held : "–",
    session ?? "",
  ];
}

/** @param {{locks: Lock[], isPartial: boolean}} answer */
export function showLocks({ locks, isPartial }) {
  const rows = locks.flatMap(({ path, holders, total, line }) => {
    const shown = line.map(({ name, mode, details }, place) => [
      place === 0 ? nodeLink(path, path) : "",
      place < holders ? element("span", "good", "holding") : `waiting #${place - holders + 1}`,
      mode,
      ...(details
        ? contenderCells(details, place < holders)
        : [element("span", "note", "hidden by its ACL"), ...Array(6).fill("")]),
      name,
    ]);
    return total > line.length ? [...shown, ["", `and ${count(total - line.length)} more`]] : shown;
  });
  const headings = [
    ...["Lock", "State", "Mode", "Owner", "Client", "Server", "Connected"],
    ...["Since it asked", "Held for", "Session", "Node"],
  ];
  show(
    "locks",
    rows.length ? table(headings, rows) : note("No lock that you may read was found."),
    ...locks.flatMap(({ path, warning }) =>
      warning ? [element("p", "bad", `${path}: ${warning}`)] : [],
    ),
    isPartial ? note("There are too many to search them all here; use rkcli locks.") : "",
  );
}

/** @param {string} path */
export function showTrail(path) {
  const names = path.split("/").filter(Boolean);
  const links = names.flatMap((name, at) => [
    " / ",
    nodeLink(name, `/${names.slice(0, at + 1).join("/")}`),
  ]);
  show("trail", nodeLink("root", "/"), ...links);
}

/**
 * @param {string} path
 * @param {TreeNode} node
 */
export function showNode(path, node) {
  const { children, data } = node;
  const parent = path === "/" ? "" : path;
  show(
    "children",
    ...children.map((name) => nodeLink(name, `${parent}/${name}`)),
    node.hasMore ? element("p", "note", nodeLink("Next page →", path, children.at(-1))) : "",
    node.childCount ? "" : note("No children."),
  );
  /** @type {(ms: number, zxid: string) => string} */
  const when = (ms, zxid) => (ms ? `${new Date(ms).toLocaleString("sv")}, ${zxid}` : "–");
  const facts = terms({
    Kind: node.kind,
    Children: count(node.childCount),
    Bytes: count(node.dataBytes),
    Version: String(node.version),
    Created: when(node.ctime, node.czxid),
    Changed: when(node.mtime, node.mzxid),
    ACL: node.acl.join(", "),
  });
  show(
    "node",
    element("dl", "", ...facts),
    data?.text ? element("pre", "", data.text) : note("No data."),
    data?.isHex ? note("It is not text, so it is shown in hexadecimal.") : "",
    data?.isCut ? note("Only the start is shown; rkcli get prints it all.") : "",
  );
}
