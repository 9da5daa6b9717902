"use strict";
const DATA = JSON.parse(document.getElementById("report-data").textContent);

// Okabe and Ito's colours. Dashes and symbols repeat what colour says.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const DASHES = ["solid", "dash", "dashdot", "dot"];
const SYMBOLS = ["circle", "diamond", "square", "triangle-up", "cross"];

/** Children that are strings become text, never markup. */
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Plotly reads tags and %{...} in labels, so users' text is escaped. */
const literal = (text) => String(text).replace(/[&<>%]/g, (mark) => `&#${mark.charCodeAt(0)};`);

/** A long class name on a crowded axis breaks between its words. */
const wrapped = (text) => String(text).split(/(?<=.{6}[_ /-])/).map(literal).join("<br>");

function fixed(value, signed = false) {
  if (value === null) return "undefined";
  const digits = Math.abs(value).toFixed(3);
  return (!Number(digits) ? "" : value < 0 ? "−" : signed ? "+" : "") + digits;
}

function scoreCell([value, low, high], signed = false) {
  const span = low === null ? "" : `${fixed(low, signed)} to ${fixed(high, signed)}`;
  return element("td", { className: "number" }, fixed(value, signed), element("small", {}, span));
}

function trace(figure, series, index) {
  const color = COLOURS[index % COLOURS.length];
  const x = series.x.map((value) => (typeof value === "string" ? literal(value) : value));
  const common = { name: literal(series.name), x, y: series.y };
  if (figure.kind === "bars") return { ...common, x: series.x.map(wrapped), type: "bar", marker: { color } };
  const bars = series.low && {
    array: series.high.map((high, i) => high - series.y[i]),
    arrayminus: series.low.map((low, i) => series.y[i] - low),
    color,
    thickness: 1.2,
  };
  const sideways = figure.kind === "levels";
  return {
    ...common,
    ...(sideways ? { x: series.y, y: x, error_x: bars } : { error_y: bars }),
    mode: { curves: "lines", lines: "lines+markers" }[figure.kind] ?? "markers",
    connectgaps: true,
    line: { color, width: 2, dash: DASHES[index % DASHES.length] },
    marker: { color, size: 7, symbol: SYMBOLS[index % SYMBOLS.length] },
  };
}

function axes(figure) {
  const style = { automargin: true, gridcolor: "#e8ecef", zeroline: false, fixedrange: true };
  const logs = figure.log && { type: "log", exponentformat: "e", minorloglabels: "complete" };
  const values = { ...style, ...logs, title: { text: literal(figure.y), standoff: 8 }, range: figure.range };
  const names = { ...style, type: "category" };
  if (figure.kind === "levels") return { xaxis: values, yaxis: { ...names, autorange: "reversed" } };
  if (figure.kind === "bars") return { xaxis: names, yaxis: values };
  const title = { text: literal(figure.x), standoff: 8 };
  const whole = logs || (figure.x === "epoch" && figure.series[0].x.length < 8);
  const rates = logs ? [...new Set(figure.series.flatMap(({ x }) => x))] : [];
  const ticks = logs && rates.length < 5 ? { tickvals: rates, ticktext: rates.map((rate) => Number(rate.toPrecision(3)).toExponential()) } : whole && { dtick: 1 };
  const xaxis = { ...style, ...logs, ...ticks, title, range: figure.unit && [-0.02, 1.02] };
  return { xaxis, yaxis: { ...values, ...(figure.unit && { range: [-0.02, 1.02] }) } };
}

/** Appends a captioned figure that can be saved, and draws it. */
function plot(parent, title, traces, layout) {
  const drawing = element("div", { className: "drawing" });
  const save = element("button", { type: "button" }, "Save SVG");
  const filename = title.replace(/[^\p{L}\p{N}]+/gu, "-");
  save.onclick = () =>
    Plotly.downloadImage(drawing, { format: "svg", filename, width: 560, height: layout.height });
  const caption = element("figcaption", {}, element("span", {}, title), save);
  parent.append(element("figure", { className: "plot" }, caption, drawing));
  const scalable = () => {
    for (const svg of drawing.querySelectorAll(".main-svg")) {
      svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
    }
  };
  const common = {
    font: { family: "system-ui, Helvetica, Arial, sans-serif", size: 12, color: "#1b232b" },
    margin: { l: 48, r: 12, t: 28, b: 40 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
  };
  // Drawn once its neighbours are in place, so that it takes its final width.
  queueMicrotask(async () => {
    await Plotly.newPlot(drawing, traces, { ...common, ...layout }, { displayModeBar: false, responsive: true });
    drawing.on("plotly_afterplot", scalable);
    scalable();
  });
}

function draw(parent, figure) {
  const line = { color: "#aab4be", width: 1, dash: "dot" };
  plot(parent, figure.title, figure.series.map((series, index) => trace(figure, series, index)), {
    ...axes(figure),
    height: figure.kind === "levels" ? Math.max(210, 90 + 24 * figure.series[0].x.length) : 300 + (figure.series.length > 4) * Math.min(160, 8 * figure.series.length),
    showlegend: true,
    shapes: figure.diagonal ? [{ type: "line", x0: 0, y0: 0, x1: 1, y1: 1, line, layer: "below" }] : [],
  });
}

for (const parent of document.querySelectorAll("[data-figures]")) {
  for (const figure of DATA.figures[parent.dataset.figures]) draw(parent, figure);
}
for (const section of document.querySelectorAll("section")) {
  const link = element("a", { href: `#${section.id}` }, section.querySelector("h2").textContent);
  document.querySelector("nav").append(link);
}
