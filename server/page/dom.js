// Building elements. Strings only ever become text nodes, so no client's text is read as markup.

/** @typedef {Node | string} Content */

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...Content} content
 */
export function element(tag, className, ...content) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...content);
  return made;
}

/** @param {string} id */
export function field(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * Gives an element a key, by which a refresh knows it again wherever it has moved to.
 * @param {string} key
 * @param {HTMLElement} made
 */
export function keyed(key, made) {
  made.dataset.key = key;
  return made;
}

/**
 * What is to be shown once the pointer is up. A link that moved under it would lose its click.
 * @type {Map<string, Content[]> | null}
 */
let postponed = null;

addEventListener("pointerdown", (event) => {
  // A menu may swallow the release.
  const opensMenu = event.button !== 0 || event.target instanceof HTMLSelectElement;
  if (!opensMenu) postponed ??= new Map();
});
for (const end of ["click", "pointerup", "pointercancel", "blur"]) {
  // A click comes straight after its pointerup, and must find all as it was.
  const listener = end === "click" ? catchUp : () => setTimeout(catchUp);
  addEventListener(end, listener, end === "click");
}

function catchUp() {
  const due = postponed ?? [];
  postponed = null;
  for (const [id, content] of due) show(id, ...content);
}

/**
 * Changes only what differs, so that the focus, the selection and scrolling all stay.
 * @param {string} id
 * @param {...Content} content
 */
export function show(id, ...content) {
  if (postponed) postponed.set(id, content);
  else patchChildren(byId(id), element("div", "", ...content));
}

/**
 * Each child by its key, or for want of one by its tag and its place among those without.
 * @param {Node} parent
 */
function childrenByKey(parent) {
  /** @type {Record<string, number>} */
  const seen = {};
  /** @type {(child: ChildNode) => [string, ChildNode]} */
  const entry = (child) => {
    const key = child instanceof HTMLElement ? child.dataset.key : undefined;
    if (key !== undefined) return [`${child.nodeName} ${key}`, child];
    seen[child.nodeName] = (seen[child.nodeName] ?? 0) + 1;
    return [`${child.nodeName}#${seen[child.nodeName]}`, child];
  };
  return new Map([...parent.childNodes].map(entry));
}

/**
 * @param {Node} place
 * @param {Node} fresh
 */
function patchChildren(place, fresh) {
  const old = childrenByKey(place);
  const wanted = [...childrenByKey(fresh)].map(([key, child]) => {
    const kept = old.get(key);
    old.delete(key);
    return kept ? patch(kept, child) : child;
  });
  for (const gone of old.values()) gone.remove();
  // Moving a node takes the focus and the selection from it, so the others move round that one.
  const inUse = [getSelection()?.anchorNode ?? null, document.activeElement];
  const used = wanted.findIndex((child) => inUse.some((node) => child.contains(node)));
  const fixed = used < 0 ? wanted.findIndex((child) => child.parentNode === place) : used;
  if (fixed < 0) for (const child of wanted) place.appendChild(child);
  for (let at = fixed - 1; at >= 0; at--) {
    if (wanted[at].nextSibling !== wanted[at + 1]) wanted[at + 1].before(wanted[at]);
  }
  for (let at = Math.max(fixed, 0) + 1; at < wanted.length; at++) {
    if (wanted[at].previousSibling !== wanted[at - 1]) wanted[at - 1].after(wanted[at]);
  }
}

/**
 * @param {ChildNode} kept
 * @param {ChildNode} fresh
 */
function patch(kept, fresh) {
  if (kept instanceof Element && fresh instanceof Element) {
    for (const name of new Set([...kept.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (value === null) kept.removeAttribute(name);
      else if (value !== kept.getAttribute(name)) kept.setAttribute(name, value);
    }
    patchChildren(kept, fresh);
  } else if (kept.nodeValue !== fresh.nodeValue) {
    kept.nodeValue = fresh.nodeValue;
  }
  return kept;
}

/** @param {string} text */
export function note(text) {
  return element("p", "note", text);
}

/**
 * @param {string} key
 * @param {Content[]} cells
 */
export function row(key, cells, tag = "td") {
  return keyed(key, element("tr", "", ...cells.map((cell) => element(tag, "", cell))));
}

/**
 * @param {string[]} headings
 * @param {HTMLElement[]} parts Rows, or groups of them.
 */
export function table(headings, parts) {
  return element("table", "", element("thead", "", row("", headings, "th")), ...parts);
}

/** @param {Record<string, string>} pairs */
export function terms(pairs) {
  return Object.entries(pairs).map(([term, value]) =>
    element("div", "", element("dt", "", term), element("dd", "", value)),
  );
}

/**
 * A link that opens a node in the tree browser.
 * @param {string} text
 * @param {string} path
 */
export function nodeLink(text, path) {
  const link = keyed(path, element("a", "", text));
  link.setAttribute("href", `#${new URLSearchParams({ path })}`);
  return link;
}

/** @param {number} ms Since 1970. */
export function time(ms) {
  // Swedish writes dates as ISO 8601 does.
  return new Date(ms).toLocaleString("sv", { timeZoneName: "shortOffset" });
}

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en");
}

/** @param {number} ms */
export function duration(ms) {
  /** @type {[number, string][]} */
  const units = [
    [86400e3, "d"],
    [3600e3, "h"],
    [60e3, "min"],
    [1e3, "s"],
    [1, "ms"],
  ];
  const [size, unit] = units.find(([size]) => ms >= size) ?? [1e-3, "µs"];
  return `${Number((ms / size).toPrecision(3))} ${unit}`;
}
