// What every page has: tabs that the address chooses, and tables that download.
// Text from users and models is only ever set as text, never as markup.

const byId = (id) => document.getElementById(id);

function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

/** The part of the address after `#`. A notebook's frame has no address of its own, and keeps it in a variable. */
const address = {
  framed: window === window.top ? null : "",
  listeners: [],
  read() {
    const [place, query] = (this.framed ?? location.hash.slice(1)).split("?");
    return { place, state: Object.fromEntries(new URLSearchParams(query)) };
  },
  write(place, state, { replace = false } = {}) {
    const query = new URLSearchParams(Object.entries(state).filter(([, value]) => value)).toString();
    const hash = query ? `${place}?${query}` : place;
    if (this.framed !== null) this.framed = hash;
    else history[replace ? "replaceState" : "pushState"](null, "", `#${hash}`);
    this.announce();
  },
  announce() {
    for (const listener of this.listeners) listener(this.read());
  },
  follow(listener) {
    this.listeners.push(listener);
    listener(this.read());
  },
};
addEventListener("hashchange", () => address.announce());

const views = [...document.querySelectorAll(".view")];
let shownPlace = null;

/** Shows the view that the address names, or the one that holds the part that it names. */
function showView({ place }) {
  if (place === shownPlace) return;
  const named = byId(place);
  const view = named?.closest(".view") ?? views[0];
  for (const other of views) other.hidden = other !== view;
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#${view.id}` ? "page" : null;
  if (named?.matches("details")) {
    named.open = true;
    named.scrollIntoView();
  } else if (shownPlace !== null) {
    view.querySelector("h2")?.focus({ preventScroll: true });
  }
  if (named === view) scrollTo(0, 0);
  shownPlace = place;
}

/** A spreadsheet would run a cell that begins like a formula. */
function csvCell(text) {
  const plain = text.replaceAll("\u2212", "-").replace(/\s+/g, " ").trim();
  const isFormula = /^[=+\-@]/.test(plain) && !/^[+-]?[\d.]*$/.test(plain);
  return `"${isFormula ? "'" : ""}${plain.replaceAll('"', '""')}"`;
}

/** A cell that spans several rows is repeated in each. */
function asCsv(table) {
  const rows = Array.from(table.rows, () => []);
  [...table.rows].forEach((row, number) => {
    let column = 0;
    for (const cell of row.cells) {
      while (rows[number][column] !== undefined) column += 1;
      for (const spanned of rows.slice(number, number + cell.rowSpan)) spanned[column] = csvCell(cell.innerText);
    }
  });
  return `\ufeff${rows.map((cells) => cells.join(",")).join("\r\n")}\r\n`;
}

/** Lets a wide table scroll, also by the keyboard, and gives it a button that saves it. */
function furnish(table) {
  const name = table.closest("[id]")?.id ?? "table";
  const frame = element("div", { className: "scrolls", tabIndex: 0 });
  const save = () => {
    const file = new Blob([asCsv(table)], { type: "text/csv" });
    element("a", { href: URL.createObjectURL(file), download: `${name}-table.csv` }).click();
  };
  table.replaceWith(frame, element("button", { className: "download", onclick: save }, "Download as CSV"));
  frame.append(table);
}

document.querySelectorAll("table").forEach(furnish);
if (views.length) address.follow(showView);
