"use strict";
// The address is the only record of the reader's choices, so links, reloads and Back all agree.
const views = [];

const chosen = (key) => new URLSearchParams(location.hash.slice(1)).get(key) ?? "";
const showViews = () => views.forEach((show) => show());
const scrollToChosen = () => byId(chosen("at"))?.scrollIntoView();

/** An empty value removes its key. Typing replaces the last step of history. */
function choose(changes, replace = false) {
  const choices = new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
  for (const [key, value] of Object.entries({ at: "", ...changes })) {
    if (value) choices.set(key, value);
    else choices.delete(key);
  }
  history[replace ? "replaceState" : "pushState"](null, "", `${location.href.split("#")[0]}#${choices}`);
  showViews();
  scrollToChosen();
}

/** A list whose choice is kept under `key`. A value that it lacks gives way to `usual`. */
function chooser(label, key, options, usual = "") {
  const list = element("select", { name: key, autocomplete: "off" }, ...options.map(([value, text]) => new Option(text, value)));
  list.onchange = () => choose({ [key]: list.value });
  views.unshift(() => {
    list.value = chosen(key);
    if (list.selectedIndex < 0) list.value = usual;
  });
  return [list, element("label", {}, label, list)];
}

for (const link of document.querySelectorAll("nav a")) {
  link.onclick = (event) => {
    event.preventDefault();
    choose({ at: link.hash.slice(1) });
  };
}
addEventListener("popstate", showViews);
addEventListener("pageshow", showViews);
addEventListener("DOMContentLoaded", () => {
  showViews();
  scrollToChosen();
});
