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

/**
 * Leaves what has not changed alone, so that a refresh keeps the selection and the focus.
 * @param {string} id
 * @param {...Content} content
 */
export function show(id, ...content) {
  const place = byId(id);
  const fresh = /** @type {HTMLElement} */ (place.cloneNode());
  fresh.append(...content);
  if (!fresh.isEqualNode(place)) place.replaceChildren(...fresh.childNodes);
}

/** @param {string} text */
export function note(text) {
  return element("p", "note", text);
}

/**
 * @param {string[]} headings
 * @param {Content[][]} rows
 */
export function table(headings, rows) {
  /** @type {(tag: string, cells: Content[]) => Node} */
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  return element("table", "", row("th", headings), ...rows.map((cells) => row("td", cells)));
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
 * @param {string} [after] The name after which its children's list starts.
 */
export function nodeLink(text, path, after) {
  const link = element("a", "", text);
  link.setAttribute("href", `#${new URLSearchParams(after ? { path, after } : { path })}`);
  return link;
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
