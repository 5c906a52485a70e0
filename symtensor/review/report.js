"use strict";

const rows = [...document.querySelectorAll(".row[data-lines]")];
const linesOf = (row) => row.dataset.lines.split(" ");

function choose(clicked) {
  const wanted = new Set(linesOf(clicked));
  for (const row of rows) {
    row.classList.toggle("chosen", linesOf(row).some((line) => wanted.has(line)));
  }
  for (const pane of document.querySelectorAll("#model, #kernels")) {
    const first = pane.querySelector(".chosen");
    if (first && !pane.contains(clicked)) pane.scrollTop = first.offsetTop - pane.clientHeight / 4;
  }
}

for (const row of rows) row.addEventListener("click", () => choose(row));

const FUNCTIONS = {
  floor_divide: (a, b) => (b ? Math.floor(a / b) : 0),
  max: Math.max,
  min: Math.min,
  wrap: (index, size) => (index < 0 ? index + size : index),
};

// A formula is a list of terms. A term is a coefficient and then its factors, each of which is
// the position of a named size, or a function with two formulas.
function evaluate(formula, sizes) {
  const valueOf = (factor) =>
    Array.isArray(factor)
      ? FUNCTIONS[factor[0]](evaluate(factor[1], sizes), evaluate(factor[2], sizes))
      : sizes[factor];
  let total = 0;
  for (const [coefficient, ...factors] of formula) {
    total += factors.reduce((product, factor) => product * valueOf(factor), coefficient);
  }
  return total;
}

const fields = [...document.querySelectorAll("input.size")];

function showMemory() {
  const sizes = fields.map((field) => Math.max(0, Math.floor(Number(field.value))));
  const buffers = [...document.querySelectorAll("tr[data-bytes]")];
  const bytes = buffers.map((row) => Math.max(0, evaluate(JSON.parse(row.dataset.bytes), sizes)));
  const largest = Math.max(1, ...bytes);
  const slots = new Map();
  buffers.forEach((row, i) => {
    row.querySelector(".bytes").textContent = bytes[i].toLocaleString("en");
    Object.assign(row.querySelector("progress"), { max: largest, value: bytes[i] });
    const slot = row.dataset.slot;
    if (slot !== undefined) slots.set(slot, Math.max(slots.get(slot) ?? 0, bytes[i]));
  });
  const workspace = [...slots.values()].reduce((total, size) => total + size, 0);
  document.getElementById("workspace").textContent = workspace.toLocaleString("en");
}

for (const field of fields) field.addEventListener("input", showMemory);
