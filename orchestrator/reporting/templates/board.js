"use strict";
const PAGE = 15;
const MOST_CHOICES = 30;
const ROWS = [...BOARD.ids.keys()];

const [RANKED_BY, ...OTHER_SCORES] = BOARD.scores;
const GAPS = BOARD.differences.map((gap, row) => (BOARD.ranks[row] === 1 ? [0, null, null] : gap));
const SCORES = [
  RANKED_BY,
  ...(BOARD.deviations.length ? [{ key: `${RANKED_BY.key}_sd`, title: "deviation over repeats", sign: -1, values: BOARD.deviations.map((sd) => [sd]) }] : []),
  ...(ROWS.length > 1 ? [{ key: "difference", title: "against leader", sign: RANKED_BY.sign, values: GAPS }] : []),
  ...OTHER_SCORES,
];
const ORDERS = new Map([
  ["rank", { title: "rank", values: BOARD.ranks }],
  ...SCORES.map((score) => [score.key, { ...score, values: score.values.map(([value]) => value) }]),
  ...[...SETTINGS].map(([title, values]) => [title, { title, values }]),
]);

const ascending = (a, b) => (a < b ? -1 : Number(a > b));
const settingText = (value) => (typeof value !== "number" ? value : value && value < 1e-4 ? value.toExponential() : String(value));

function sorted(rows) {
  const { values, sign } = ORDERS.get(sortList.value);
  const direction = (sign > 0 ? -1 : 1) * (chosen("reverse") ? -1 : 1);
  // Scores on some folds are never sorted in among scores on all.
  const last = (row) => (values[row] === null ? 2 : Number(Boolean(sign) && BOARD.ranks[row] === null));
  return [rows.sort((a, b) => last(a) - last(b) || direction * ascending(values[a], values[b]) || a - b), direction];
}

function filter(name, tests) {
  const [list, label] = chooser(name, name, [["", "all"], ...[...tests.keys()].map((text) => [text, text])]);
  return { name, label, count: tests.size, passes: (row) => !list.value || tests.get(list.value)(row) };
}

function settingFilter([name, values]) {
  const levels = [...new Set(values)].filter((value) => value !== null).sort(ascending);
  return levels.length > MOST_CHOICES ? [] : filter(name, new Map(levels.map((level) => [settingText(level), (row) => values[row] === level])));
}

const isTied = (row) => ["leader", "tied"].includes(BOARD.standings[row]);
const STATES = new Map([...new Set(BOARD.states)].map((state) => [state, (row) => BOARD.states[row] === state]));
if (BOARD.standings.includes("tied")) STATES.set("tied", isTied);
const FILTERS = [...[...SETTINGS].flatMap(settingFilter), filter("status", STATES)].filter(({ count }) => count > 1);

function matching() {
  const answers = searchFor(chosen("search"));
  return ROWS.filter((row) => FILTERS.every(({ passes }) => passes(row)) && answers(row));
}

const flagged = (row) => BOARD.names[row] + (BOARD.states[row] === "complete" ? "" : ` (${BOARD.standings[row]})`);
const numbered = (row) => (BOARD.ranks[row] === null ? "" : `${BOARD.ranks[row]}.\u00a0`) + flagged(row);

function line(row) {
  const id = BOARD.names[row] === BOARD.ids[row] ? [] : [" ", element("small", {}, BOARD.ids[row])];
  const cells = [
    element("td", { className: "words" }, element("button", { type: "button", title: "Compare" }, numbered(row))),
    ...SCORES.map(({ key, values }) => cell(values[row], key === "difference")),
    element("td", { className: "status" }, BOARD.standings[row].split(",")[0], ...id),
  ];
  // A drag that selects text is not a click.
  const onclick = () => getSelection().isCollapsed && compareWith(row);
  const node = element("tr", { className: isTied(row) ? "tied" : "", onclick }, ...cells);
  node.dataset.id = BOARD.ids[row];
  return node;
}

const shownCount = () => Math.max(PAGE, Number(chosen("rows")) || 0);

function showBoard() {
  const [rows, direction] = sorted(matching());
  const shown = rows.slice(0, shownCount());
  if (searchBox.value !== chosen("search")) searchBox.value = chosen("search");
  document.querySelector("#board tbody").replaceChildren(...shown.map(line));
  for (const [key, head] of HEADS) head.ariaSort = key !== sortList.value ? null : direction < 0 ? "descending" : "ascending";
  byId("shown").textContent = `Showing ${shown.length} of ${rows.length}.`;
  byId("more").hidden = shown.length === rows.length;
  byId("clear").disabled = !FILTERS.some(({ name }) => chosen(name)) && !chosen("search");
}

function saveBoard() {
  const columns = [
    ["configuration", BOARD.names],
    ["config_id", BOARD.ids],
    ["rank", BOARD.ranks],
    ["status", BOARD.states],
    ["standing", BOARD.standings],
    ...SETTINGS,
    ...SCORES.map(({ key, values }) => [key, values]),
  ];
  const rows = sorted(matching())[0].map((row) => columns.map(([, values]) => values[row]));
  saveCsv("leaderboard", columns.map(([name]) => name), rows);
}

function head(key, title, className) {
  const onclick = () => choose({ sort: key, reverse: key === sortList.value && !chosen("reverse") ? "1" : "" });
  return [key, element("th", { className }, element("button", { type: "button", onclick }, title))];
}

const HEADS = [head("rank", "configuration", ""), ...SCORES.map(({ key, title }) => head(key, title, "number"))];
document.querySelector("#board thead").append(element("tr", {}, ...HEADS.map(([, node]) => node), element("th", {}, "status")));

const [sortList, sortLabel] = chooser("sort by", "sort", [...ORDERS].map(([key, { title }]) => [key, title]), "rank");
const searchBox = element("input", { type: "search", id: "search", autocomplete: "off" });
searchBox.oninput = () => choose({ search: searchBox.value }, Boolean(chosen("search")));
const clearAll = () => choose(Object.fromEntries(["search", ...FILTERS.map(({ name }) => name)].map((key) => [key, ""])));
const clearButton = element("button", { type: "button", id: "clear", onclick: clearAll }, "Clear filters");
byId("filters").append(element("label", {}, "search", searchBox), ...FILTERS.map(({ label }) => label), sortLabel, clearButton);
byId("filters").hidden = ROWS.length < 2;
byId("more").onclick = () => choose({ rows: shownCount() * 4 }, true);
byId("save-board").onclick = saveBoard;
views.push(showBoard);
