"use strict";
// Sorts and filters the table of nodes. Only the rows that are shown stay in the document.
const table = document.getElementById("nodes");
if (table) {
  const rows = [...table.tBodies[0].rows];
  const headers = [...table.tHead.rows[0].cells];
  const filter = document.getElementById("filter");
  const more = document.getElementById("more");
  const names = new Intl.Collator("en", { numeric: true });
  let limit = Number(table.dataset.rows);

  const show = () => {
    const wanted = filter.value.trim().toLowerCase();
    const matching = rows.filter((row) =>
      [0, 1].some((column) => row.cells[column].textContent.toLowerCase().includes(wanted)),
    );
    const shown = matching.slice(0, limit);
    shown.forEach((row) => (row.hidden = false));
    table.tBodies[0].replaceChildren(...shown);
    more.hidden = shown.length === matching.length;
    document.getElementById("count").textContent =
      `Showing ${shown.length.toLocaleString("en")} of ${matching.length.toLocaleString("en")} nodes.`;
  };

  const sortBy = (column) => {
    const before = headers[column].getAttribute("aria-sort");
    const ascends = before ? before === "descending" : column === 0;
    headers.forEach((header) => header.removeAttribute("aria-sort"));
    headers[column].setAttribute("aria-sort", ascends ? "ascending" : "descending");
    const keyOf = (cell) => (column ? Number(cell.dataset.value) : cell.textContent);
    const keys = new Map(rows.map((row) => [row, keyOf(row.cells[column])]));
    const compare = column ? (a, b) => a - b : names.compare;
    rows.sort((a, b) => (ascends ? 1 : -1) * compare(keys.get(a), keys.get(b)));
    show();
  };

  headers.forEach((header, column) =>
    header.querySelector("button")?.addEventListener("click", () => sortBy(column)),
  );
  filter.addEventListener("input", show);
  more.addEventListener("click", () => {
    limit *= 4;
    show();
  });
  filter.hidden = false;
  show();
}
