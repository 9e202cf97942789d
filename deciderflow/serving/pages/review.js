// The review page. It holds a few messages ahead, so a key shows the next at once. An answer waits in the browser's
// storage until the server has it on disk, and only then counts as saved.
"use strict";

const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
const desk = $("#desk"), author = desk.dataset.author;
const CLAIM_MS = desk.dataset.claimSeconds * 1000 - 20000; // less than the server's, so it always ends here first
const IDLE_MS = 120000, RETRY_MS = 1500, POLL_MS = 4000;
// Progress after one check would tell whether it agreed with the model. So it comes for ten at once, or ends their undo.
const LABELS_PER_PROGRESS = 10, UNDO_MS = 10000;

const seat = crypto.getRandomValues(new Uint32Array(3)).join("-");
let previousSeat = sessionStorage.getItem("deciderflow-seat");
sessionStorage.setItem("deciderflow-seat", seat);

let queue = [], answered = [], current = null, answers = {};
let saved = 0, sinceProgress = 0, answeredAt = 0, claimedAt = 0, activeAt = Date.now();
let isSyncing = false, isOffline = false, timer = 0;

// The outbox. Each entry has a key of its own, so two tabs never overwrite each other's.
const PREFIX = `deciderflow-outbox:${encodeURIComponent(author)}:`;
const outbox = () => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).sort();
let stamp = 0;

function send(action) {
  stamp = Math.max(stamp + 1, Date.now());
  localStorage.setItem(`${PREFIX}${stamp}:${seat}`, JSON.stringify({ seat, ...action }));
  sync();
}

async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(30000) });
  const content = await response.json();
  if (response.ok) return content;
  const error = new Error(content.detail.message ?? content.detail[0].msg);
  throw Object.assign(error, { status: response.status });
}

async function flush() {
  for (let key; (key = outbox()[0]); ) {
    const action = JSON.parse(localStorage.getItem(key));
    try {
      if (action) await post("/review/answer", action);
      if (action?.seat === seat && action.do !== "skip") saved += action.do === "undo" ? -action.wasLabel : 1;
    } catch (error) {
      if (error.status !== 422) throw error;
      complain(`That was not saved. ${error.message}`);
    }
    localStorage.removeItem(key);
    showSaved();
  }
}

async function sync() {
  showSaved();
  if (isSyncing) return;
  isSyncing = true;
  clearTimeout(timer);
  try {
    // One tab at a time would be better, but that lock exists only on secure hosts. Sending twice does no harm.
    do {
      await flush();
      await fetchItems();
    } while (outbox().length);
    if (isOffline) complain("");
    isOffline = false;
  } catch (error) {
    isOffline = true;
    complain(error.status ? error.message : "The server does not answer. This page keeps trying.");
  }
  isSyncing = false;
  timer = setTimeout(sync, isOffline ? RETRY_MS : current?.isCheck ? 5 * POLL_MS : $("[data-busy]") ? RETRY_MS : POLL_MS);
  showSaved();
  show();
}

async function fetchItems() {
  if (current && Date.now() - activeAt > IDLE_MS) return;
  const asked = Date.now(), counters = $$("[data-count]");
  const isDone = counters.some((node) => node.dataset.count <= 0) || (!current?.isCheck && asked - answeredAt > UNDO_MS);
  const progress = isDone || !sinceProgress || sinceProgress >= LABELS_PER_PROGRESS;
  const found = await post("/review/next", { seat, previous: previousSeat, progress });
  previousSeat = null;
  claimedAt = asked;
  if (found.progress !== null && !outbox().length) {
    $("#progress").innerHTML = found.progress;
    if (sinceProgress && sinceProgress < LABELS_PER_PROGRESS) answered = answered.filter((item) => !item.isCheck);
    sinceProgress = 0;
  }
  $("#empty").innerHTML = found.empty;
  const given = outbox().map((key) => JSON.parse(localStorage.getItem(key))?.id); // since the list was asked for
  const items = found.items.filter((item) => !given.includes(item.id));
  if (current?.isUndone) items.unshift(current);
  queue = items.filter((item) => item.id !== current?.id);
  if (current && !items.some((item) => item.id === current.id)) {
    complain("A colleague has taken that message. Here is the next.");
    current = null;
  }
}

function complain(message) {
  $("#problem").textContent = message;
  $("#problem").hidden = !message;
}

function showSaved() {
  const waiting = outbox().length;
  const kept = isOffline ? `${waiting} not saved yet, and kept in this browser` : "saving…";
  $("#saved").textContent = `${saved} saved` + (waiting ? `, ${kept}` : "");
}

function show() {
  if (!current && queue.length) {
    current = queue.shift();
    present();
  }
  const isLapsed = Boolean(current) && Date.now() - claimedAt > CLAIM_MS;
  desk.hidden = !current || isLapsed;
  if (!current) desk.replaceChildren();
  $("#lapsed").hidden = !isLapsed;
  $("#empty").hidden = Boolean(current) || outbox().length > 0;
  $("#undo").disabled = !answered.length && !Object.keys(answers).length;
}

// The server has escaped this HTML.
function present() {
  answers = {};
  desk.innerHTML = current.html;
  desk.hidden = false;
  ask();
}

const question = () => $$("[data-question]", desk).find((node) => !(node.dataset.question in answers));
const choices = () => $$(".options button:not([hidden])", question());

function ask() {
  for (const node of $$("[data-question]", desk)) node.hidden = node !== question();
  // On a phone, focus in the filter would cover the message with the keyboard.
  const filter = matchMedia("(pointer: fine)").matches && $(".filter", question());
  (filter || $("article", desk)).focus({ preventScroll: true });
  if ($("article", desk).getBoundingClientRect().top < 0) desk.scrollIntoView();
}

function answer(value, proposed) {
  const name = question().dataset.question;
  answers = { ...answers, [name]: { value, proposed } };
  if (question()) return ask(), show();
  const given = Object.entries(answers), pick = (field) => given.filter(([, own]) => own[field] !== undefined).map(([key, own]) => [key, own[field]]);
  finish({ do: "label", answers: Object.fromEntries(pick("value")), proposals: Object.fromEntries(pick("proposed")) });
}

function finish(action) {
  complain("");
  const item = { ...current, isUndone: false, wasLabel: action.do === "label" };
  answered = [...answered.slice(-19), item];
  countDown(item, item.wasLabel ? -1 : 0);
  sinceProgress += item.isCheck && item.wasLabel;
  answeredAt = item.isCheck ? Date.now() : answeredAt;
  current = null;
  answers = {};
  send({ id: item.id, is_check: item.isCheck, ...action });
  show();
}

function countDown(item, change) {
  for (const node of $$("[data-count]").filter((node) => item.checks.includes(node.dataset.question))) {
    node.dataset.count = Number(node.dataset.count) + change;
    $(".count", node).textContent = Math.max(node.dataset.count, 1);
    $("progress", node).value -= change;
  }
}

function undo() {
  if (Object.keys(answers).length) return present(), show();
  const item = answered.pop();
  if (!item) return;
  if (current) queue.unshift(current);
  current = { ...item, isUndone: true };
  countDown(item, Number(item.wasLabel));
  present();
  send({ id: item.id, is_check: item.isCheck, do: "undo", wasLabel: item.wasLabel });
  show();
}

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replace(/[_-]/g, " ").toLowerCase();

function filter(input) {
  const typed = folded(input.value).trim(), words = typed.split(/\s+/);
  const rank = (button) => {
    const name = folded(button.value);
    return name === typed ? 0 : name.startsWith(typed) ? 1 : words.every((word) => name.includes(word)) ? 2 : 3;
  };
  const buttons = $$(".options button", question());
  for (const button of buttons) button.hidden = !words.every((word) => folded(button.value + " " + button.title).includes(word));
  buttons.sort((one, other) => (typed ? rank(one) - rank(other) : 0) || one.dataset.place - other.dataset.place);
  $(".options", question()).append(...buttons);
  choices().forEach((button, place) => {
    button.classList.toggle("first", Boolean(typed) && place === 0);
    const key = $("kbd", button);
    if (key) [key.textContent, key.hidden, button.dataset.key] = [place + 1, place > 8, place > 8 ? "" : place + 1];
  });
  $(".no-match", question()).hidden = choices().length > 0;
}

function press(button) {
  const act = button.dataset.act;
  if (act === "undo") undo();
  else if (act === "skip") finish({ do: "skip" });
  else if (act === "choose") answer(button.value);
  else if (act === "none") answer(question().dataset.several ? [] : "(none)");
  else if (act === "done") answer($$('[aria-pressed="true"]', question()).map((chosen) => chosen.value));
  else if (act === "propose") {
    $("form", question()).hidden = false;
    $("form input", question()).focus();
  } else if (act === "toggle") {
    button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") !== "true");
    const input = $(".filter", question());
    if (input?.value) (input.value = ""), filter(input), input.focus();
  }
}

function wake() {
  const wasIdle = Date.now() - activeAt > IDLE_MS;
  activeAt = Date.now();
  show();
  if (wasIdle) sync();
}

document.addEventListener("click", (event) => {
  wake();
  const button = event.target.closest("button[data-act]");
  // The second click of a double one would land on the next message.
  if (button && (event.detail < 2 || button.dataset.act === "toggle") && (!desk.hidden || button.id === "undo")) press(button);
});
document.addEventListener("input", (event) => event.target.matches(".filter") && filter(event.target));
desk.addEventListener("submit", (event) => {
  event.preventDefault();
  answer("(none)", $("input", event.target).value);
});

document.addEventListener("keydown", (event) => {
  wake();
  const target = event.target, isFilter = target.matches(".filter"), asked = desk.hidden ? null : question();
  if (target.closest("#desk form")) return event.key === "Escape" && ((target.closest("form").hidden = true), ask());
  if (event.ctrlKey || event.metaKey || event.isComposing) return;
  // With Alt, a Mac reports another character. A French keyboard has its digits under Shift.
  const byPlace = /^(?:Digit|Numpad)(\d)$/.exec(event.code) ?? (event.altKey && /^Key(.)$/.exec(event.code));
  const key = (byPlace && (event.altKey || !isFilter) ? byPlace[1] : event.key).toLowerCase();
  const hasFilter = Boolean(asked && $(".filter", asked));
  const isText = hasFilter && !event.altKey && !(/^\d$/.test(key) && $(".options kbd", asked));
  const keyed = [...(asked ? $$("button[data-key]:not([hidden])", asked) : []), $("#undo")];
  let button = !isText && keyed.find((own) => own.dataset.key.split(" ").includes(key));
  if (asked && key === "enter" && !target.closest("button, a")) {
    button = isFilter && target.value.trim() ? choices()[0] : $('[data-act="done"]', asked);
  }
  if (button) {
    event.preventDefault();
    if (!event.repeat && !button.disabled) press(button); // a key that is held down must not label a run of messages
  } else if (asked && (isFilter || target.closest(".options")) && ["arrowdown", "arrowup"].includes(key)) {
    event.preventDefault();
    (choices()[choices().indexOf(target) + (key === "arrowdown" ? 1 : -1)] ?? $(".filter", asked))?.focus();
  } else if (isText && !isFilter && /^\S$/u.test(key)) {
    $(".filter", asked).focus();
  }
});

addEventListener("online", sync);
addEventListener("pagehide", () => {
  claimedAt = 0;
  navigator.sendBeacon("/review/leave", new Blob([JSON.stringify({ seat })], { type: "application/json" }));
});
addEventListener("pageshow", sync);
setInterval(show, 5000);
