// The rows and cells of tables and ARIA grids, in the order in which a person sees them.

const TABLES = "table, [role=table], [role=grid], [role=treegrid]";
const CELL_ROLES = "[role=cell], [role=gridcell], [role=columnheader], [role=rowheader]";
const CELLS = `td, th, ${CELL_ROLES}`;

const indexIn = (attribute) => (el) => Number(attr(el, attribute));
const rowIndex = indexIn("aria-rowindex");
const columnIndex = indexIn("aria-colindex");

function sortOrder(header) {
  const order = attr(header, "aria-sort");
  return order === "ascending" || order === "descending" ? `(sorted ${order})` : "";
}

/** The cells in a row. A grid may wrap them in other elements. */
function cellsOf(row) {
  const cells = [];
  for (const node of children(row)) {
    if (!(node instanceof Element) || getComputedStyle(node).display === "none") continue;
    const isCell = tag(node) === "td" || is(node, CELLS);
    const inner = isCell ? [] : cellsOf(node).filter((cell) => is(cell, CELLS));
    if (inner.length) cells.push(...inner);
    else if (isCell || node.hasChildNodes()) cells.push(node);
  }
  return cells;
}

/**
 * Return a function that gives the row to show in the place of a row element, as `{row, cells}`.
 *
 * A grid that reuses its elements has them in any order, and one with pinned columns has several
 * for each row. Their `aria-rowindex` and `aria-colindex` tell where they belong.
 */
function rowOrder() {
  const partsInPlaceOf = new Map();

  function arrange(table) {
    const rows = [...table.querySelectorAll("tr[aria-rowindex], [role=row][aria-rowindex]")].filter(
      (row) => closest(row, TABLES) === table && showsAsRow(row) && isShown(row),
    );
    const groups = Map.groupBy(rows.toSorted((a, b) => rowIndex(a) - rowIndex(b)), rowIndex);
    const ordered = [...groups.values()];
    for (const [place, row] of rows.entries()) partsInPlaceOf.set(row, ordered[place] ?? []);
  }

  return (el, top) => {
    const table = attr(el, "aria-rowindex") !== null && el !== top && closest(el, TABLES);
    if (table && !partsInPlaceOf.has(el)) arrange(table);
    const parts = (table && partsInPlaceOf.get(el)) || [el];
    const cells = parts.flatMap(cellsOf);
    if (cells.every(columnIndex)) cells.sort((a, b) => columnIndex(a) - columnIndex(b));
    return { row: parts[0], cells };
  };
}

/** A row that holds whole blocks is a page's layout, and is not shown as one line. */
const showsAsRow = (el) => !el.querySelector(HOLDS_BLOCKS);
