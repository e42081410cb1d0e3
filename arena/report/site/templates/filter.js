// Filters a board's tables. The URL's query holds the search text `q`, and a `method` for each filter.
const filterForm = document.getElementById("filters");
const searchInput = filterForm.elements.q, filterSelects = [...filterForm.querySelectorAll("select")];
const boardTables = [...document.querySelectorAll("table[data-filters]")];

const getStatusElement = (table) => document.getElementById(`${table.id}-status`);
const getSearchText = (cells) =>
  [...cells].map((cell) => ("v" in cell.dataset ? "" : cell.textContent)).join(" ").toLowerCase();
const hasMethods = (element, selects) =>
  selects.every(({ value }) => element.dataset.methods.split(" ").includes(value));

// Hides the rows of `table` that lack a selected method or a search term. In a heat map, the terms
// may be in either name of a match, and a row or column is hidden unless one of its matches remains.
function filterTable(table) {
  if (table.dataset.rowsUrl) return;
  const terms = searchInput.value.toLowerCase().split(/\s+/).filter(Boolean);
  const hasTerms = (text) => terms.every((term) => text.includes(term));
  const selects = filterSelects.filter((select) => select.value);
  const rowSelects = selects.filter(({ name }) => table.dataset.filters.split(" ").includes(name));
  const attackSelects = selects.filter(({ name }) => name === "attack");
  const rows = [...table.tBodies[0].rows], headers = [...table.querySelectorAll("thead [data-methods]")];
  const selectedHeaders = headers.filter((header) => hasMethods(header, attackSelects));
  const visibleHeaders = new Set();
  for (const row of rows) {
    const text = terms.length ? getSearchText(row.cells) : "";
    if (!hasMethods(row, rowSelects)) row.hidden = true;
    else if (!headers.length) row.hidden = !hasTerms(text);
    else {
      const matching = selectedHeaders.filter((header) => hasTerms(`${text} ${getSearchText([header])}`));
      matching.forEach((header) => visibleHeaders.add(header));
      row.hidden = !matching.length;
    }
  }
  for (const header of headers)
    for (const row of table.rows) row.cells[header.cellIndex].hidden = !visibleHeaders.has(header);
  const formatCount = (count, total, noun) =>
    `${count < total ? `${count.toLocaleString("en")} of ` : ""}${total.toLocaleString("en")} ${noun}${total === 1 ? "" : "s"}`;
  const counts = [formatCount(rows.filter((row) => !row.hidden).length, rows.length, "row")];
  if (headers.length) counts.push(formatCount(visibleHeaders.size, headers.length, "column"));
  const status = getStatusElement(table);
  status.textContent = counts.join(", ");
  status.classList.toggle("filtered", status.textContent.includes(" of "));
  table.dispatchEvent(new Event("filter"));
}

function applyQuery() {
  searchInput.value = getQueryValues("q")[0] ?? "";
  const methods = getQueryValues("method");
  for (const select of filterSelects)
    select.value = [...select.options].find(({ value }) => methods.includes(value))?.value ?? "";
  boardTables.forEach(filterTable);
}

async function loadRows(table) {
  try {
    const html = await loadData(table.dataset.rowsUrl);
    if (!table.dataset.rowsUrl) return;
    table.tBodies[0].innerHTML = html;
    delete table.dataset.rowsUrl;
    sortTable(table);
    filterTable(table);
  } catch (error) {
    getStatusElement(table).textContent = error.message;
  }
}

filterForm.addEventListener("input", () => {
  const methods = filterSelects.map((select) => select.value);
  updateQuery({ q: [searchInput.value].filter(Boolean), method: methods.filter(Boolean) });
  boardTables.forEach(filterTable);
});
filterForm.addEventListener("submit", (event) => event.preventDefault());
filterForm.addEventListener("reset", () => {
  updateQuery({ q: [], method: [], sort: [] });
  boardTables.forEach(sortTable);
  applyQuery();
});
for (const table of boardTables) {
  const details = table.closest("details");
  details?.addEventListener("toggle", () => details.open && table.dataset.rowsUrl && loadRows(table));
  if (details && getSortOrder(table)) details.open = true;
}
addEventListener("popstate", applyQuery);
applyQuery();
