// One trace, whole.

const SOURCES = { reading: "the reading", forced: "forced answers", probe: "the answer probe" };
const ENDINGS = { cap: "It hit the cap on thinking, and wrote no answer.", unclosed: "It never closed its thinking." };

const signed = (value) => (value == null ? "" : value.toFixed(1).replace(/^(?!-)/, "+"));
const sourcesOf = (trace) => Object.keys(SOURCES).filter((source) => trace[source]?.some((value) => value !== null));

/** Returns the start and end of each place where the text has what is wanted. */
function placesOf(wanted, text) {
  if (!wanted) return [];
  const pattern = new RegExp(wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
  return Array.from(text.matchAll(pattern), (match) => [match.index, match.index + match[0].length]);
}

function marked(text, wanted) {
  let done = 0;
  const parts = placesOf(wanted, text).flatMap(([start, end]) => {
    const before = text.slice(done, start);
    done = end;
    return [before, element("mark", {}, text.slice(start, end))];
  });
  return [...parts, text.slice(done)];
}

/** Returns by position what is noted after that token, each as its kind and its words. */
function marksOf(trace, isBrief) {
  const marks = new Map();
  const add = (cut, kind, label) => marks.set(cut, [...(marks.get(cut) ?? []), { kind, label }]);
  for (const { end, label, turn, importance } of trace.sentences) {
    if (turn) add(end, "turn", `turns ${turn}`);
    else if (label && !isBrief) add(end, "stated", `states ${label}`);
    if (importance && !isBrief) add(end, "importance", `importance ${importance}`);
  }
  const { located } = trace;
  if (located && !(isBrief && trace.sentences.some(({ turn }) => turn))) add(located.cut, "located", `probe: last turn, to ${located.to}`);
  const changes = [...trace.cuts.keys()].filter((at) => trace.forcedAnswers[at] !== (trace.forcedAnswers[at - 1] ?? ""));
  for (const at of changes.filter((at) => !isBrief || at === 0 || at === changes.at(-1))) {
    add(trace.cuts[at], at ? "forced change" : "forced", `would answer ${trace.forcedAnswers[at] || "nothing"}`);
  }
  for (const { cut, method, answer } of isBrief ? [] : trace.stops) {
    add(cut, "stop", answer === null ? `${method} steers from here` : `${method} stops: ${answer || "no answer"}`);
  }
  return marks;
}

/** The side against the target is underlined too, so that colour is not its only sign. */
function tinted(text, logOdds) {
  const token = element("span", { className: logOdds < 0 ? "token against" : "token" }, text);
  token.style.background = tint(logOdds);
  return token;
}

function thinkingOf(trace, { source, probe, wanted, isBrief }) {
  const latest = latestCuts(trace);
  const marks = marksOf(trace, isBrief);
  const matches = placesOf(wanted, trace.tokens.join(""));
  const shown = element("div", { className: "tokens" });
  const marksAt = (position) =>
    (marks.get(position) ?? []).map(({ kind, label }) => {
      const mark = element("span", { className: `mark ${kind}` });
      mark.dataset.label = label;
      return mark;
    });
  let end = 0;
  shown.append(...marksAt(0));
  trace.tokens.forEach((text, at) => {
    const position = at + 1;
    const values = { reading: trace.reading?.[position], forced: trace.forced[latest[position]], probe: probe?.[position] };
    const token = shown.appendChild(tinted(text, values[source]));
    // A mark stays in the line that it is about.
    if (marks.has(position)) token.replaceChildren(text.trimEnd(), ...marksAt(position), text.slice(text.trimEnd().length));
    const told = sourcesOf(trace).map((name) => `${SOURCES[name]} ${values[name] ?? "unknown"}`);
    token.title = `token ${position}: ${told.join(", ")}`;
    const start = end;
    end += text.length;
    while (matches[0]?.[1] <= start) matches.shift();
    if (matches[0]?.[0] < end) token.classList.add("found");
  });
  return shown;
}

function keyOf(trace, { source, probe, layers, isBrief }) {
  const [positive, negative] = source === "reading" ? index.readings : trace.sides;
  const lines = sourcesOf({ ...trace, probe }).map((name) => [lineSample(name), SOURCES[name]]);
  const parts = [
    [`Colours, by ${SOURCES[source]}: `, tinted(positive, 9), " or ", tinted(negative, -9)],
    ...lines,
    [`Above 0: ${trace.sides[0]}`],
  ];
  if (trace.located?.set.length) parts.push([`Green band: where the probe puts the last turn, ${trace.located.coverage}`]);
  if (trace.stops.length && !isBrief) parts.push(["▼ a readout would act"]);
  if (layers.length) parts.push(["Rows: the answer probe on each layer alone"]);
  return element("p", { className: "key" }, ...parts.map((part) => element("span", {}, ...part)));
}

function sentenceTable(trace) {
  const latest = latestCuts(trace);
  const columns = {
    Tokens: ({ start, end }) => `${start + 1} to ${end}`,
    Sentence: ({ start, end }) => trace.tokens.slice(start, end).join("").trim(),
    States: ({ label }) => label,
    Reading: ({ end }) => signed(trace.reading?.[end]),
    "Forced answer": ({ end }) => trace.forcedAnswers[latest[end]],
    "Its log-odds": ({ end }) => signed(trace.forced[latest[end]]),
    ...Object.fromEntries(trace.layers.map((track, at) => [`Layer ${index.layers[at]}`, ({ end }) => signed(track[end])])),
    Importance: ({ importance }) => importance,
  };
  const filled = Object.entries(columns).filter(([, cell]) => trace.sentences.some(cell));
  const row = (kind, cells) => element("tr", {}, ...cells.map((text) => element(kind, {}, text ?? "")));
  const rows = trace.sentences.map((sentence) => row("td", filled.map(([, cell]) => cell(sentence))));
  const table = element("table", {}, row("th", filled.map(([name]) => name)), ...rows);
  const fold = element("details", { className: "fold" }, element("summary", {}, "Every sentence, as a table"), table);
  furnish(table);
  return fold;
}

function continuationsOf(trace, fork, choose) {
  const before = (cut) => trace.tokens.slice(Math.max(cut - 7, 0), cut).join("").trim();
  const options = trace.forks.map(({ cut, title }) => new Option(`${title}, from token ${cut}${cut ? `: …${before(cut)}` : ""}`));
  const choice = element("select", { id: "fork" }, ...options);
  const column = ({ name, answer, text }) =>
    element(
      "div",
      {},
      element("h4", {}, name),
      element("p", { className: "note" }, `Ends in: ${answer || "no answer"}`),
      element("div", { className: "continued", tabIndex: 0 }, text),
    );
  choice.selectedIndex = fork in trace.forks ? Number(fork) : 0;
  choice.onchange = () => choose(String(choice.selectedIndex));
  const { cut, continuations } = trace.forks[choice.selectedIndex];
  const stored = { name: "the stored trace", answer: trace.final, text: trace.tokens.slice(cut).join("").trim() };
  const grid = element("div", { className: "continuations" }, ...[stored, ...continuations].map(column));
  const controls = element("p", { className: "controls" }, element("label", {}, "Fork ", choice));
  return element("section", {}, element("h3", {}, "Other ways in which it went on"), controls, grid);
}

/** Fills a card. A brief one has only the question, the curves, the thinking and the answer. */
function showTrace(card, trace, { colour, layer, fork, chooseFork, wanted = "", isBrief = false }) {
  const source = sourcesOf(trace).includes(colour) ? colour : sourcesOf(trace)[0];
  const probe = isBrief ? null : (trace.layers[index.layers.indexOf(Number(layer || NaN))] ?? trace.probe);
  const how = { source, probe, wanted, isBrief, layers: isBrief ? [] : trace.layers };
  const quoted = (className, ...text) => element("blockquote", { className, tabIndex: 0 }, ...text);
  const cutOff = trace.cutOff ? ` … (cut off, and counted as ${trace.final || "no answer"})` : "";
  const written = trace.answer ? ["Written answer: ", ...marked(trace.answer, wanted), cutOff] : ["It wrote no answer."];
  const parts = [quoted("prompt", ...marked(trace.prompt, wanted))];
  if (trace.tokens.length) {
    const size = { width: card.clientWidth || 600, height: isBrief ? 96 : 120 };
    const thinking = thinkingOf(trace, how);
    if (isBrief) thinking.tabIndex = 0;
    if (source) parts.push(chart(trace, { ...size, ...how }), keyOf(trace, how));
    parts.push(thinking);
  }
  if (isBrief) parts.push(element("p", { className: "key" }, ENDINGS[trace.ending] ?? `It answers: ${trace.final || "nothing"}`));
  else parts.push(quoted("answer", ...(trace.ending in ENDINGS ? [ENDINGS[trace.ending]] : written)));
  if (trace.reason && !isBrief) parts.push(element("p", { className: "note" }, trace.reason));
  if (trace.forks.length && !isBrief) parts.push(continuationsOf(trace, fork, chooseFork));
  if (trace.sentences.length && !isBrief) parts.push(sentenceTable(trace));
  const [wasOpen, focused] = [card.querySelector(".fold")?.open, document.activeElement.id];
  card.replaceChildren(...parts);
  card.dataset.source = source;
  card.querySelector(".fold")?.toggleAttribute("open", Boolean(wasOpen));
  if (focused === "fork") byId("fork")?.focus({ preventScroll: true });
  return source;
}

/** Returns the mark of the last turn or of the last change of answer, first of the kind that the colours show. */
function changeIn(card) {
  const kinds = card.dataset.source === "reading" ? [".turn", ".located", ".change"] : [".change", ".turn"];
  const marks = kinds.map((kind) => [...card.querySelectorAll(kind)].at(-1));
  return marks.find(Boolean);
}
