"use strict";
const DATA = JSON.parse(byId("report-data").textContent);
const BOARD = DATA.board;

function byId(id) {
  return document.getElementById(id);
}

/** Children that are strings become text, never markup. */
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const fileName = (text) => text.replace(/[^\p{L}\p{N}]+/gu, "-").toLowerCase().slice(0, 200);
const saveButton = (text, onclick) => element("button", { type: "button", className: "save", onclick }, text);

function fixed(value, signed = false) {
  if (value === null) return "–";
  const digits = Math.abs(value).toFixed(3);
  return (!Number(digits) ? "" : value < 0 ? "−" : signed ? "+" : "") + digits;
}

/** A value is text, a whole number, or a list: a score, and perhaps its interval's ends. */
function cell(value, signed = false) {
  if (!Array.isArray(value)) return element("td", { className: typeof value === "string" ? "words" : "number" }, String(value));
  const [score, low = null, high] = value;
  const ends = low === null ? [] : [" ", element("small", {}, `${fixed(low, signed)} to ${fixed(high, signed)}`)];
  return element("td", { className: "number" }, fixed(score, signed), ...ends);
}

function saveCsv(name, header, rows) {
  const ends = header.map((_, k) => (rows.some((row) => Array.isArray(row[k]) && row[k].length > 1) ? ["", "_low", "_high"] : [""]));
  const spread = (row) => row.flatMap((value, k) => ends[k].map((_, end) => [value].flat()[end] ?? ""));
  // The apostrophe keeps a spreadsheet from running a cell as a formula.
  const quoted = (text) => `"${text.replace(/^(?= *[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
  const lines = [header.flatMap((heading, k) => ends[k].map((end) => heading + end)), ...rows.map(spread)];
  const text = lines.map((line) => `${line.map((value) => (typeof value === "string" ? quoted(value) : value)).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...text], { type: "text/csv" }));
  element("a", { href, download: `${fileName(name)}.csv` }).click();
}

/** Says so wherever there is more to the side. */
const overflow = new ResizeObserver((changes) => {
  for (const box of new Set(changes.map(({ target }) => target.closest(".scroll")))) {
    if (box) requestAnimationFrame(() => box.parentNode?.classList.toggle("overflows", box.scrollWidth > box.clientWidth + 1));
  }
});
const watchOverflow = (box) => [box, ...box.children].forEach((node) => overflow.observe(node));

function table(caption, header, rows, note = "") {
  const heads = header.map((name, k) => element("th", { className: typeof rows[0][k] === "string" ? "" : "number" }, name));
  const lines = rows.map((row) => element("tr", {}, ...row.map((value) => cell(value))));
  const grid = element("table", {}, element("thead", {}, element("tr", {}, ...heads)), element("tbody", {}, ...lines));
  const box = element("div", { className: "scroll" }, grid);
  watchOverflow(box);
  const title = element("div", { className: "caption" }, element("h3", {}, caption), saveButton("Save CSV", () => saveCsv(caption, header, rows)));
  return element("div", { className: "table" }, title, element("div", { className: "frame" }, box), element("p", { className: "note" }, note));
}

document.querySelectorAll(".unscripted").forEach((node) => node.remove());
document.querySelectorAll(".scripted").forEach((node) => node.classList.remove("scripted"));
document.querySelectorAll(".scroll").forEach(watchOverflow);
