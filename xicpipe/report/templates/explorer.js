"use strict";
// Renders the JSON that xicpipe/report/explorer.py embeds in the page.
// Captions, labels and file names are untrusted: insert them only as text nodes and attribute values.

const getElement = (id) => document.getElementById(id);
const explanations = JSON.parse(getElement("data").textContent);

const CANVAS_PIXELS = 480; // Length of a heatmap's longer side.
const MAX_SHADE_OPACITY = 0.6; // Opacity of the black overlay on a region with no positive relevance.
const VALUES_PER_MAGNITUDE = 3; // Caption index, missing flag and log-probability drop.
const DEFAULT_ABLATION_RULE = "feature_ablation,3";
const NEGATIVE_TAG = "−";
const MAGNITUDE_LABELS = new Map([
  ["normal", "adding noise"],
  ["min", "setting to the minimum"],
  ["max", "setting to the maximum"],
  ["mean", "setting to the mean"],
]);
const SCALE_LABELS = new Map([
  ["absolute", "in the component’s units"],
  ["relative", "in standard deviations"],
]);
const COMPONENT_LABELS = new Map([
  ["VF", "visual features"],
  ["CT", "context"],
  ["WE", "word embedding"],
  ["HT", "hidden state"],
]);
const OUTLINE_CLASSES = { 1: "first", 2: "second", 3: "third", [NEGATIVE_TAG]: "negative" };

// The current selection.
const hiddenMethods = new Set();
let explanation;
let imageElement;
let termIndex;

function createElement(tagName, attributes, ...children) {
  const element = document.createElement(tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat());
  return element;
}

const getUniqueValues = (values) => [...new Set(values)];

// Returns 1 if all values are 0, so that the result is a safe divisor.
const getMaxMagnitude = (values) => Math.max(...values.map(Math.abs)) || 1;

function createSignedNumber(value) {
  const magnitude = Math.abs(value);
  const digits = magnitude && magnitude < 0.001 ? magnitude.toExponential(1) : `${magnitude}`;
  const sign = value > 0 ? "+" : value < 0 ? "−" : "";
  return createElement("data", { value }, sign + digits);
}

// Native radio buttons provide arrow-key navigation and screen reader support.
function createRadioButton(groupName, checked, onSelect, content) {
  const input = createElement("input", { type: "radio", name: groupName, autocomplete: "off" });
  input.checked = checked;
  input.onchange = onSelect;
  return createElement("label", { class: "option" }, input, content);
}

// `options` holds [value, text] pairs. The selected value is preserved if it is still an option.
function setSelectOptions(select, options, defaultValue) {
  const values = options.map(([value]) => `${value}`);
  const candidates = [select.value, defaultValue, values[0]];
  const selectedValue = candidates.find((value) => values.includes(value));
  select.replaceChildren(...options.map(([value, text]) => createElement("option", { value }, text)));
  select.value = selectedValue;
}

// Returns the nodes of `caption`, with the words that the original caption lacks highlighted.
function highlightNewWords(caption) {
  if (!caption) return createElement("i", {}, "no words");
  const originalWords = new Set(explanation.terms.flatMap(({ text }) => text.split(" ")));
  const nodes = caption
    .split(" ")
    .map((word) => (originalWords.has(word) ? word : createElement("mark", {}, word)));
  return nodes.flatMap((node) => [" ", node]).slice(1);
}

const createQuotedTerm = () => createElement("bdi", {}, `“${explanation.terms[termIndex].text}”`);

function selectExplanation(selected) {
  explanation = selected;
  const { image, name, note, references } = explanation;
  imageElement = image && createElement("img", { src: image, alt: name });
  if (imageElement) imageElement.onload = renderAttributions;
  getElement("original").replaceChildren(imageElement ?? "");
  getElement("name").textContent = name;
  getElement("note").textContent = note;
  getElement("note").hidden = !note;
  getElement("reference-section").hidden = !references.length;
  const items = references.map((reference) => createElement("li", { dir: "auto" }, reference));
  getElement("references").replaceChildren(...items);
  renderCaption();
  renderControls();
  renderAttributions();
  renderSweepCaptions();
}

// Preselects the first object word or, without one, the longest word.
function renderCaption() {
  const { terms, methods } = explanation;
  const priorities = terms.map(({ text, object }) => (object ? Infinity : text.length));
  termIndex = priorities.indexOf(Math.max(...priorities));
  const termElements = terms.map(({ text, object }, index) => {
    const content = createElement("span", object ? { class: "object" } : {}, text);
    if (!methods.length) return content;
    return createRadioButton("word", index === termIndex, () => selectTerm(index), content);
  });
  getElement("words").replaceChildren(...termElements);
  const hint = terms.some(({ object }) => object) ? " Object words are underlined." : "";
  getElement("prompt").replaceChildren(
    terms.length ? "Generated caption " : "The generated caption is empty",
    createElement("small", {}, methods.length ? `Select a word.${hint}` : ""),
  );
  getElement("attribution").hidden = !methods.length;
}

function selectTerm(index) {
  termIndex = index;
  renderAttributions();
}

function renderControls() {
  const { ablations, methods, noise } = explanation;
  getElement("ablation").hidden = !ablations;
  if (ablations) {
    const rules = ablations.rules.map(([table, k]) => {
      const unit = table === "feature_ablation" ? "region" : "object";
      return [`${table},${k}`, k > 1 ? `the top ${k} ${unit}s` : `the top ${unit}`];
    });
    setSelectOptions(getElement("rule"), rules, DEFAULT_ABLATION_RULE);
    const magnitudes = ablations.magnitudes.map((name) => [name, MAGNITUDE_LABELS.get(name)]);
    setSelectOptions(getElement("magnitude"), magnitudes);
  }
  getElement("method-filter").hidden = methods.length < 2;
  getElement("methods").replaceChildren(...methods.map(({ name }) => createMethodCheckbox(name)));
  getElement("noise").hidden = !noise.length;
  const scales = getUniqueValues(noise.map(([scale]) => scale));
  setSelectOptions(getElement("scale"), scales.map((scale) => [scale, SCALE_LABELS.get(scale)]));
  const seeds = getUniqueValues(noise.map(([, seed]) => seed));
  setSelectOptions(getElement("seed"), seeds.map((seed) => [seed, seed]));
}

function createMethodCheckbox(methodName) {
  const input = createElement("input", { type: "checkbox" });
  input.checked = !hiddenMethods.has(methodName);
  input.onchange = () => {
    if (input.checked) hiddenMethods.delete(methodName);
    else hiddenMethods.add(methodName);
    renderAttributions();
  };
  return createElement("label", {}, input, " ", createElement("code", {}, methodName));
}

// Renders everything that depends on the selected term.
function renderAttributions() {
  const methods = explanation.methods.filter(({ name }) => !hiddenMethods.has(name));
  getElement("panels").style.maxWidth = `${28 * methods.length}rem`;
  getElement("panels").replaceChildren(...methods.map(createMethodPanel));
  const charts = methods.filter(({ preceding }) => preceding).flatMap(createSourceChart);
  getElement("preceding").replaceChildren(...charts);
  getElement("table").replaceChildren(...(methods.length ? createRelevanceTable(methods) : []));
  getElement("status").textContent = methods.length ? describeTopRegion(methods[0]) : "";
}

// Returns the text that screen readers announce.
function describeTopRegion({ name, marks }) {
  const topMark = marks[termIndex].find(([, tag]) => tag === "1");
  const regionLabel = topMark ? explanation.labels[topMark[0]] : "no region";
  return `By ${name}, ${regionLabel} supports ${explanation.terms[termIndex].text} most.`;
}

function createMethodPanel(method) {
  const relevance = method.relevance[termIndex];
  const marks = method.marks[termIndex];
  const outcome = explanation.ablations && getAblationOutcome(method);
  const hatchedRegions = outcome && getElement("hatch").checked ? outcome.regions : [];
  const outlines = marks.map(([region, tag]) =>
    createRegionOverlay(region, `box ${OUTLINE_CLASSES[tag]}`, createTag(tag)),
  );
  const heatmap = createElement(
    "div",
    { class: "heatmap", "aria-hidden": true },
    drawHeatmap(relevance),
    hatchedRegions.map((region) => createRegionOverlay(region, "hatched")),
    outlines.reverse(), // The top-ranked outline is painted last.
  );
  const [width, height] = explanation.size;
  return createElement(
    "figure",
    { class: "panel", "data-method": method.name, style: `--aspect: ${width / height}` },
    createElement("figcaption", {}, method.name),
    heatmap,
    createElement("ul", { class: "top-regions" }, createTopRegionItems(marks, relevance)),
    outcome ? createAblationSummary(outcome) : [],
  );
}

function createTopRegionItems(marks, relevance) {
  if (!marks.length) {
    const isConstant = relevance.every((value) => value === relevance[0]);
    const message = isConstant
      ? "All regions have equal relevance, so they rank at random."
      : "No region supports this word.";
    return createElement("li", { class: "soft" }, message);
  }
  return marks.map(([region, tag]) => {
    const label = createElement("bdi", {}, explanation.labels[region]);
    return createElement("li", {}, createTag(tag), label, createSignedNumber(relevance[region]));
  });
}

function createTag(tag) {
  return createElement("span", { class: tag === NEGATIVE_TAG ? "tag negative" : "tag" }, tag);
}

function createRegionOverlay(region, className, ...children) {
  const [left, top, right, bottom] = explanation.boxes[region].map((fraction) => 100 * fraction);
  const style = `left:${left}%;top:${top}%;width:${right - left}%;height:${bottom - top}%`;
  return createElement("div", { class: className, style, "data-region": region }, children);
}

// A pixel's saturation and brightness follow the most relevant region that contains it.
// The normalized relevance is squared for contrast. explanation_figure.py uses the same formula.
function drawHeatmap(relevance) {
  const scale = CANVAS_PIXELS / Math.max(...explanation.size);
  const [width, height] = explanation.size.map((side) => Math.ceil(side * scale));
  const canvas = createElement("canvas", { width, height });
  const context = canvas.getContext("2d");
  const fillCanvas = (color, blendMode = "source-over") => {
    context.fillStyle = color;
    context.globalCompositeOperation = blendMode;
    context.fillRect(0, 0, width, height);
  };
  const maxMagnitude = getMaxMagnitude(relevance);
  const layers = relevance
    .map((value, region) => ({ weight: value / maxMagnitude, box: explanation.boxes[region] }))
    .filter(({ weight }) => weight > 0)
    .sort((first, second) => first.weight - second.weight);
  const background = { weight: 0, box: [0, 0, 1, 1] };
  for (const { weight, box } of [background, ...layers]) {
    const [left, top, right, bottom] = box.map((fraction, index) =>
      Math.round(fraction * (index % 2 ? height : width)),
    );
    context.save();
    context.beginPath();
    context.rect(left, top, right - left, bottom - top);
    context.clip();
    if (imageElement?.complete) context.drawImage(imageElement, 0, 0, width, height);
    else fillCanvas("white");
    fillCanvas(`rgb(0 0 0 / ${1 - weight ** 2})`, "saturation");
    fillCanvas(`rgb(0 0 0 / ${MAX_SHADE_OPACITY * (1 - weight ** 2)})`);
    context.restore();
  }
  return canvas;
}

// Looks up the outcome for the selected term, rule and magnitude.
function getAblationOutcome(method) {
  const { rules, magnitudes, sets, captions, cells } = explanation.ablations;
  const methodIndex = explanation.methods.indexOf(method);
  const ruleIndex = rules.findIndex((rule) => rule.join(",") === getElement("rule").value);
  const [regionSetIndex, ...values] = cells[methodIndex][termIndex][ruleIndex];
  const offset = VALUES_PER_MAGNITUDE * magnitudes.indexOf(getElement("magnitude").value);
  const [captionIndex, isMissing, logprobDrop] = values.slice(offset);
  return { regions: sets[regionSetIndex], caption: captions[captionIndex], isMissing, logprobDrop };
}

function createAblationSummary({ regions, caption, isMissing, logprobDrop }) {
  const regionCount = `${regions.length} region${regions.length > 1 ? "s" : ""}`;
  const verdict = createElement("b", {}, createQuotedTerm(), isMissing ? " is gone." : " stays.");
  const change = createElement("span", {}, "Δ log p = ", createSignedNumber(-logprobDrop));
  return createElement(
    "p",
    { class: isMissing ? "ablation-outcome missing" : "ablation-outcome" },
    createElement("small", {}, `With ${regionCount} ablated`),
    createElement("q", { dir: "auto" }, highlightNewWords(caption)),
    createElement("small", {}, verdict, " ", change),
  );
}

// Returns a bar chart of the relevance of the image, the start token and each preceding term.
function createSourceChart({ name, preceding, relevance }) {
  const values = preceding[termIndex];
  const regionTotal = relevance[termIndex].reduce((total, value) => total + value);
  const precedingTerms = explanation.terms.slice(0, termIndex);
  const rows = [
    [createElement("i", {}, "all regions"), Number(regionTotal.toPrecision(2))],
    [createElement("i", {}, "start token"), values[0]],
    ...precedingTerms.map(({ text }, index) => [createElement("bdi", {}, text), values[index + 1]]),
  ];
  // The last value is nonzero only for a term of several tokens.
  if (values.at(-1)) rows.push([createElement("i", {}, "its earlier tokens"), values.at(-1)]);
  const maxMagnitude = getMaxMagnitude(rows.map(([, value]) => value));
  const bars = rows.map(([label, value]) => {
    const style = `width:${(50 * Math.abs(value)) / maxMagnitude}%`;
    const bar = createElement("i", { class: value < 0 ? "negative" : "positive", style });
    const track = createElement("span", { class: "track" }, bar);
    return createElement("div", { role: "listitem" }, label, createSignedNumber(value), track);
  });
  const methodName = createElement("code", {}, name);
  return [
    createElement("h3", {}, "The image, or the preceding words?"),
    createElement("p", { class: "soft" }, "What ", methodName, " attributes ", createQuotedTerm(), " to."),
    createElement("div", { class: "sources", role: "list" }, bars),
  ];
}

function createRelevanceTable(methods) {
  const rows = explanation.labels.map((label, region) => {
    const cells = methods.map(({ relevance, marks }) => {
      const isTop = marks[termIndex].some(([marked, tag]) => marked === region && tag === "1");
      const value = createSignedNumber(relevance[termIndex][region]);
      return createElement("td", isTop ? { class: "best" } : {}, value);
    });
    const name = label === `region ${region}` ? "" : createElement("bdi", {}, label);
    return createElement("tr", {}, createElement("th", { scope: "row" }, `${region} `, name), cells);
  });
  const columnNames = ["Region", ...methods.map(({ name }) => name)];
  const headers = columnNames.map((name) => createElement("th", { scope: "col" }, name));
  return [createElement("thead", {}, createElement("tr", {}, headers)), createElement("tbody", {}, rows)];
}

// Each row of `explanation.noise` is [scale, seed, component, sigma, caption].
function renderSweepCaptions() {
  const selectedScale = getElement("scale").value;
  const selectedSeed = Number(getElement("seed").value);
  const rows = explanation.noise.filter(([scale, seed]) => scale === selectedScale && seed === selectedSeed);
  const cards = getUniqueValues(rows.map(([, , component]) => component)).map((name) => {
    const entries = rows
      .filter(([, , component]) => component === name)
      .flatMap(([, , , sigma, caption]) => [
        createElement("dt", {}, `σ = ${Number(sigma.toPrecision(3))}`),
        createElement("dd", { dir: "auto" }, highlightNewWords(caption)),
      ]);
    const description = createElement("small", {}, COMPONENT_LABELS.get(name) ?? "");
    const heading = createElement("h4", {}, name, " ", description);
    const list = createElement("dl", {}, entries);
    return createElement("div", { class: "card", "data-component": name }, heading, list);
  });
  getElement("components").replaceChildren(...cards);
}

function renderGallery() {
  const thumbnails = explanations.map((entry, index) => {
    const content = entry.image
      ? createElement("img", { src: entry.image, alt: entry.name })
      : createElement("span", {}, entry.name);
    return createRadioButton("image", index === 0, () => selectExplanation(entry), content);
  });
  getElement("gallery").hidden = explanations.length < 2;
  getElement("gallery").append(...thumbnails);
}

// In a notebook the page is inside an iframe, whose height must follow the content.
function fitFrameToContent(frame) {
  const resizeFrame = () => (frame.style.height = `${document.body.offsetHeight + 2}px`);
  new ResizeObserver(resizeFrame).observe(document.body);
}

renderGallery();
for (const id of ["rule", "magnitude", "hatch"]) getElement(id).onchange = renderAttributions;
for (const id of ["scale", "seed"]) getElement(id).onchange = renderSweepCaptions;
selectExplanation(explanations[0]);
if (window.frameElement) fitFrameToContent(window.frameElement);
