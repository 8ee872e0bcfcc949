// Conveniences only: every page works without them.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function enhance() {
  for (const button of all("[data-copy]")) button.hidden = false;
  for (const form of all("form[data-pick-two]")) {
    form.querySelector("button").disabled = all(":checked", form).length !== 2;
  }
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.classList.add("copied");
    setTimeout(() => button.classList.remove("copied"), 1500);
  } catch {
    getSelection().selectAllChildren(code); // a page served over plain HTTP has no clipboard
  }
}

function readHeatMap(chart) {
  const cells = JSON.parse(chart.dataset.cells);
  const readout = chart.closest("figure").querySelector(".readout");
  const atRest = readout.textContent;
  const name = (noun, cell, size) => (size > 1 ? `${noun}s from ${cell * size}` : `${noun} ${cell}`);
  chart.addEventListener("pointerleave", () => (readout.textContent = atRest));
  chart.addEventListener("pointermove", (event) => {
    const box = chart.getBoundingClientRect();
    const y = Math.floor(((event.clientY - box.top) / box.height) * cells.length);
    const x = Math.floor(((event.clientX - box.left) / box.width) * cells[0].length);
    const ratio = cells[y]?.[x];
    if (ratio === undefined) return;
    const where = `${name("Row", y, +chart.dataset.rows)}, ${name("column", x, +chart.dataset.columns)}`;
    readout.textContent = `${where}: ${ratio >= 1e6 ? "at least " : ""}${+ratio.toPrecision(3)} times the allowance`;
  });
}

// The server refuses a body over the limit unread, and so could not give back what was typed.
function checkSize(form) {
  const size = new Blob([...new FormData(form).values()]).size;
  const message = `The upload is over ${form.dataset.maxMb} MiB.`;
  form.elements.file.setCustomValidity(size > form.dataset.maxMb * 2 ** 20 ? message : "");
}

function replaceMain(page) {
  const [main, fresh] = [document, page].map((root) => root.querySelector("main"));
  const focusable = () => all("a, button, input, select, summary", document.querySelector("main"));
  const identity = (element) => element.getAttribute("href") ?? element.textContent;
  const focused = main.contains(document.activeElement) && identity(document.activeElement);
  const scrolls = all(".scroll, .code", main).map((element) => element.scrollLeft);
  const wereOpen = all("details", main).map((element) => element.open);
  main.replaceWith(fresh);
  document.title = page.title;
  document.getElementById("announcer").textContent = page.title;
  all("details", fresh).forEach((element, index) => (element.open = wereOpen[index] ?? element.open));
  all(".scroll, .code", fresh).forEach((element, index) => (element.scrollLeft = scrolls[index] ?? 0));
  focusable().find((element) => identity(element) === focused)?.focus({ preventScroll: true });
  all("[data-cells]", fresh).forEach(readHeatMap);
  enhance();
}

// A page that can still change says how often to fetch it again.
async function follow() {
  const isInUse = () => !getSelection().isCollapsed || document.querySelector("main :is(input:checked, input:focus, select:focus, .confirm[open])");
  let shown;
  for (let pause; (pause = document.querySelector("main").dataset.refresh); ) {
    await new Promise((resume) => setTimeout(resume, 1000 * pause));
    if (document.hidden) await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
    const response = await fetch(location.href, { headers: { Accept: "text/html" } }).catch(() => null);
    if (response?.status === 401) return location.reload();
    const html = response?.ok && (await response.text().catch(() => null));
    document.getElementById("stale").hidden = Boolean(html);
    if (html && html !== shown && !isInUse()) {
      replaceMain(new DOMParser().parseFromString(html, "text/html"));
      shown = html;
    }
  }
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-copy]");
  if (button) copy(button);
});
document.addEventListener("input", (event) => {
  if (event.target.form?.dataset.maxMb) checkSize(event.target.form);
  enhance();
});
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (Date.now() - form.dataset.sentAt < 3000) event.preventDefault(); // a double click
  else form.dataset.sentAt = Date.now();
});
addEventListener("pageshow", enhance); // going back restores ticked boxes
document.querySelector("main [role=alert]")?.scrollIntoView({ block: "center" });
all("[data-cells]").forEach(readHeatMap);
enhance();
follow();
