"use strict";
const SHORTEST_ID = 6;

const tidy = (text) => text.toLowerCase().replace(/:?[\s,=]+/g, " ").trim().replace(/\.$/, "");
const NAMES = BOARD.names.map(tidy);
const SETTINGS = new Map(Object.entries(BOARD.axes));

/** Numbers count as equal to four digits, as a name shows them. */
function equals(value, word) {
  if (typeof value !== "number") return value !== null && tidy(value) === word;
  return value.toPrecision(4) === Number(word).toPrecision(4);
}

/** A word that is some setting's whole value means that value, so "adam" leaves out adamw. */
function wordTest(word, columns, otherwise) {
  const exact = columns.filter((values) => values.some((value) => equals(value, word)));
  return exact.length ? (row) => exact.some((values) => equals(values[row], word)) : otherwise;
}

/** Whether a row answers a search: a whole name, or words and pairs such as "lr 1e-3". */
function searchFor(text) {
  let query = tidy(text).replace("learning rate", "lr");
  if (NAMES.includes(query)) return (row) => NAMES[row] === query;
  for (const axis of SETTINGS.keys()) query = query.replaceAll(axis.replaceAll("_", " "), axis);
  const words = query.split(" ").filter(Boolean);
  const tests = [];
  while (words.length) {
    const word = words.shift();
    const values = SETTINGS.get(word);
    if (values && words.length) {
      const wanted = words.shift();
      tests.push(wordTest(wanted, [values], (row) => typeof values[row] === "string" && tidy(values[row]).includes(wanted)));
    } else if (!values) {
      const inId = (row) => word.length >= SHORTEST_ID && BOARD.ids[row].toLowerCase().includes(word);
      const inState = (row) => [BOARD.states[row], BOARD.standings[row]].some((state) => state.startsWith(word));
      tests.push(wordTest(word, [...SETTINGS.values()], (row) => NAMES[row].includes(word) || inState(row) || inId(row)));
    }
  }
  return (row) => tests.every((test) => test(row));
}
