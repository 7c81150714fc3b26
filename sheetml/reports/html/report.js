// Sorts the table of rows, and expands a row's calculation. Cell text is never parsed as HTML.
const table = document.querySelector("#rows table");
const calculations = JSON.parse(document.getElementById("calculations").textContent);
// Each record is a tbody, so that its expanded calculation moves with it in a sort.
const records = [...table.tBodies];
const headers = [...table.tHead.rows[0].cells];
// The index of `value` in CalculationStep, in row_table.py.
const STEP_VALUE_INDEX = 2;

function toggleCalculation(record, steps) {
  const wasExpanded = record.rows.length > 1;
  record.rows[0].setAttribute("aria-expanded", !wasExpanded);
  if (wasExpanded) {
    record.deleteRow(1);
    return;
  }
  const stepTable = document.createElement("table");
  for (const step of steps) {
    const row = stepTable.insertRow();
    for (const text of step) row.insertCell().textContent = text;
    row.cells[STEP_VALUE_INDEX].className = "numeric";
  }
  const detailRow = record.insertRow();
  detailRow.className = "calculation";
  const detailCell = detailRow.insertCell();
  detailCell.colSpan = headers.length;
  detailCell.append(stepTable);
}

// Numbers come first in either direction, then text, and blanks last.
function getTypeRank(key) {
  if (!Number.isNaN(key.number)) return 0;
  return key.text ? 1 : 2;
}

function compareValues(a, b) {
  return a.number - b.number || a.text.localeCompare(b.text, [], { numeric: true });
}

function sortByColumn(columnIndex) {
  const direction = headers[columnIndex].getAttribute("aria-sort") === "descending" ? 1 : -1;
  for (const header of headers) header.removeAttribute("aria-sort");
  headers[columnIndex].setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const keys = records.map((record) => {
    const { title, textContent: text } = record.rows[0].cells[columnIndex];
    return { record, text, number: title ? Number(title) : NaN };
  });
  keys.sort((a, b) => getTypeRank(a) - getTypeRank(b) || direction * compareValues(a, b));
  table.append(...keys.map((key) => key.record));
}

records.forEach((record, index) => {
  record.rows[0].addEventListener("click", () => toggleCalculation(record, calculations[index]));
  record.rows[0].addEventListener("keydown", (event) => {
    if (event.key === "Enter") toggleCalculation(record, calculations[index]);
  });
});
headers.forEach((header, index) => header.addEventListener("click", () => sortByColumn(index)));
