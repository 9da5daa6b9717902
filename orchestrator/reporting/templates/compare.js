"use strict";
const { details: DETAILS, grids: GRIDS, kinds: KINDS, classes: CLASSES, ...ABOUT } = DATA.comparison;
const FEW = 4;
const COMPARABLE = ROWS.filter((row) => DETAILS[row]);
const HAS_EPOCHS = DETAILS.some((detail) => detail?.curves.at(-1).length);
const transposed = (rows) => rows[0].map((_, k) => rows.map((row) => row[k]));

/** What a reader must know before setting this row beside another. */
function flags(row) {
  const detail = DETAILS[row];
  const said = [];
  if (!detail) said.push(`The page had no room for its curves. Add them with: orchestrator report --config ${BOARD.ids[row]}`);
  if (BOARD.states[row] !== "complete") {
    const scope = detail?.folds ? "Its scores cover only the folds that it has, so compare it fold by fold." : "It has no finished fold to score.";
    said.push(`Not complete (${BOARD.standings[row]}).`, detail?.reason ?? "", scope);
  }
  if (detail && HAS_EPOCHS && !detail.curves.at(-1).length) said.push("It has no learning curves of its own.");
  return said.length ? [element("li", {}, element("b", {}, `${BOARD.names[row]}: `), said.join(" "))] : [];
}

function differences(rows) {
  const lines = [...SETTINGS].filter(([, values]) => rows.some((row) => values[row] !== values[rows[0]]));
  const isRecipe = (row) => lines.some(([, values]) => values[row] !== null && values[row] !== "ensemble");
  if (lines.length < 2 || !rows.every(isRecipe)) return [];
  const body = rows.map((row) => [flagged(row), ...lines.map(([, values]) => settingText(values[row]) ?? "–")]);
  return [table("The settings that differ", ["configuration", ...lines.map(([name]) => name)], body)];
}

function foldTable(rows) {
  const lines = rows.filter((row) => DETAILS[row]?.folds).map((row) => [flagged(row), ...DETAILS[row].folds.map((score) => [score])]);
  if (!lines.length || ABOUT.folds.length < 2) return [];
  return [table(`${RANKED_BY.title} by fold`, ["configuration", ...ABOUT.folds], lines)];
}

/** Few classes run across, which fits half a page, and many run down. */
function classTable(row) {
  const { classes: scores, support, undefined: reasons } = DETAILS[row];
  const grid = [[ABOUT.noun, ...CLASSES], ["images", ...support], ...ABOUT.measures.map((name, m) => [name, ...scores[m]])];
  const [header, ...lines] = CLASSES.length > FEW ? transposed(grid) : grid;
  const notes = [...new Set(reasons)].filter(Boolean).map((why) => {
    return `${CLASSES.filter((_, k) => reasons[k] === why).join(", ")}: no score or interval where ${why}.`;
  });
  if (scores[0][0].length === 1) notes.push(`For its intervals: orchestrator report --config ${BOARD.ids[row]}`);
  return table(`By ${ABOUT.noun}: ${flagged(row)}`, header, lines, notes.join(" "));
}

function confusion(row) {
  const series = DETAILS[row].confusion.map((counts, k) => {
    const shares = counts.map((n) => n / (counts.reduce((a, b) => a + b) || 1));
    return { name: CLASSES[k], x: CLASSES, y: shares, text: counts.map((n, j) => `${n}\n${Math.round(100 * shares[j])}%`) };
  });
  return { name: `confusion ${BOARD.names[row]}`, title: `${ABOUT.confusion}: ${flagged(row)}`, kind: "grid", x: "predicted", y: "label", series };
}

/** Colour tells the configurations apart, and dashes the classes or the losses. */
function overlay({ chart, lines: names }, kind, rows) {
  const byClass = chart.unit;
  const wanted = [...names.keys()].filter((k) => !byClass || !classList.value || names[k] === classList.value);
  const series = rows.flatMap((row, colour) =>
    wanted.flatMap((k, dash) => {
      const [x, y] = DETAILS[row]?.curves[kind][k] ?? [0, []];
      const style = y.length > ABOUT.mostMarks ? "line" : "both";
      return y.length ? { name: `${flagged(row)}: ${names[k]}`, x: GRIDS[x], y, style, colour, dash: wanted.length > 1 ? dash : colour, row } : [];
    }),
  );
  const key = [
    ...rows.flatMap((row, colour) => (series.some((one) => one.row === row) ? { name: flagged(row), colour, dash: wanted.length > 1 ? 0 : colour } : [])),
    ...(wanted.length > 1 ? wanted.map((k, dash) => ({ name: names[k], colour: DATA.colours.length - 1, dash })) : []),
  ];
  const title = chart.title + (byClass && classList.value ? `: ${classList.value}` : "");
  const name = `${title} ${rows.map((row) => BOARD.names[row].slice(0, 80)).join(" against ")}`;
  return series.length ? { ...chart, name, title, series, key } : [];
}

let compared = "";

function showComparison() {
  // A row that the lists lack, for want of room, is still named and explained.
  const linked = ["a", "b"].map((key) => BOARD.ids.indexOf(chosen(key)));
  const rows = [...new Set(SIDES.map(([list], side) => (linked[side] < 0 ? BOARD.ids.indexOf(list.value) : linked[side])))];
  SIDES.forEach(([list], side) => linked[side] >= 0 && (list.value = BOARD.ids[linked[side]]));
  if (compared === (compared = `${rows} ${classList.value}`)) return;
  const [notes, curves, sides] = [rows.flatMap(flags), element("div", { className: "figures" }), element("div", { className: CLASSES.length > FEW ? "sides many" : "sides" })];
  byId("comparison").querySelectorAll(".drawing").forEach(erase);
  byId("comparison").replaceChildren(...(notes.length ? [element("ul", { className: "cautions" }, ...notes)] : []), ...differences(rows), ...foldTable(rows), curves, sides);
  KINDS.flatMap((kind, index) => overlay(kind, index, rows)).forEach((chart) => draw(curves, chart));
  for (const row of rows.filter((row) => DETAILS[row]?.classes)) {
    const side = sides.appendChild(element("div", { className: "side" }, classTable(row)));
    if (DETAILS[row].confusion) draw(side, confusion(row));
  }
}

function compareWith(row) {
  choose({ ...(BOARD.ids[row] === SIDES[0][0].value ? {} : { b: BOARD.ids[row] }), at: "compare" });
}

const OPTIONS = COMPARABLE.map((row) => [BOARD.ids[row], numbered(row)]);
const SIDES = OPTIONS.slice(0, 2).map(([id], side) => chooser(["compare", "with"][side], "ab"[side], OPTIONS, id));
const CLASS_OPTIONS = [...(CLASSES.length > FEW ? [] : [["", "all"]]), ...CLASSES.map((name) => [name, name])];
const [classList, classLabel] = chooser(ABOUT.noun, "class", CLASS_OPTIONS, CLASSES.length > FEW ? ABOUT.focus : "");
if (SIDES.length) {
  SIDES.forEach(([list], side) => (list.id = `side-${side}`));
  byId("choices").append(...SIDES.map(([, label]) => label), classLabel);
  views.push(showComparison);
}
