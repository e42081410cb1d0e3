// Sorts tables. The URL's query holds the order, as one `sort=TABLE:asc|desc:HEADER` for each table.
const getQueryValues = (name) => new URLSearchParams(location.search).getAll(name);

// Replaces the query parameters in `valuesByName`, without adding a history entry.
function updateQuery(valuesByName) {
  const url = new URL(location.href);
  for (const [name, values] of Object.entries(valuesByName)) {
    url.searchParams.delete(name);
    for (const value of values) url.searchParams.append(name, value);
  }
  history.replaceState(history.state, "", url);
}

// Returns the header and the sign of the order that the URL gives `table`, if any.
function getSortOrder(table) {
  for (const value of getQueryValues("sort")) {
    const [, id, direction, column] = value.match(/^([^:]*):(asc|desc):(.*)$/s) ?? [];
    const header = [...table.tHead.rows[0].cells].find((cell) => cell.dataset.column === column);
    if (id === table.id && header) return { header, sign: direction === "asc" ? 1 : -1 };
  }
}

const originalRows = new WeakMap();
const textCollator = new Intl.Collator("en", { numeric: true });

// Puts the rows of `table` in the URL's order. Ties keep the original order; missing values are last.
function sortTable(table) {
  const body = table.tBodies[0], order = getSortOrder(table);
  if (!body.rows.length || (!order && !originalRows.has(table))) return;
  if (!originalRows.has(table)) originalRows.set(table, [...body.rows]);
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  const rows = [...originalRows.get(table)];
  if (order) {
    const { header, sign } = order, isNumeric = header.classList.contains("n");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const getSortKey = (cell) => (isNumeric ? parseFloat(cell.dataset.v) : cell.textContent);
    const keys = new Map(rows.map((row) => [row, getSortKey(row.cells[header.cellIndex])]));
    const compareKeys = (a, b) =>
      isNumeric ? isNaN(a) - isNaN(b) || sign * (a - b) || 0 : sign * textCollator.compare(a, b);
    rows.sort((a, b) => compareKeys(keys.get(a), keys.get(b)));
  }
  if (rows.some((row, index) => row !== body.rows[index])) body.append(...rows);
}

const sortableTables = [...document.querySelectorAll("table:has(th[data-column])")];
sortableTables.forEach((table, index) => {
  table.id ||= `table-${index + 1}`;
  sortTable(table);
  // A header cycles through ascending, descending and the original order.
  table.tHead.addEventListener("click", ({ target }) => {
    const header = target.closest("button")?.closest("th");
    if (!header) return;
    const current = header.getAttribute("aria-sort");
    const orders = getQueryValues("sort").filter((value) => !value.startsWith(`${table.id}:`));
    if (current !== "descending") orders.push(`${table.id}:${current ? "desc" : "asc"}:${header.dataset.column}`);
    updateQuery({ sort: orders });
    sortTable(table);
  });
});
addEventListener("popstate", () => sortableTables.forEach(sortTable));
