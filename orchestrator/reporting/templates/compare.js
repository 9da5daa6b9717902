"use strict";
const DETAILS = new Map(DATA.details);
const GRID = Array.from({ length: 101 }, (_, i) => i / 100);
const CLASS_COLUMNS = {
  precision: "precision",
  recall: "recall",
  specificity: "specificity",
  f1: "F1",
  auc: "AUC",
  average_precision: "average precision",
  sensitivity_at_specificity: `sensitivity at ${DATA.specificity} specificity`,
  kappa: "kappa",
};

/** Few classes run across and many run down, which fits half a page. */
function classTable({ classes, undefined: reasons }) {
  const many = DATA.classes.length > 4;
  const fewer = ["auc", "average_precision", "kappa" in classes ? "kappa" : "recall"];
  const keys = Object.keys(CLASS_COLUMNS).filter((key) => key in classes && (!many || fewer.includes(key)));
  const cell = (key, k) => scoreCell([key, `${key}_low`, `${key}_high`].map((c) => classes[c][k]));
  const grid = [
    ["", ...DATA.classes],
    ["images", ...classes.support.map((n) => element("td", { className: "number" }, String(n)))],
    ...keys.map((key) => [CLASS_COLUMNS[key], ...DATA.classes.map((_, k) => cell(key, k))]),
  ];
  const [heads, ...rows] = many ? grid[0].map((_, k) => grid.map((row) => row[k])) : grid;
  const header = element("tr", {}, ...heads.map((name) => element("th", { className: "number" }, name)));
  const lines = rows.map(([name, ...cells]) => element("tr", {}, element("td", {}, name), ...cells));
  const notes = [...new Set(reasons)].filter(Boolean).map((why) => {
    const names = DATA.classes.filter((_, k) => reasons[k] === why);
    return `${names.join(", ")}: no score or interval where ${why}. `;
  });
  return element("div", { className: "scroll" }, element("table", {}, header, ...lines), element("p", { className: "note" }, ...notes));
}

function drawConfusion(parent, counts) {
  const names = DATA.classes.map(wrapped);
  const shares = counts.map((row) => row.map((n) => n / (row.reduce((a, b) => a + b) || 1)));
  const text = counts.map((row, i) => row.map((n, j) => `${n}<br>${(100 * shares[i][j]).toFixed(0)}%`));
  const colorscale = [[0, "#f7fbff"], [1, "#005a8d"]];
  const look = { colorscale, zmin: 0, zmax: 1, showscale: false, xgap: 2, ygap: 2, hoverinfo: "skip" };
  const axis = (text) => ({ title: { text, standoff: 8 }, type: "category", automargin: true, fixedrange: true, ticks: "", showgrid: false });
  const cells = { type: "heatmap", x: names, y: names, z: shares, text, texttemplate: "%{text}", ...look };
  plot(parent, `Confusion matrix: counts${DATA.board.deviations.length ? " over all repeats" : ""}, and shares of each label`, [cells], {
    height: Math.max(270, 130 + 54 * names.length),
    xaxis: axis("predicted"),
    yaxis: { ...axis("label"), autorange: "reversed" },
  });
}

function drawCurves(parent, detail) {
  const byClass = (x, y) => DATA.classes.map((name, k) => ({ name, x: x ? x[k] : GRID, y: y[k] })).filter(({ y }) => y.some((value) => value !== null));
  const fromOrigin = ({ name, x, y }) => ({ name, x: [0, ...x], y: [0, ...y] });
  const roc = byClass(null, detail.roc).map(fromOrigin);
  const unit = { kind: "curves", unit: true };
  draw(parent, { ...unit, diagonal: true, title: "ROC", x: "false-positive rate", y: "true-positive rate", series: roc });
  draw(parent, { ...unit, title: "Precision and recall", x: "recall", y: "precision", series: byClass(null, detail.precision) });
  const calibration = { title: "Calibration", x: "predicted probability", y: "share with that label" };
  draw(parent, { ...unit, ...calibration, kind: "lines", diagonal: true, series: byClass(detail.said, detail.seen) });
  if (!detail.history) return;
  const lines = { train_loss: "training loss", log_loss: "held-out log loss", own: `held-out ${DATA.curve}` };
  const series = Object.entries(lines).map(([key, name]) => ({ name, x: detail.history.epoch, y: detail.history[key] }));
  draw(parent, { kind: detail.history.epoch.length > 30 ? "curves" : "lines", title: "Learning curves", x: "epoch", y: "mean over folds", series });
}

function fillSide(side, id) {
  const detail = DETAILS.get(id);
  side.querySelectorAll(".drawing").forEach((drawing) => Plotly.purge(drawing));
  while (side.children.length > 1) side.lastChild.remove();
  const folds = `${DATA.metric} by fold: ${detail.folds.map((value) => fixed(value)).join(", ")}`;
  side.append(element("div", {}, element("h3", {}, detail.name), element("p", { className: "note" }, folds)));
  side.append(classTable(detail));
  if (detail.confusion) drawConfusion(side, detail.confusion);
  drawCurves(side, detail);
}

for (const [index, first] of [...DETAILS.keys()].slice(0, 2).entries()) {
  const rank = (id) => DATA.board.ranks[DATA.board.ids.indexOf(id)] ?? "–";
  const options = [...DETAILS].map(([value, { name }]) => element("option", { value }, `${rank(value)}. ${name}`));
  const choice = element("select", { id: `side-${index}` }, ...options);
  const side = element("div", { className: "side" }, element("label", {}, "configuration", choice));
  document.querySelector(".sides").append(side);
  choice.value = first;
  choice.onchange = () => fillSide(side, choice.value);
  choice.onchange();
}
