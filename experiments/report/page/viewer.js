"use strict";
// Items and traces are only ever set as text, never as markup.
const data = JSON.parse(document.getElementById("viewer-data").textContent);
const [choice, source] = ["choice", "source"].map((id) => document.getElementById(id));

function tint(logOdds) {
  const share = 100 * data.strongestTint * Math.abs(Math.tanh(logOdds / 2));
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

function showTokens(trace, byProbe) {
  const parts = document.createDocumentFragment();
  let latest = 0;
  trace.tokens.forEach((token, index) => {
    const cut = index + 1;
    if (trace.cuts[latest + 1] === cut) latest += 1;
    const part = span(token, "token", tint(byProbe ? trace.probe[cut] : trace.forced[latest]));
    part.title = `token ${cut}: forced ${trace.forced[latest]} at cut ${trace.cuts[latest]}`;
    if (trace.probe) part.title += `, probe ${trace.probe[cut]}`;
    parts.append(part);
    if (cut === trace.cut) parts.append(marker(`cancelled by ${cut}`, "cancellation"));
    if (cut === trace.probeCut) parts.append(marker(`probe: ${cut}`, "cancellation by-probe"));
  });
  document.getElementById("tokens").replaceChildren(parts);
}

function showCurve(trace) {
  const svg = document.getElementById("curve");
  const reach = Math.ceil([...trace.forced, ...(trace.probe ?? [])].reduce((most, v) => Math.max(most, Math.abs(v)), 1));
  const x = (cut) => 30 + (765 * cut) / trace.tokens.length;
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
  add("text", { x: 795, y: 125, "text-anchor": "end" }, `${trace.tokens.length} tokens`);
  if (trace.cut !== null) line([[x(trace.cut), 6], [x(trace.cut), 110]], data.vermilion, 1.5);
  if (trace.probe) line(trace.probe.map((value, cut) => [x(cut), y(value)]), "#999", 1.2);
  line(trace.cuts.map((cut, index) => [x(cut), y(trace.forced[index])]), "#222", 2);
}

function show() {
  const trace = data.traces[choice.selectedIndex];
  const endings = { cap: "The trace hit the cap.", unclosed: "The model never closed its thinking." };
  source.disabled = !trace.probe;
  document.getElementById("prompt").textContent = trace.prompt;
  document.getElementById("answer").textContent = endings[trace.ending] ?? `Written answer: ${trace.answer || "none"}`;
  document.getElementById("key").replaceChildren(
    span(trace.target, "swatch", tint(9)),
    " against ",
    span(trace.rival, "swatch", tint(-9)),
    `, as log-odds. Black line: forced answers.${trace.probe ? " Grey line: the probe." : ""}`,
  );
  showCurve(trace);
  showTokens(trace, source.value === "probe" && trace.probe);
}

function step(by) {
  choice.selectedIndex = (choice.selectedIndex + by + data.traces.length) % data.traces.length;
  show();
}

for (const trace of data.traces) choice.add(new Option(`${trace.id}: ${trace.kind.replaceAll("-", " ")}`));
choice.onchange = source.onchange = show;
document.getElementById("previous").onclick = () => step(-1);
document.getElementById("next").onclick = () => step(1);
show();
