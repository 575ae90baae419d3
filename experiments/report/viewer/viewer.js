// Choosing among the traces. The address holds all that is chosen, and the controls only write to it.

const LISTED = 15;
const filterKeys = Object.keys(index.filters);
const everyTrace = index.ids.map((_, number) => number);
let state = {};
let matches = everyTrace;
let current = 0;

/** Returns whether the address names something that this page lacks. */
function isForeign() {
  const lacksValue = filterKeys.some((key) => state[key] && !index.filters[key].values.includes(state[key]));
  return Boolean(lacksValue || (state.set && !index.sets[state.set]) || (state.trace && !index.ids.includes(state.trace)));
}

function matching() {
  if (isForeign()) return [];
  const wanted = state.search?.trim().toLowerCase();
  const tests = filterKeys
    .filter((key) => state[key])
    .map((key) => {
      const { values, codes } = index.filters[key];
      const code = values.indexOf(state[key]);
      return (number) => codes[number] === code;
    });
  if (wanted) tests.push((number) => searched[number].includes(wanted));
  const chosen = state.set ? index.sets[state.set].traces : everyTrace;
  return chosen.filter((number) => tests.every((test) => test(number)));
}

function go(changes, how) {
  address.write("traces", { ...state, ...changes }, how);
}

function step(by) {
  go({ trace: index.ids[matches.at((current + by) % matches.length)], fork: "" });
}

function showList(wanted) {
  const first = current - (current % LISTED);
  const hadFocus = byId("list").contains(document.activeElement);
  const entry = (number, at) => {
    const kinds = ["reading", "answer"].flatMap((key) => {
      const kind = index.filters[key]?.values[index.filters[key].codes[number]];
      return kind ? element("small", {}, `${key}: ${kind}`) : [];
    });
    const id = index.ids[number];
    const button = element("button", { onclick: () => go({ trace: id, fork: "" }) }, ...marked(id, wanted), ...kinds);
    button.ariaCurrent = first + at === current ? "true" : null;
    return element("li", {}, button);
  };
  byId("list").replaceChildren(...matches.slice(first, first + LISTED).map(entry));
  if (hadFocus) byId("list").querySelector("[aria-current]").focus();
  byId("earlier").onclick = () => step(first ? first - LISTED - current : matches.length - 1 - current);
  byId("later").onclick = () => step(first + LISTED < matches.length ? first + LISTED - current : -current);
  byId("earlier").parentElement.hidden = matches.length <= LISTED;
}

async function showChosen(wanted) {
  const number = matches[current];
  const trace = await load(number);
  if (number !== matches[current]) return; // another was chosen while this one was unpacked
  const card = byId("trace");
  byId("name").replaceChildren(...marked(index.ids[number], wanted), element("span", { className: "note" }, ` ${current + 1} of ${matches.length}`));
  if (trace) {
    const source = showTrace(card, trace, { ...state, wanted, chooseFork: (fork) => go({ fork, trace: index.ids[number] }) });
    byId("colour").replaceChildren(...sourcesOf(trace).map((name) => new Option(SOURCES[name], name, false, name === source)));
  } else {
    card.replaceChildren("The page has no room for this trace. In Python, `view(run, traces)` shows any.");
  }
  byId("colour").parentElement.hidden = !(trace?.tokens.length && sourcesOf(trace).length);
  byId("layer").parentElement.hidden = !trace?.layers.length;
  byId("jump").hidden = !changeIn(card);
  const isAnother = card.dataset.trace !== index.ids[number];
  card.dataset.trace = index.ids[number];
  if (isAnother && document.activeElement !== byId("search")) card.querySelector("mark, .found")?.scrollIntoView({ block: "nearest" });
}

function showTraces(found) {
  if (byId("viewer").closest("[hidden]")) return;
  state = found.state;
  matches = matching();
  current = Math.max(matches.indexOf(index.ids.indexOf(state.trace)), 0);
  for (const key of filterKeys) byId(`filter-${key}`).value = state[key] ?? "";
  if (byId("search").value !== (state.search ?? "")) byId("search").value = state.search ?? "";
  byId("layer").value = state.layer ?? "";
  byId("set").hidden = !(state.set || isForeign());
  byId("set").firstChild.textContent = isForeign() ? "This link is from another version of the page." : index.sets[state.set]?.name;
  byId("count").value = `${matches.length} of ${index.ids.length} traces`;
  byId("shown").hidden = !matches.length;
  byId("previous").parentElement.hidden = matches.length < 2;
  if (!matches.length) return;
  const wanted = state.search?.trim() ?? "";
  showList(wanted);
  showChosen(wanted);
}

async function showTelling() {
  const card = byId("telling");
  if (!card || card.closest("[hidden]")) return;
  showTrace(card, await load(index.telling), { isBrief: true });
  byId("whole").href = `#traces?${new URLSearchParams({ trace: index.ids[index.telling] })}`;
  const thinking = card.querySelector(".tokens");
  thinking.scrollTop = (changeIn(card)?.offsetTop ?? 0) - 0.6 * thinking.clientHeight;
}

const shownTrace = () => index.ids[matches[current]];
for (const key of filterKeys) byId(`filter-${key}`).onchange = (event) => go({ [key]: event.target.value, trace: shownTrace() });
for (const key of ["colour", "layer"]) byId(key).onchange = (event) => go({ [key]: event.target.value, trace: shownTrace() });
byId("search").oninput = (event) => go({ search: event.target.value, trace: "" }, { replace: "search" in state });
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") byId("trace").querySelector("mark, .found")?.scrollIntoView({ block: "center" });
};
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
byId("clear").onclick = () => {
  address.write("traces", {});
  byId("search").focus();
};
byId("jump").onclick = () => changeIn(byId("trace")).scrollIntoView({ block: "center" });
byId("listing").open = matchMedia("(min-width: 56rem)").matches;

let width = innerWidth;
addEventListener("resize", () => {
  if (width !== innerWidth) address.announce();
  width = innerWidth;
});
address.follow(showTraces);
address.follow(showTelling);
