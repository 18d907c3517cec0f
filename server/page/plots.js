// Plots of the last minutes, which the server keeps.

import { byId, count, duration, element, show } from "./dom.js";

/** @typedef {"reads" | "writes" | "flushes"} Series */
/** @typedef {Record<Series, number | null>} Values */
/** @typedef {{ageMs: number, rates: Values, p99Us: Values}} Point */

const [HEIGHT, LEFT, TOP, BOTTOM] = [150, 58, 8, 130];
const COMPACT = new Intl.NumberFormat("en", { notation: "compact" });

/** @param {Point[]} points */
export function plot(points) {
  draw("throughput", points, "rates", ["reads", "writes"], COMPACT.format, (rate) =>
    count(Math.round(rate)),
  );
  /** @param {number} us */
  const time = (us) => duration(us / 1e3);
  draw("latency", points, "p99Us", ["reads", "writes", "flushes"], time, time);
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} content
 */
function svg(tag, attributes, ...content) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...content);
  return made;
}

/**
 * @param {string} id
 * @param {Point[]} points
 * @param {"rates" | "p99Us"} measure
 * @param {Series[]} names
 * @param {(value: number) => string} onAxis
 * @param {(value: number) => string} inLegend
 */
function draw(id, points, measure, names, onAxis, inLegend) {
  // One unit is one pixel, so the text keeps its size on a narrow screen.
  const width = byId(id).clientWidth;
  // NaN leaves a gap.
  const lines = names.map((name) => points.map((point) => point[measure][name] ?? NaN));
  const highest = Math.max(0, ...lines.flat().filter(Number.isFinite)) || 1;
  const decade = 10 ** Math.floor(Math.log10(highest));
  const top = decade * ([1, 2, 4, 6, 8].find((step) => step * decade >= highest) ?? 10);
  const spanMs = Math.max(10e3, points[0]?.ageMs ?? 0);
  /** @param {number} value */
  const y = (value) => BOTTOM - (value / top) * (BOTTOM - TOP);
  /** @type {(value: number, at: number, values: number[]) => string} */
  const step = (value, at, values) => {
    if (Number.isNaN(value)) return "";
    const x = width - 2 - (points[at].ageMs / spanMs) * (width - 2 - LEFT);
    // A line of no length shows as a dot.
    return `${Number.isFinite(values[at - 1]) ? "L" : "M"}${x} ${y(value)}h0`;
  };
  const grid = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: LEFT, x2: width, y1: y(value), y2: y(value) }),
    svg(
      "text",
      { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" },
      value ? onAxis(value) : "0",
    ),
  ]);
  const times = [
    svg("text", { x: LEFT, y: HEIGHT - 4 }, `${duration(Math.round(spanMs / 1e3) * 1e3)} ago`),
    svg("text", { x: width, y: HEIGHT - 4, "text-anchor": "end" }, "now"),
  ];
  const paths = lines.map((values, at) =>
    svg("path", { class: names[at], d: values.map(step).join("") }),
  );
  const legend = lines.map((values, at) => {
    const latest = values.at(-1) ?? NaN;
    return element(
      "span",
      names[at],
      `● ${names[at]} ${Number.isNaN(latest) ? "–" : inLegend(latest)}`,
    );
  });
  const frame = { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": `Plot of ${id}` };
  show(id, element("div", "legend", ...legend), svg("svg", frame, ...grid, ...times, ...paths));
}
