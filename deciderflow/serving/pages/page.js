// The first page: it keeps itself current, and counts the hours at the reader's rate.
"use strict";

function countHours() {
  const rate = document.querySelector("#seconds");
  if (!rate) return;
  for (const figure of document.querySelectorAll("[data-answers]")) {
    const hours = (figure.dataset.answers * (rate.valueAsNumber || 0)) / 3600;
    figure.textContent = hours.toLocaleString("en", { maximumFractionDigits: Math.abs(hours) < 100 ? 1 : 0 });
  }
}

function restoreRate() {
  const rate = document.querySelector("#seconds");
  if (rate) rate.value = localStorage.getItem("deciderflow-seconds") ?? rate.value;
  countHours();
}

document.addEventListener("input", (event) => {
  if (event.target.id !== "seconds") return;
  localStorage.setItem("deciderflow-seconds", event.target.value);
  countHours();
});

const parts = (page) => [...page.querySelectorAll("[data-live]")];
const shown = new Map(parts(document).map((part) => [part.id, part.outerHTML]));

// Only a part that has changed is replaced, and none in which the reader is typing.
async function refresh() {
  const response = await fetch("/" + location.search);
  if (response.status === 401) location.assign("/");
  if (!response.ok) throw new Error(response.statusText);
  for (const fresh of parts(new DOMParser().parseFromString(await response.text(), "text/html"))) {
    const old = document.getElementById(fresh.id), focused = document.activeElement;
    if (!old || shown.get(fresh.id) === fresh.outerHTML) continue;
    if (old.contains(focused) && focused.matches("input, select")) continue;
    shown.set(fresh.id, fresh.outerHTML);
    old.replaceWith(fresh);
    if (!focused.isConnected && focused.id) document.getElementById(focused.id)?.focus();
  }
  restoreRate();
}

async function keepCurrent() {
  await new Promise((resume) => setTimeout(resume, document.querySelector("[data-busy]") ? 2000 : 5000));
  if (!document.hidden) {
    const isCurrent = await refresh().then(() => true, () => false);
    document.querySelector("#stale").hidden = isCurrent;
  }
  keepCurrent();
}

restoreRate();
keepCurrent();
