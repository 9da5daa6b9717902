"use strict";
const BOARD = DATA.board;
const PAGE = 15;
const MOST_CHOICES = 30;
const view = { column: 0, descending: false, limit: PAGE, search: "", filters: new Map() };

const shownAs = (value) => (value === null ? "–" : typeof value === "number" && value && value < 1e-3 ? value.toExponential() : String(value));
const plainColumn = (name, values) => {
  const className = values.every((value) => typeof value !== "string") ? "number" : "";
  return { name, className, values, cell: (row) => element("td", { className }, shownAs(values[row])) };
};
const scoreColumn = ({ name, sign, values }, signed) => ({
  name,
  className: "number",
  bestFirstDescends: sign > 0,
  values: values.map(([value]) => value),
  cell: (row) => (values[row][0] === null ? element("td", { className: "number" }, "–") : scoreCell(values[row], signed)),
});

const [RANKED_BY, ...OTHER_METRICS] = BOARD.metrics;
const AXES = BOARD.axes.map(({ name, values }) => plainColumn(name, values));
const STATUS = plainColumn("status", BOARD.status.map((status, row) => (BOARD.ranks[row] === 1 ? "leader" : status)));
const GAPS = BOARD.differences.map((gap, row) => (BOARD.ranks[row] === 1 ? [0, null, null] : gap));
const DIFFERENCE = scoreColumn({ name: "against leader", sign: RANKED_BY.sign, values: GAPS }, true);
// Settings that would push the scores off the screen follow them instead.
const LEADING = innerWidth < 760 ? 0 : AXES.length > 6 ? 1 : AXES.length;
const COLUMNS = [
  plainColumn("rank", BOARD.ranks),
  ...AXES.slice(0, LEADING),
  scoreColumn(RANKED_BY),
  ...(BOARD.deviations.length ? [plainColumn("deviation over repeats", BOARD.deviations.map((sd) => sd && Number(sd.toFixed(3))))] : []),
  ...(BOARD.ids.length > 1 ? [DIFFERENCE] : []),
  ...OTHER_METRICS.map((metric) => scoreColumn(metric)),
  STATUS,
  ...AXES.slice(LEADING),
];
// Where settings name a row, its id is a detail. Predictions from elsewhere have only the id.
if (BOARD.named) {
  STATUS.cell = (row) => element("td", {}, STATUS.values[row], element("small", {}, BOARD.ids[row]));
} else {
  COLUMNS.splice(1, 0, plainColumn("id", BOARD.ids));
}

function byColumn(a, b) {
  const { values, bestFirstDescends } = COLUMNS[view.column];
  // Scores on some folds are never sorted in among scores on all.
  const unranked = (row) => bestFirstDescends !== undefined && BOARD.ranks[row] === null;
  const last = (row) => (values[row] === null ? 2 : Number(unranked(row)));
  const order = values[a] < values[b] ? -1 : Number(values[a] > values[b]);
  return last(a) - last(b) || (view.descending ? -order : order) || a - b;
}

function matches(row) {
  const text = () => [BOARD.ids[row], ...[STATUS, ...AXES].map(({ values }) => shownAs(values[row]))].join(" ").toLowerCase();
  const passes = ([column, wanted]) => !wanted || shownAs(column.values[row]) === wanted;
  return [...view.filters].every(passes) && view.search.split(/\s+/).every((word) => !word || text().includes(word));
}

function showBoard() {
  const rows = [...BOARD.ids.keys()].filter(matches).sort(byColumn);
  const line = (row) => element("tr", { className: BOARD.status[row] === "tied" ? "tied" : "" }, ...COLUMNS.map(({ cell }) => cell(row)));
  document.querySelector("#board tbody").replaceChildren(...rows.slice(0, view.limit).map(line));
  document.querySelectorAll("#board th").forEach((head, index) => {
    head.ariaSort = index !== view.column ? null : view.descending ? "descending" : "ascending";
  });
  document.getElementById("shown").textContent = `Showing ${Math.min(view.limit, rows.length)} of ${rows.length}.`;
  document.getElementById("more").hidden = rows.length <= view.limit;
}

function update(changes) {
  Object.assign(view, changes);
  showBoard();
}

const heads = COLUMNS.map(({ name, className, bestFirstDescends }, column) => {
  const onclick = () => update({ column, descending: column === view.column ? !view.descending : Boolean(bestFirstDescends) });
  return element("th", { className }, element("button", { type: "button", onclick }, name));
});
document.querySelector("#board thead").append(element("tr", {}, ...heads));

const filters = document.getElementById("filters");
for (const column of [...AXES, STATUS]) {
  const values = [...new Set(column.values)].sort((a, b) => (a < b ? -1 : 1));
  if (values.length < 2 || values.length > MOST_CHOICES) continue;
  const options = values.map((value) => element("option", {}, shownAs(value)));
  const choice = element("select", { name: column.name }, element("option", { value: "" }, "all"), ...options);
  choice.onchange = () => update({ filters: view.filters.set(column, choice.value) });
  filters.append(element("label", {}, column.name, choice));
}
if (BOARD.ids.length > 1) {
  const search = element("input", { type: "search", id: "search" });
  search.oninput = () => update({ search: search.value.toLowerCase() });
  filters.append(element("label", {}, "search", search));
}
document.getElementById("more").onclick = () => update({ limit: view.limit * 4 });
showBoard();
