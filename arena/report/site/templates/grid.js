// Makes each heat map one Tab stop, in which the arrow keys move between matches, names and buttons.
const PAGE_ROW_COUNT = 10;

// Returns the links and buttons of `cell`, or the cell itself if it has none.
function listCellItems(cell) {
  const items = [...cell.querySelectorAll("a, button")];
  return items.length ? items : [cell];
}

// Returns the item that `event` moves the focus to from `item`; undefined for any other key.
function findTargetItem(table, item, { key, ctrlKey }) {
  const cell = item.closest("th, td"), rows = [...table.rows].filter((row) => !row.hidden);
  const listRowItems = (row) => [...row.cells].filter((cell) => !cell.hidden).flatMap(listCellItems);
  const move = (list, current, offset) =>
    list[Math.min(Math.max(list.indexOf(current) + offset, 0), list.length - 1)];
  const rowOffset = { ArrowUp: -1, ArrowDown: 1, PageUp: -PAGE_ROW_COUNT, PageDown: PAGE_ROW_COUNT }[key];
  if (rowOffset) return listCellItems(move(rows, cell.parentNode, rowOffset).cells[cell.cellIndex])[0];
  const itemOffset = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[key];
  if (!itemOffset) return undefined;
  const isJump = ctrlKey && !Number.isFinite(itemOffset);
  return move(listRowItems(isJump ? move(rows, cell.parentNode, itemOffset) : cell.parentNode), item, itemOffset);
}

// Focuses `item`, and scrolls it clear of the pinned names.
function focusGridItem(item) {
  const table = item.closest("table"), cell = item.closest("th, td"), corner = table.rows[0].cells[0];
  const top = cell.closest("thead") ? 0 : corner.offsetHeight, left = cell.cellIndex ? corner.offsetWidth : 0;
  table.parentNode.style.scrollPadding = `${top}px 0 0 ${left}px`;
  item.focus({ preventScroll: true });
  cell.scrollIntoView({ block: "nearest", inline: "nearest" });
}

for (const table of document.querySelectorAll("table[role=grid]")) {
  for (const cell of table.querySelectorAll("th, td")) listCellItems(cell).forEach((item) => (item.tabIndex = -1));
  let tabStop;
  const setTabStop = (item) => {
    if (tabStop) tabStop.tabIndex = -1;
    tabStop = item;
    item.tabIndex = 0;
  };
  const resetHiddenTabStop = () => {
    if (tabStop && !tabStop.closest("[hidden]")) return;
    const firstMatch = table.querySelector("tbody tr:not([hidden]) td:not([hidden]) a");
    setTabStop(firstMatch ?? table.querySelector("button"));
  };
  resetHiddenTabStop();
  table.addEventListener("filter", resetHiddenTabStop);
  table.addEventListener("focusin", ({ target }) => setTabStop(target));
  table.addEventListener("keydown", (event) => {
    if (event.altKey || event.metaKey) return;
    const target = findTargetItem(table, event.target, event);
    if (target) focusGridItem(target);
    else if (event.key === " " && event.target.matches("td a")) event.target.click();
    else return;
    event.preventDefault();
  });
}
