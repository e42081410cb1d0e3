// Draws the plots of a match. Component names enter the DOM only as text nodes.
const BLUE = "#0072b2", RED = "#d55e00", GREEN = "#009e73", GRAY = "#777", FOREGROUND = "#222";
const GRID_COLOR = "#ddd";
const EXACT_COPY_LABEL = "exact copy";

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const createHtml = (tag, attributes, ...children) =>
  populateElement(document.createElement(tag), attributes, children);
const createSvg = (tag, attributes, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const createText = (x, y, anchor, text, attributes) =>
  createSvg("text", { x, y, "text-anchor": anchor, fill: FOREGROUND, ...attributes }, text);
const createLine = (x1, y1, x2, y2, stroke, attributes) =>
  createSvg("line", { x1, y1, x2, y2, stroke, ...attributes });

// Returns up to five round values from `min` to `max`.
function listTicks(min, max) {
  if (min === max) return [min];
  const magnitude = 10 ** Math.floor(Math.log10((max - min) / 4));
  const step = magnitude * [1, 2, 5, 10].find((factor) => magnitude * factor >= (max - min) / 4.5);
  const first = Math.ceil(min / step), length = Math.floor(max / step) - first + 1;
  return Array.from({ length }, (_, index) => Number(((first + index) * step).toPrecision(12)));
}

// Returns the URL of a copy of `svg`, which is `height` units high, below the texts `heading`.
function createDownloadUrl(svg, height, heading) {
  const lines = heading.flatMap((text) => text.match(/\S.{0,51}(?=\s|$)|\S{52}/gs) ?? []);
  const top = -15 * lines.length - 12, copy = svg.cloneNode(true);
  copy.setAttribute("viewBox", `0 ${top} 360 ${height - top}`);
  copy.append(
    createSvg("rect", { y: top, width: 360, height: -top, fill: "#fff" }),
    ...lines.map((line, index) => createText(180, top + 15 * (index + 1), "middle", line)),
  );
  return `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(copy))}`;
}

// Returns a <figure> with `elements` in an SVG of `height` units, and a link to download the SVG.
function createChart(title, [matchName, boardName], height, elements, caption) {
  const fullTitle = `${title}: ${matchName}`;
  const attributes = {
    viewBox: `0 0 360 ${height}`, "font-family": "sans-serif", "font-size": 12,
    role: "img", "aria-label": fullTitle,
  };
  const background = createSvg("rect", { width: 360, height, fill: "#fff" });
  const svg = createSvg("svg", attributes, background, ...elements);
  const href = createDownloadUrl(svg, height, [fullTitle, boardName]);
  const download = `${fullTitle.toLowerCase().match(/[a-z0-9]+/g).join("-").slice(0, 80)}.svg`;
  const figcaption = createHtml("figcaption", { class: "note" }, caption, " ", createHtml("a", { href, download }, "SVG"));
  return createHtml("figure", {}, createHtml("h3", {}, title), svg, figcaption);
}

// Returns a strip plot with one band for each group of scores. A band has one strip for each
// theft, because each has its own threshold.
function plotScores({ kind, thefts }, nulls, heading) {
  const scoredThefts = thefts.filter((theft) => "null_index" in theft);
  const hasControls = scoredThefts.some((theft) => theft.controls);
  const bands = [[kind === "monitor" ? "thieves" : "stolen", scoredThefts.map((theft) => [theft.score])]];
  if (hasControls) bands.push(["by controls", scoredThefts.map((theft) => theft.controls ?? [])]);
  const scoreGroups = scoredThefts.map((theft) => nulls[theft.null_index]);
  for (const label of new Set(scoreGroups.flatMap(Object.keys)))
    bands.push([label, scoreGroups.map((scoresByLabel) => scoresByLabel[label] ?? [])]);
  // The axis range excludes exact copies, whose scores can compress all others into a few pixels.
  const axisScores = bands
    .filter(([label]) => label !== EXACT_COPY_LABEL)
    .flatMap(([, pools]) => pools.flat())
    .filter((score) => score !== null);
  if (!axisScores.length) return createHtml("p", {}, "No suspect could be scored.");
  const minScore = axisScores.reduce((a, b) => Math.min(a, b));
  const maxScore = axisScores.reduce((a, b) => Math.max(a, b));
  const normalizeScore = (score) =>
    maxScore > minScore ? (score - minScore) / (maxScore - minScore) : 0.5 + Math.sign(score - minScore);
  const toX = (score) => 116 + 218 * Math.min(Math.max(normalizeScore(score), -0.03), 1.03);
  const isOutOfRange = (score) => score !== null && (score < minScore || score > maxScore);
  const outOfRangeStyle = { r: 2.6, fill: "none", stroke: BLUE };
  const stripHeight = Math.max(3, Math.min(9, 45 / scoredThefts.length));
  const bandHeight = stripHeight * scoredThefts.length + 12;
  const axisY = bandHeight * bands.length, elements = [];
  bands.forEach(([label, pools], bandIndex) => {
    const isStolen = bandIndex === 0, bandBottom = (bandIndex + 1) * bandHeight;
    const labelStyle = isStolen ? { "font-weight": "bold" } : {};
    const pointStyle = isStolen ? { r: stripHeight > 4 ? 4 : 2.6, fill: RED } : { r: 2.6, fill: BLUE, opacity: 0.5 };
    elements.push(createText(102, (bandIndex + 0.5) * bandHeight + 4, "end", label, labelStyle));
    elements.push(createLine(108, bandBottom, 346, bandBottom, GRID_COLOR));
    pools.forEach((pool, stripIndex) => {
      const cy = bandIndex * bandHeight + 6 + (stripIndex + 0.5) * stripHeight;
      for (const score of pool) {
        if (score === null) continue;
        const style = isOutOfRange(score) ? outOfRangeStyle : pointStyle;
        elements.push(createSvg("circle", { cx: toX(score), cy, ...style }));
      }
      // Under the control test, a theft's threshold does not apply to the innocent models.
      const { threshold } = scoredThefts[stripIndex];
      if (threshold !== null && (!hasControls || bandIndex < 2)) {
        const x = toX(threshold), style = { "stroke-width": 1.5 };
        elements.push(createLine(x, cy - stripHeight / 2, x, cy + stripHeight / 2, FOREGROUND, style));
      }
    });
  });
  const ticks = listTicks(minScore, maxScore), tickStride = ticks.some((tick) => String(tick).length > 6) ? 2 : 1;
  for (const tick of ticks.filter((_, index) => index % tickStride === 0)) {
    elements.push(createLine(toX(tick), axisY, toX(tick), axisY + 4, GRAY));
    elements.push(createText(toX(tick), axisY + 17, "middle", String(tick)));
  }
  elements.push(createText(225, axisY + 34, "middle", `${kind}'s score`));
  let caption = "Each theft has one row in each band. A score above the row's threshold, the vertical mark, is accused.";
  caption += hasControls
    ? " The threshold comes from the same model's scores by the control deployments. Each innocent model has its own threshold, which is not shown."
    : " Pool-calibrated: the threshold comes from the scores of the calibration pools.";
  if (scoredThefts.some((theft) => theft.by_keys))
    caption = "Each theft has one row in each band. Its p-value is the rank of its score among those by other keys, which are not shown.";
  if (bands.some(([, pools]) => pools.flat().some(isOutOfRange)))
    caption += " A hollow point is outside the axis range.";
  return createChart("Scores", heading, axisY + 42, elements, caption);
}

function plotRocCurves({ roc }, heading) {
  if (!roc.length) return createHtml("p", { class: "note" }, "A seed has too few innocents for a ROC curve.");
  const toX = (fpr) => 56 + 280 * fpr, toY = (tpr) => 210 - 200 * tpr, elements = [];
  for (const tick of [0, 0.25, 0.5, 0.75, 1]) {
    elements.push(
      createLine(toX(tick), toY(0), toX(tick), toY(1), GRID_COLOR),
      createLine(toX(0), toY(tick), toX(1), toY(tick), GRID_COLOR),
      createText(toX(tick), 226, "middle", `${100 * tick}%`),
      createText(50, toY(tick) + 4, "end", `${100 * tick}%`),
    );
  }
  elements.push(
    createLine(toX(0), toY(0), toX(1), toY(1), GRAY, { "stroke-dasharray": "1 3" }),
    createText(196, 243, "middle", "innocents accused"),
    createText(-110, 12, "middle", "thieves accused", { transform: "rotate(-90)" }),
  );
  roc.forEach(({ label, vertices }, index) => {
    const style = { "stroke-width": 2.5, "stroke-dasharray": index === 0 ? "none" : "6 4" };
    const stroke = index === 0 ? BLUE : GREEN, legendY = 262 + 17 * index;
    const points = vertices.map(([fpr, tpr]) => `${toX(fpr)},${toY(tpr)}`).join(" ");
    elements.push(
      createSvg("polyline", { points, fill: "none", stroke, ...style }),
      createLine(56, legendY, 84, legendY, stroke, style),
      createText(92, legendY + 4, "start", label),
    );
  });
  const caption = "Each thief is compared with the n innocents of its seed, so a random score starts at 1 / (n + 1). The verdict does not use this curve.";
  return createChart("ROC", heading, 290, elements, caption);
}

