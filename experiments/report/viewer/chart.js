// One trace's curves, with the layer-by-token map under them on the same axis.

const LINES = {
  reading: { stroke: index.green, "stroke-width": 2.2 },
  forced: { stroke: "#222", "stroke-width": 1.4 },
  probe: { stroke: "#777", "stroke-width": 1.2, "stroke-dasharray": "3 2" },
};
const LEFT = 34;

function shape(name, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}

function lineSample(name) {
  const dot = name === "forced" ? [shape("circle", { cx: 11, cy: 4, r: 2.4 })] : [];
  return shape("svg", { width: 22, height: 8, "aria-hidden": true }, shape("path", { d: "M0 4H22", ...LINES[name] }), ...dot);
}

/** Returns an image with a pixel for each layer and position. The deepest layer is at the top. */
function layerPixels(layers) {
  const canvas = element("canvas", { width: layers[0].length, height: layers.length });
  const pen = canvas.getContext("2d");
  layers.toReversed().forEach((track, row) => {
    track.forEach((logOdds, position) => {
      pen.fillStyle = tint(logOdds, 1);
      pen.fillRect(position, row, 1, 1);
    });
  });
  return canvas.toDataURL();
}

function chart(trace, { width, height, probe, layers, isBrief }) {
  const length = trace.tokens.length;
  const known = [trace.forced, trace.reading ?? [], probe ?? []].flat();
  const reach = Math.ceil(known.reduce((most, value) => Math.max(most, Math.abs(value ?? 0)), 1));
  const inner = width - LEFT - 4;
  const x = (position) => LEFT + (inner * position) / length;
  const y = (logOdds) => 6 + (height / 2) * (1 - logOdds / reach);
  const rowHeight = Math.max(Math.min(13, 160 / layers.length), 4);
  const mapTop = height + 14;
  const bottom = layers.length ? mapTop + rowHeight * layers.length : height + 6;
  const svg = shape("svg", { width, height: bottom + 17, role: "img", "aria-label": "Log-odds along the thinking" });
  const add = (...parts) => svg.appendChild(shape(...parts));
  const line = (name, points) => add("polyline", { points: points.join(" "), fill: "none", ...LINES[name] });
  const label = (left, top, anchor, text) => add("text", { x: left, y: top, "text-anchor": anchor }, text);

  add("rect", { x: LEFT, y: y(reach), width: inner, height: height / 2, fill: index.blue, opacity: 0.09 });
  add("rect", { x: LEFT, y: y(0), width: inner, height: height / 2, fill: index.vermilion, opacity: 0.09 });
  for (const level of [reach, 0, -reach]) label(LEFT - 5, y(level) + 4, "end", level > 0 ? `+${level}` : level);
  for (const [start, end] of trace.located?.set ?? []) {
    add("rect", { x: x(start), y: 6, width: x(end) - x(start), height, fill: index.green, opacity: 0.2, class: "interval" });
  }
  if (probe) line("probe", probe.map((value, position) => [x(position), y(value)]));
  if (trace.reading) line("reading", trace.reading.map((value, position) => [x(position), y(value)]));
  const forced = trace.cuts.flatMap((cut, at) => (trace.forced[at] === null ? [] : [[x(cut), y(trace.forced[at])]]));
  line("forced", forced);
  for (const [cx, cy] of forced) add("circle", { cx, cy, r: 2.2 });
  for (const { cut } of isBrief ? [] : trace.stops) add("path", { d: `M${x(cut)} 14l-5 -8h10z`, fill: "#8a5d00" });

  if (layers.length) {
    const place = { x: LEFT, y: mapTop, width: inner, height: bottom - mapTop, preserveAspectRatio: "none" };
    add("image", { href: layerPixels(layers), ...place, style: "image-rendering: pixelated", class: "layer-map" });
    const every = Math.ceil(12 / rowHeight);
    index.layers.toReversed().forEach((layer, row) => {
      if (row % every === 0) label(LEFT - 5, mapTop + rowHeight * (row + 0.5) + 4, "end", `L${layer}`);
    });
  }
  label(LEFT, bottom + 13, "start", "0");
  label(LEFT + inner, bottom + 13, "end", `${length} tokens`);
  return svg;
}
