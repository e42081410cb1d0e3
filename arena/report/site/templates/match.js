// Shows the dialog of the match that the URL's fragment names.
const dialog = document.querySelector("dialog");
const normalizeFragment = (fragment) => {
  const parameters = new URLSearchParams(fragment.slice(1));
  parameters.sort();
  return parameters.toString();
};
const matchLinks = new Map(
  [...document.querySelectorAll(".heat td a")].map((link) => [normalizeFragment(link.hash), link]));
let shownFragment = null;

const isMatchInUrl = () => new URLSearchParams(location.hash.slice(1)).has("attack");

// Returns copies of the text and links in `element`, which are Tab stops outside the heat map.
function copyContents(element) {
  const copy = element.cloneNode(true);
  for (const link of copy.querySelectorAll("a")) link.removeAttribute("tabindex");
  return [...copy.childNodes];
}

function formatValue(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  return String(value ?? "–");
}

function createTheftTable({ kind, thefts }, thiefUrls) {
  const columns = ["seed", "thief", "accuracy", "fidelity", "utility", ...(kind ? ["score", "threshold", "p", "accused"] : [])];
  const createCell = (theft, column) => {
    const text = formatValue(theft[column]), href = column === "thief" && thiefUrls.get(theft.thief);
    return createHtml("td", {}, href ? createHtml("a", { href }, text) : text);
  };
  const rows = thefts.map((theft) => createHtml("tr", {}, ...columns.map((column) => createCell(theft, column))));
  const head = createHtml("tr", {}, ...columns.map((column) => createHtml("th", { scope: "col" }, column)));
  const table = createHtml("table", {}, createHtml("thead", {}, head), createHtml("tbody", {}, ...rows));
  return createHtml("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": "Stolen models" }, table);
}

// Returns the dialog's elements for `match`. `heading` has the lines that name it in a saved plot.
function createMatchElements(match, nulls, heading) {
  const metrics = match.metrics.map(([label, value]) =>
    createHtml("div", {}, createHtml("dt", {}, label), createHtml("dd", {}, value)));
  const printButton = createHtml("button", { class: "print" }, "Print or save as PDF");
  printButton.addEventListener("click", () => window.print());
  return [
    createHtml("dl", { class: "facts" }, ...metrics),
    match.kind
      ? createHtml("div", { class: "figures" }, plotScores(match, nulls, heading), plotRocCurves(match, heading))
      : createHtml("p", { class: "note" }, "This defense has no judge, so no suspect is scored or accused."),
    createTheftTable(match, new Map(JSON.parse(dialog.dataset.thiefUrls))),
    printButton,
  ];
}

async function showMatch(link) {
  const [title, context, body] = ["match-title", "match-context", "match"].map((id) => document.getElementById(id));
  const showMessage = (text) => body.replaceChildren(createHtml("p", { role: "status" }, text));
  if (!link) {
    title.replaceChildren("Unknown match");
    context.replaceChildren();
    return showMessage("The URL names a match that this board does not have.");
  }
  const cell = link.parentNode, row = cell.parentNode, fragment = shownFragment;
  const attack = cell.closest("table").rows[0].cells[cell.cellIndex].querySelector("span");
  const suffix = new URLSearchParams(fragment).has("board") ? ", strict" : "";
  title.replaceChildren(...copyContents(attack), " against ", ...copyContents(row.cells[0]), suffix);
  context.replaceChildren(...copyContents(cell.closest("section").querySelector("h2")));
  showMessage("Loading…");
  const data = await loadData(row.dataset.matchesUrl).catch((error) => error);
  if (fragment !== shownFragment) return;
  if (data instanceof Error) return showMessage(data.message);
  const heading = [title.textContent, context.textContent];
  body.replaceChildren(...createMatchElements(data.matches[cell.cellIndex - 1], data.nulls, heading));
}

// Opens, changes or closes the dialog so that it agrees with the URL.
function applyFragment() {
  const previousLink = matchLinks.get(shownFragment);
  const fragment = isMatchInUrl() ? normalizeFragment(location.hash) : null;
  if (fragment === shownFragment) return;
  shownFragment = fragment;
  if (fragment !== null) {
    showMatch(matchLinks.get(fragment));
    if (!dialog.open) dialog.showModal();
    return;
  }
  dialog.close();
  if (previousLink && !previousLink.closest("[hidden]")) {
    previousLink.closest("details")?.setAttribute("open", "");
    focusGridItem(previousLink);
  }
}

document.addEventListener("click", (event) => {
  if (event.target === dialog) return dialog.close();
  const link = event.target.closest(".heat td a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState({ isOpenedFromBoard: true }, "", link.hash);
  applyFragment();
});
dialog.addEventListener("close", () => {
  if (dialog.open || !isMatchInUrl()) return;
  // Going back from a match that was opened by its URL would leave the page.
  if (history.state?.isOpenedFromBoard) return history.back();
  history.replaceState(null, "", location.href.split("#")[0]);
  applyFragment();
});
addEventListener("popstate", applyFragment);
applyFragment();
