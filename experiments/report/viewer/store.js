// The traces as `data.py` packs them: an index, all texts, and blocks of numbers that are unpacked when they are shown.

const index = JSON.parse(byId("viewer-index").textContent);
const blockElements = document.querySelectorAll(".viewer-block");
const blocks = [];

async function unpack(script) {
  const letters = atob(script.textContent);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at += 1) bytes[at] = letters.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const texts = await unpack(byId("viewer-texts"));
const searched = index.ids.map((id, number) => [id, ...(texts[number] ?? [])].join("\n").toLowerCase());

/** Returns all that the page has of a trace, or null if it had no room for that one. */
async function load(number) {
  if (number >= texts.length) return null;
  const block = Math.floor(number / index.blockSize);
  const packed = (await (blocks[block] ??= unpack(blockElements[block])))[number % index.blockSize];
  const [prompt, thinking, answer] = texts[number];
  const inUnits = (track, steps) => track?.map((value) => value / steps);
  let end = 0;
  return {
    ...packed,
    prompt,
    answer,
    tokens: packed.lengths.map((length) => thinking.slice(end, (end += length))),
    reading: inUnits(packed.reading, index.steps),
    probe: inUnits(packed.probe, index.steps),
    layers: packed.layers.map((track) => inUnits(track, index.layerSteps)),
  };
}

/** Returns for each position from 0 on the place of the latest cut up to it. */
function latestCuts(trace) {
  let latest = 0;
  return Array.from({ length: trace.tokens.length + 1 }, (_, position) => {
    if (trace.cuts[latest + 1] === position) latest += 1;
    return latest;
  });
}

/** Returns white at even odds, and a deeper colour as the probability nears 0 or 1. */
function tint(logOdds, strongest = index.strongestTint) {
  const share = strongest * Math.abs(Math.tanh((logOdds ?? 0) / 2));
  const full = logOdds > 0 ? index.blue : index.vermilion;
  const channels = [1, 3, 5].map((at) => Math.round(255 + share * (parseInt(full.slice(at, at + 2), 16) - 255)));
  return `rgb(${channels.join(", ")})`;
}
