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
const departures = new Map(); // by place, the link by which the reader left it, and how far it was scrolled
let shownPlace = null;
let hasClicked = false;

addEventListener("click", ({ target }) => {
  const link = target.closest("a[href^='#']");
  hasClicked = Boolean(link) && link.hash !== location.hash;
  if (hasClicked) departures.set(shownPlace, { link, top: scrollY });
});

/** Shows the view that the address names, or the one that holds the part that it names. */
function showView({ place }) {
  const departure = hasClicked ? null : departures.get(place);
  hasClicked = false;
  if (place === shownPlace) return;
  const named = byId(place);
  const view = named?.closest(".view") ?? views[0];
  for (const other of views) other.hidden = other !== view;
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#${view.id}` ? "page" : null;
  if (departure) {
    departure.link.focus({ preventScroll: true });
    scrollTo(0, departure.top);
  } else if (named?.matches("details")) {
    named.open = true;
    named.scrollIntoView();
  } else if (shownPlace !== null) {
    view.querySelector("h2").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shownPlace = place;
}

/** Where a figure's dots crowd, the nearest to the pointer lies on top. */
function raiseNearest({ currentTarget, clientX, clientY }) {
  const spots = [...currentTarget.querySelectorAll(".spot")];
  const distances = spots.map((spot) => {
    const { x, y, width, height } = spot.getBoundingClientRect();
    return Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY);
  });
  const nearest = distances.indexOf(Math.min(...distances));
  spots.forEach((spot, at) => (spot.style.zIndex = Number(at === nearest)));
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
for (const picture of document.querySelectorAll(".picture")) picture.onpointermove = picture.onpointerdown = raiseNearest;
if (views.length) address.follow(showView);
