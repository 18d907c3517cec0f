// Plots of the last minute, from the differences between the server's running histograms.

import { count, duration, element, show } from "./dom.js";

/** @typedef {"reads" | "writes" | "flushes"} Series */
/** @typedef {Record<Series, number[]> & {uptimeMs: number}} Totals */
/** @typedef {Totals & {seconds: number}} Interval */

const SPAN_MS = 60e3;
const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [590, 150, 58, 8, 130];
const COMPACT = new Intl.NumberFormat("en", { notation: "compact" });

/** @type {Totals | undefined} */
let previous;
/** @type {Interval[]} */
let intervals = [];

/** @param {Totals} totals */
export function plot(totals) {
  const [before, { uptimeMs }] = [previous, totals];
  previous = totals;
  if (before && uptimeMs > before.uptimeMs) {
    /** @param {Series} series */
    const gain = (series) => totals[series].map((value, bucket) => value - before[series][bucket]);
    const seconds = (uptimeMs - before.uptimeMs) / 1e3;
    intervals.push({
      uptimeMs,
      seconds,
      reads: gain("reads"),
      writes: gain("writes"),
      flushes: gain("flushes"),
    });
  }
  intervals = intervals.filter((one) => uptimeMs - one.uptimeMs <= SPAN_MS);
  draw(
    "throughput",
    ["reads", "writes"],
    (counts, seconds) => sum(counts) / seconds,
    COMPACT.format,
    (rate) => count(Math.round(rate)),
  );
  draw("latency", ["reads", "writes", "flushes"], percentile99Ms, duration, duration);
}

/** After a gap the server may have restarted, and its totals with it. */
export function forgetPlots() {
  [previous, intervals] = [undefined, []];
}

/** @param {number[]} counts */
function sum(counts) {
  return counts.reduce((total, one) => total + one, 0);
}

/** @param {number[]} counts Bucket n ends at 2^n microseconds. */
function percentile99Ms(counts) {
  let rank = 0.99 * sum(counts);
  for (const [bucket, size] of counts.entries()) {
    if (size > 0 && rank <= size) return (2 ** (bucket - 1) * (1 + rank / size)) / 1e3;
    rank -= size;
  }
  return NaN;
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
 * @param {Series[]} names
 * @param {(counts: number[], seconds: number) => number} measure NaN leaves a gap.
 * @param {(value: number) => string} onAxis
 * @param {(value: number) => string} inLegend
 */
function draw(id, names, measure, onAxis, inLegend) {
  const lines = names.map((name) => intervals.map((one) => measure(one[name], one.seconds)));
  const highest = Math.max(0, ...lines.flat().filter(Number.isFinite)) || 1;
  const decade = 10 ** Math.floor(Math.log10(highest));
  const top = decade * ([1, 2, 4, 6, 8].find((step) => step * decade >= highest) ?? 10);
  const endMs = intervals.at(-1)?.uptimeMs ?? 0;
  const spanMs = Math.max(10e3, endMs - (intervals[0]?.uptimeMs ?? 0));
  /** @param {number} value */
  const y = (value) => BOTTOM - (value / top) * (BOTTOM - TOP);
  /** @type {(value: number, at: number, values: number[]) => string} */
  const step = (value, at, values) => {
    if (Number.isNaN(value)) return "";
    const x = WIDTH - 2 - ((endMs - intervals[at].uptimeMs) / spanMs) * (WIDTH - 2 - LEFT);
    // A line of no length shows as a dot.
    return `${Number.isFinite(values[at - 1]) ? "L" : "M"}${x} ${y(value)}h0`;
  };
  const grid = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    svg(
      "text",
      { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" },
      value ? onAxis(value) : "0",
    ),
  ]);
  const times = [
    svg("text", { x: LEFT, y: HEIGHT - 4 }, `${Math.round(spanMs / 1e3)} s ago`),
    svg("text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, "now"),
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
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `Plot of ${id}` };
  show(id, element("div", "legend", ...legend), svg("svg", frame, ...grid, ...times, ...paths));
}
