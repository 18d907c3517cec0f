// The tree browser. Where it is stands in the address, so Back and a bookmark both work.

import { byId, count, element, field, keyed, nodeLink, note, show, terms, time } from "./dom.js";
import { staleNote } from "./tables.js";

/**
 * @typedef {{
 *   kind: string, data: import("./tables.js").Excerpt | null, dataBytes: number, version: number,
 *   czxid: string, mzxid: string, ctime: number, mtime: number, acl: string[],
 *   childCount: number, children: string[], matching: number, skipped: number,
 *   previousAfter: string, whyStale: string | null,
 * }} TreeNode
 */

/** The names after which the pages on either side begin. */
let neighbours = { previous: "", next: "" };

export function place() {
  const given = new URLSearchParams(location.hash.slice(1));
  const [after, filter] = ["after", "filter"].map((name) => given.get(name) ?? "");
  return { path: given.get("path") || "/", after, filter };
}

/** @param {Record<string, string>} parts */
function address(parts) {
  return `#${new URLSearchParams(Object.entries(parts).filter(([, value]) => value))}`;
}

/** Brings the controls into line with the address. A new list starts at its top. */
export function arrive() {
  const { path, filter } = place();
  field("path").value = path;
  if (field("filter").value !== filter) field("filter").value = filter;
  const names = path.split("/").filter(Boolean);
  const links = names.flatMap((name, at) => [
    " / ",
    nodeLink(name, `/${names.slice(0, at + 1).join("/")}`),
  ]);
  show("trail", nodeLink("root", "/"), ...links);
  byId("children").scrollTop = 0;
}

/** @param {import("./dom.js").Content} why */
export function showNoNode(why) {
  show("children");
  show("position");
  show("node", why);
  field("previous").disabled = field("next").disabled = true;
}

/** @param {TreeNode} node */
export function showNode(node) {
  const [{ path, filter }, { children, data, matching, skipped }] = [place(), node];
  const [parent, end] = [path === "/" ? "" : path, skipped + children.length];
  show("children", ...children.map((name) => nodeLink(name, `${parent}/${name}`)));
  const all = `${count(matching)}${filter ? " that match" : ""}`;
  const none = node.childCount ? `None here, of ${all}` : "No children";
  show("position", children.length ? `${count(skipped + 1)}–${count(end)} of ${all}` : none);
  neighbours = { previous: node.previousAfter, next: children.at(-1) ?? "" };
  field("previous").disabled = skipped === 0;
  field("next").disabled = end === matching;
  /** @type {(ms: number, zxid: string) => string} */
  const when = (ms, zxid) => (ms ? `${time(ms)}, ${zxid}` : "–");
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
    staleNote(node.whyStale),
    element("dl", "", ...facts),
    data?.text ? keyed(path, element("pre", "", data.text)) : note("No data."),
    data?.isHex ? note("It is not text, so it is shown in hexadecimal.") : "",
    data?.isCut ? note("Only the start is shown; rkcli get prints it all.") : "",
  );
}

byId("go").addEventListener("submit", (event) => {
  event.preventDefault();
  const names = field("path").value.trimStart().split("/").filter(Boolean);
  location.hash = address({ path: `/${names.join("/")}` });
});
// Each letter would otherwise be a step for Back.
byId("filter").addEventListener("input", () =>
  location.replace(address({ path: place().path, filter: field("filter").value })),
);
for (const side of /** @type {const} */ (["previous", "next"])) {
  byId(side).addEventListener("click", () => {
    location.hash = address({ ...place(), after: neighbours[side] });
  });
}
