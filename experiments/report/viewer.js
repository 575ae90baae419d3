// Items and traces are only ever set as text, never as markup.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("viewer-data").textContent);
const [family, course, kind, search, choice, source, layer] = ["family", "course", "kind", "search", "choice", "source", "layer"].map(byId);

async function unpack(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length).map((_, index) => letters.charCodeAt(index));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Int32Array(await new Response(stream).arrayBuffer());
}

const packed = [data.tokens, data.readings, ...data.probes.map((probe) => probe.values)];
const [wordIds, readings, ...probes] = await Promise.all(packed.map(unpack));
let start = 0;
data.traces.forEach((trace, index) => {
  Object.assign(trace, { index, start, length: trace.cuts.at(-1) });
  start += trace.length;
});

const tokensOf = (trace) => Array.from(wordIds.subarray(trace.start, trace.start + trace.length), (id) => data.words[id]);
let matches = [];

function trackOf(trace, values) {
  const first = trace.start + trace.index; // a track has one value more than its trace has tokens
  return Array.from(values.subarray(first, first + trace.length + 1), (steps) => steps / data.steps);
}

function tint(logOdds, strongest = data.strongestTint) {
  const share = 100 * strongest * Math.abs(Math.tanh(logOdds / 2));
  return `color-mix(in srgb, ${logOdds > 0 ? data.blue : data.vermilion} ${share}%, white)`;
}

function span(text, className, background) {
  const element = Object.assign(document.createElement("span"), { textContent: text, className });
  element.style.background = background;
  return element;
}

function marker(label, className) {
  const element = span("", className, "");
  element.dataset.label = label;
  return element;
}

/** For each token, whether it is a part of what was searched for. */
function found(tokens) {
  const wanted = search.value.trim().toLowerCase();
  const lowered = tokens.map((token) => token.toLowerCase());
  const text = lowered.join("");
  let end = 0;
  return lowered.map((token) => {
    end += token.length;
    const at = text.indexOf(wanted, end - token.length - wanted.length + 1);
    return wanted !== "" && at >= 0 && at < end;
  });
}

function showTokens(trace, reading, track) {
  const parts = document.createDocumentFragment();
  const tokens = tokensOf(trace);
  const marked = found(tokens);
  const colouring = (source.value === "reading" ? reading : track) ? source.value : "forced";
  const turns = new Map(trace.turns?.map((turn) => [turn.cut, turn.to]));
  let latest = 0;
  tokens.forEach((token, index) => {
    const cut = index + 1;
    if (trace.cuts[latest + 1] === cut) latest += 1;
    const logOdds = { reading, probe: track }[colouring]?.[cut] ?? trace.forced[latest];
    const part = span(token, marked[index] ? "token found" : "token", tint(logOdds));
    if (colouring === "both") part.style.borderBottom = `4px solid ${tint(track[cut], 1)}`;
    if (colouring === "reading") part.style.borderBottom = `3px solid ${tint(trace.forced[latest], 1)}`;
    part.title = `token ${cut}: ${reading ? `reading ${reading[cut]}, ` : ""}forced ${trace.forced[latest]} at cut ${trace.cuts[latest]}`;
    if (track) part.title += `, answer probe ${track[cut]}`;
    parts.append(part);
    if (turns.has(cut)) parts.append(marker(`reading turns ${turns.get(cut)}`, "change turn"));
    if (cut === trace.cut) parts.append(marker(`answer abandoned by ${cut}`, "change by-forced"));
    if (cut === trace.probeCut && !layer.selectedIndex && colouring !== "reading") {
      parts.append(marker(`answer probe: ${cut}`, "change by-probe"));
    }
  });
  byId("tokens").replaceChildren(parts);
}

function showCurve(trace, reading, track) {
  const svg = byId("curve");
  const reach = Math.ceil([...trace.forced, ...(reading ?? []), ...(track ?? [])].reduce((most, v) => Math.max(most, Math.abs(v)), 1));
  const x = (cut) => 30 + (765 * cut) / trace.length;
  const y = (logOdds) => 58 - (52 * logOdds) / reach;
  const add = (name, attributes, text = "") => {
    const element = svg.appendChild(document.createElementNS(svg.namespaceURI, name));
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    element.textContent = text;
  };
  const line = (points, stroke, width) => add("polyline", { points: points.join(" "), stroke, "stroke-width": width, fill: "none" });
  svg.replaceChildren();
  add("rect", { x: 30, y: 6, width: 765, height: 52, fill: data.blue, opacity: 0.08 });
  add("rect", { x: 30, y: 58, width: 765, height: 52, fill: data.vermilion, opacity: 0.08 });
  for (const level of [reach, 0, -reach]) add("text", { x: 24, y: y(level) + 4, "text-anchor": "end" }, level);
  add("text", { x: 30, y: 125 }, "0");
  add("text", { x: 795, y: 125, "text-anchor": "end" }, `${trace.length} tokens`);
  const upright = (cut, stroke) => line([[x(cut), 6], [x(cut), 110]], stroke, 1);
  if (trace.cut !== null) upright(trace.cut, "#222");
  for (const turn of trace.turns ?? []) upright(turn.cut, data.green);
  if (track) line(track.map((value, cut) => [x(cut), y(value)]), "#999", 1.2);
  if (reading) line(reading.map((value, cut) => [x(cut), y(value)]), data.green, 1.8);
  line(trace.cuts.map((cut, index) => [x(cut), y(trace.forced[index])]), "#222", 2);
}

function show() {
  const trace = matches[choice.selectedIndex];
  const reading = trace.turns && trackOf(trace, readings);
  const isHidden = reading && source.value === "reading";
  const track = trace.probed && !isHidden ? trackOf(trace, probes[layer.selectedIndex]) : null;
  const endings = { cap: "The trace hit the cap.", unclosed: "The model never closed its thinking." };
  source.disabled = !(reading || track);
  layer.disabled = !track;
  byId("jump").disabled = trace.cut === null && !trace.turns?.length;
  byId("prompt").textContent = trace.prompt;
  byId("answer").textContent = endings[trace.ending] ?? `Written answer: ${trace.answer || "none"}`;
  byId("key").replaceChildren(
    span(trace.target, "swatch", tint(9)),
    " against ",
    span(trace.rival, "swatch", tint(-9)),
    `, as log-odds. ${reading ? "Green line: the reading. " : ""}Black line: forced answers.${track ? " Grey line: the answer probe." : ""}`,
  );
  showCurve(trace, reading, track);
  showTokens(trace, reading, track);
}

function filter() {
  const [wanted, before] = [search.value.trim().toLowerCase(), matches[choice.selectedIndex]];
  const text = (trace) => (trace.text ??= [trace.id, trace.prompt, tokensOf(trace).join("")].join("\n").toLowerCase());
  matches = data.traces.filter(
    (trace) =>
      (!family.selectedIndex || trace.family === family.value) &&
      (!course.selectedIndex || trace.course === course.value) &&
      (!kind.selectedIndex || trace.kind === kind.value) &&
      (!wanted || text(trace).includes(wanted)),
  );
  const options = document.createDocumentFragment();
  for (const trace of matches) options.append(new Option(`${trace.id}: ${trace.course || trace.kind}`));
  choice.replaceChildren(options);
  choice.selectedIndex = Math.max(matches.indexOf(before), 0);
  byId("count").value = `${matches.length} of ${data.traces.length} traces`;
  byId("shown").hidden = !matches.length;
  if (matches.length) show();
}

function step(by) {
  choice.selectedIndex = (choice.selectedIndex + by + matches.length) % matches.length;
  show();
}

const present = (key) => [...new Set(data.traces.map((trace) => trace[key]))].sort();
for (const name of present("family")) family.add(new Option(name, name));
for (const name of present("course").filter(Boolean)) course.add(new Option(name, name));
for (const name of present("kind")) kind.add(new Option(name, name));
for (const { name } of data.probes) layer.add(new Option(name === "probe" ? "its own features" : name));
layer.parentElement.hidden = probes.length < 2;
family.onchange = course.onchange = kind.onchange = search.oninput = filter;
choice.onchange = source.onchange = layer.onchange = show;
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
byId("jump").onclick = () => {
  const lastTurn = [...document.querySelectorAll(".turn")].at(-1);
  (lastTurn ?? document.querySelector(".by-forced")).scrollIntoView({ block: "center" });
};
filter();
byId("viewer").disabled = false;
