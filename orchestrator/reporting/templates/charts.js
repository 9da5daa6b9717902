"use strict";
const DASHES = ["solid", "dash", "dot", "dashdot"];
const SYMBOLS = ["circle", "diamond", "square", "triangle-up", "cross"];
const [INK, SOFT] = ["#1b232b", "#55616d"];
// In pixels: a letter's generous width, a line of text, and a saved figure's width.
const [LETTER, LINE, SAVED] = [6.8, 16, 620];
const AXIS = { automargin: true, gridcolor: "#e8ecef", zeroline: false, fixedrange: true };
const UNIT = [-0.02, 1.02];

/** Plotly reads tags and %{...} in labels, so users' text is escaped. */
const literal = (text) => String(text).replace(/[&<>%]/g, (mark) => `&#${mark.charCodeAt(0)};`);

/** Plotly does not wrap text. This breaks it between words where it can. */
function wrap(text, pixels) {
  const most = Math.max(6, Math.floor(pixels / LETTER));
  return String(text).match(new RegExp(`.{1,${most}}$|.{1,${most}}(?:\\s|(?<=[_/-]))|.{1,${most}}`, "gsu")) ?? [""];
}
const wrapped = (text, pixels) => wrap(text, pixels).map((part) => literal(part.trim())).join("<br>");
const titled = (text) => ({ title: { text: literal(text), standoff: 8 } });
const named = (names, pixels) => ({ ...AXIS, tickvals: [...names.keys()], ticktext: names.map((name) => wrapped(name, pixels)) });
const mostLines = (names, pixels) => Math.max(...names.map((name) => wrap(name, pixels).length));

function trace({ name, x, y, style, low, high, x_low, x_high, colour, dash }, index) {
  const color = DATA.colours[(colour ?? index) % DATA.colours.length];
  const bars = (values, lows, highs) =>
    lows && { array: highs.map((end, i) => (end === null ? null : end - values[i])), arrayminus: lows.map((end, i) => (end === null ? null : values[i] - end)), color, thickness: 1.2 };
  return {
    name: literal(name),
    x,
    y,
    error_x: bars(x, x_low, x_high),
    error_y: bars(y, low, high),
    mode: { line: "lines", marks: "markers", both: "lines+markers" }[style],
    connectgaps: true,
    // The first is wider, so that it still shows under a like one.
    line: { color, width: colour === 0 ? 3 : 1.8, dash: DASHES[(dash ?? index) % DASHES.length] },
    marker: { color, size: 7, symbol: SYMBOLS[(dash ?? index) % SYMBOLS.length] },
  };
}

const sideways = (one, places) => ({ ...one, x: one.y, y: places, error_x: one.error_y, error_y: undefined, hoverinfo: "x" });

function plane(chart) {
  const xs = [...new Set(chart.series.flatMap(({ x }) => x))];
  const logs = chart.log && { type: "log", exponentformat: "e", minorloglabels: "complete" };
  const few = logs && xs.length < 5 && { tickvals: xs, ticktext: xs.map((rate) => Number(rate.toPrecision(3)).toExponential()) };
  const ticks = few || ((logs || (chart.x === "epoch" && Math.max(...xs) < 8)) && { dtick: 1 });
  const diagonal = { type: "line", x0: 0, y0: 0, x1: 1, y1: 1, line: { color: "#aab4be", width: 1, dash: "dot" }, layer: "below" };
  return {
    data: chart.series.map(trace),
    xaxis: { ...AXIS, ...logs, ...ticks, ...titled(chart.x), range: chart.unit && UNIT },
    yaxis: { ...AXIS, ...logs, ...titled(chart.y), range: chart.unit ? UNIT : logs ? chart.range?.map(Math.log10) : chart.range },
    shapes: chart.diagonal ? [diagonal] : [],
    height: 290,
  };
}

function bars(chart, width) {
  const data = chart.series.map(({ name, y }, index) => ({ name: literal(name), x: y, type: "bar", orientation: "h", marker: { color: DATA.colours[index] } }));
  return { ...levels(chart, width), data };
}

function levels(chart, width) {
  const names = chart.series[0].x;
  return {
    data: chart.series.map((series, index) => sideways(trace(series, index), [...names.keys()])),
    xaxis: { ...AXIS, ...titled(chart.y), range: chart.range },
    yaxis: { ...named(names, width / 2.2), range: [names.length - 0.5, -0.5] },
    height: Math.max(170, 60 + (10 + LINE * mostLines(names, width / 2.2)) * names.length),
  };
}

/** Its rows are placed in pixels, each under its own name. */
function ranking({ series: [series], y, range, baseline }, width) {
  let depth = 0;
  const label = (text, color) => {
    const annotation = { text: wrapped(text, width - 30), y: depth, x: 0, xref: "paper", xanchor: "left", yanchor: "top", align: "left", showarrow: false, font: { color }, borderpad: 0, bgcolor: "#ffffffd0" };
    depth += LINE * wrap(text, width - 30).length;
    return annotation;
  };
  const [annotations, places] = [baseline ? [label(`Dashed: ${baseline[0]}`, DATA.colours[1])] : [], []];
  depth += 6;
  for (const name of series.x) {
    annotations.push(label(name, INK));
    places.push(depth + 8);
    depth += 22;
  }
  const line = { color: DATA.colours[1], width: 2, dash: "dash" };
  return {
    data: [sideways(trace(series, 0), places)],
    xaxis: { ...AXIS, ...titled(y), range },
    yaxis: { ...AXIS, visible: false, range: [depth, 0] },
    shapes: baseline ? [{ type: "line", x0: baseline[1], x1: baseline[1], y0: 0, y1: depth, line, layer: "below" }] : [],
    annotations,
    margin: { l: 12, r: 12, t: 8, b: 44 },
    height: depth + 52,
  };
}

/** Cells are bars, since Plotly would draw a heat map as a bitmap. */
function grid(chart, width) {
  const [rows, columns] = [chart.series.map(({ name }) => name), chart.series[0].x];
  const cells = chart.series.flatMap(({ y, text, marked }, row) => y.map((shade, column) => ({ row, column, shade, text: text[column], marked: marked?.[column] })));
  const colour = (shade) => (shade === null ? "#f1f3f5" : `rgb(${[247, 251, 255].map((light, k) => Math.round(light + shade * ([0, 90, 141][k] - light)))})`);
  const [labels, each] = [Math.min(width / 3, 260), (width * 2) / 3 / columns.length];
  const lines = Math.max(mostLines(rows, labels), ...cells.map(({ text }) => text.split("\n").length));
  const data = {
    type: "bar",
    orientation: "h",
    y: cells.map(({ row }) => row),
    base: cells.map(({ column }) => column - 0.47),
    x: cells.map(() => 0.94),
    width: 0.88,
    text: cells.map(({ text }) => text.split("\n").map(literal).join("<br>")),
    textposition: "inside",
    insidetextanchor: "middle",
    textangle: 0,
    textfont: { color: cells.map(({ shade }) => (shade > 0.55 ? "#fff" : shade === null ? SOFT : INK)) },
    marker: { color: cells.map(({ shade }) => colour(shade)), line: { color: DATA.colours[4], width: cells.map(({ marked }) => (marked ? 3 : 0)) } },
    hoverinfo: "skip",
  };
  const room = Math.max(each, 80);
  return {
    data: [data],
    xaxis: { ...named(columns, room), ...titled(chart.x), showgrid: false, range: [-0.5, columns.length - 0.5], side: chart.y ? "bottom" : "top" },
    yaxis: { ...named(rows, labels), ...titled(chart.y), showgrid: false, range: [rows.length - 0.5, -0.5] },
    margin: { l: 12, r: 12, t: 8, b: 8 },
    height: 70 + LINE * mostLines(columns, room) + rows.length * (12 + LINE * lines),
  };
}

/** Adds the legend, and as much height as that will take. */
function withLegend({ data, ...layout }, chart, width) {
  const key = chart.key?.map((entry) => trace({ ...entry, x: [null], y: [null], style: "line" })) ?? [];
  const [entries, room] = [chart.key ?? (["grid", "ranking"].includes(chart.kind) ? [] : chart.series), width - 110];
  const sizes = entries.map(({ name }) => 50 + Math.min(room, LETTER * name.length));
  const across = sizes.reduce((a, b) => a + b, 0) < width - 60 ? sizes.length : Math.max(1, Math.floor((width - 60) / Math.max(...sizes)));
  const height = entries.length && entries.reduce((sum, { name }) => sum + 4 + LINE * wrap(name, room).length, 0) / across + 4;
  (chart.key ? key : data).forEach((one, index) => entries.length && (one.name = wrapped(entries[index].name, room)));
  return {
    data: [...data.map((one) => ({ ...one, showlegend: !chart.key })), ...key],
    layout: {
      font: { family: "system-ui, Helvetica, Arial, sans-serif", size: 12, color: INK },
      margin: { l: 48, r: 12, t: 8, b: 48 + height },
      legend: { orientation: "h", x: 0, y: -44 / (layout.height - 56), yanchor: "top", maxheight: 1000, ...(chart.key && { itemclick: false, itemdoubleclick: false }) },
      showlegend: entries.length > 0,
      hoverlabel: { namelength: 60 },
      ...layout,
      height: layout.height + height,
      width,
    },
  };
}

const plotted = (chart, width) => withLegend({ plane, bars, levels, ranking, grid }[chart.kind](chart, width), chart, width);

function saveSvg(chart) {
  const { data, layout } = plotted(chart, SAVED);
  const heading = 14 + LINE * wrap(chart.title, SAVED - 60).length + (layout.xaxis.side === "top" ? 50 : 0);
  const title = { text: wrapped(chart.title, SAVED - 60), font: { size: 13 }, x: 0.02, y: 1, yref: "container", yanchor: "top", pad: { t: 18 } };
  const whole = { ...layout, title, height: layout.height + heading, margin: { ...layout.margin, t: layout.margin.t + heading } };
  Plotly.downloadImage({ data, layout: whole }, { format: "svg", filename: fileName(chart.name), width: SAVED, height: whole.height });
}

/** Text is wrapped for a width, so each drawing is made again when its own changes. */
const drawings = new ResizeObserver((changes) => requestAnimationFrame(() => changes.forEach(({ target }) => paint(target))));

async function paint(drawing) {
  if (!drawing.clientWidth || drawing.painted === drawing.clientWidth || matchMedia("print").matches) return;
  await Plotly.newPlot(drawing, { ...plotted(drawing.chart, (drawing.painted = drawing.clientWidth)), config: { displayModeBar: false } });
  // With a viewBox, it scales to the paper when printed.
  for (const svg of drawing.querySelectorAll(".main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
  }
}

function erase(drawing) {
  drawings.unobserve(drawing);
  Plotly.purge(drawing);
}

/** Appends a captioned figure that can be saved. It is painted once its neighbours are in place. */
function draw(parent, chart) {
  const drawing = element("div", { className: "drawing", chart });
  const caption = element("figcaption", { className: "caption" }, element("span", {}, chart.title), saveButton("Save SVG", () => saveSvg(chart)));
  parent.append(element("figure", { className: `plot ${chart.kind}` }, caption, drawing));
  queueMicrotask(() => paint(drawing));
  drawings.observe(drawing);
}

for (const parent of document.querySelectorAll("[data-charts]")) {
  for (const chart of DATA.charts[parent.dataset.charts]) draw(parent, chart);
}
