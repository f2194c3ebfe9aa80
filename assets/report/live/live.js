// The live page. The server renders all markup, and escapes all text in it. This script keeps that
// markup current, streams transcripts, and sends what the user decides.
"use strict";

const token = new URLSearchParams(location.search).get("token");
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const app = one("#app");

async function request(path, query, body) {
  const options = { headers: { Authorization: `Bearer ${token}` } };
  if (body) Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Error("driver ui does not answer, so this page may be out of date. A run goes on without it.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function show(element, text) {
  element.textContent = text;
  element.hidden = !text;
}

let toastTimer;
function toast(text) {
  show(one("#toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show(one("#toast"), ""), 6000);
}

// Keeping the view current

/** Attributes that the user or this script sets, and that the server knows nothing of. */
const LOCAL = new Set(["open", "data-cursor", "data-placeholder"]);
const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

/** Makes `shown` like `fresh` in place, so that focus, selection, scrolling and folds survive. */
function morph(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!shown.attributes) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (LOCAL.has(name) || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  if (!shown.dataset.session) morphChildren(shown, fresh);
}

function morphChildren(shown, fresh) {
  const spare = new Map();
  for (const node of [...shown.childNodes].reverse()) {
    if (!spare.has(keyOf(node))) spare.set(keyOf(node), []);
    spare.get(keyOf(node)).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const match = spare.get(keyOf(node))?.pop();
    if (match) morph(match, node);
    return match ?? node;
  });
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  let next = shown.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else shown.insertBefore(node, next);
  }
}

/** The open unit's id, "" for the list alone, or undefined in the overview. */
function openUnit() {
  const match = location.hash.match(/^#units(?:\/(.*))?$/);
  return match ? new URLSearchParams(`id=${match[1] ?? ""}`).get("id") : undefined;
}

let latestRequest = 0;
let seen = "";
let refreshTimer;

async function refresh() {
  clearTimeout(refreshTimer);
  const mine = ++latestRequest;
  const began = performance.now();
  const unit = openUnit();
  const reply = await request("view", unit === undefined ? { seen } : { seen, unit }).catch((error) => error);
  if (mine !== latestRequest) return;
  const failed = reply instanceof Error;
  show(one("#trouble"), failed ? reply.message : "");
  if (!failed) {
    seen = reply.version;
    if (reply.html) {
      const fresh = document.createElement("template");
      fresh.innerHTML = reply.html;
      morphChildren(app, fresh.content);
    }
    settle();
  }
  // A long job's view takes a while to make, and must leave the machine to the agents.
  const pause = Math.max(one(".bar[data-running]") ? 1000 : 2000, 5 * (performance.now() - began));
  if (!document.hidden) refreshTimer = setTimeout(refresh, !failed && one("[data-counting]") ? 0 : pause);
}

function settle() {
  document.title = one(".bar")?.dataset.title ?? "driver";
  if (app.hasAttribute("aria-busy")) {
    app.removeAttribute("aria-busy");
    scrollTo(0, 0);
    const row = one(".row[aria-current]");
    row?.scrollIntoView({ block: "nearest" });
    if (document.activeElement?.matches(".row")) row?.focus({ preventScroll: true });
  }
  // Beside the list there is room for a unit, so one is always open.
  if (openUnit() === "" && one("p.pane")?.offsetParent) {
    const first = one(".row.is-unread") ?? one(".row");
    if (first) location.replace(first.hash);
  }
  streamAll();
}

function navigate() {
  app.setAttribute("aria-busy", "true");
  refresh();
}

// Transcripts

const streams = new WeakMap();
const TAIL_NODES = 40;

async function stream(box) {
  const isTail = box.classList.contains("tail");
  if (!streams.has(box)) streams.set(box, { from: isTail ? "" : 0 });
  const state = streams.get(box);
  if (state.isBusy || state.isWhole || box.closest("details:not([open])")) return;
  state.isBusy = true;
  const { session, agent, running } = box.dataset;
  // The view's own request reports a server that is gone.
  const piece = await request("transcript", { session, agent, from: state.from }).catch(() => null);
  state.isBusy = false;
  if (!piece) return;
  const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
  box.dataset.placeholder = piece.placeholder;
  box.insertAdjacentHTML("beforeend", piece.html);
  while (isTail && box.childNodes.length > TAIL_NODES) box.firstChild.remove();
  if (isTail || (isAtEnd && running !== undefined)) box.scrollTop = box.scrollHeight;
  state.from = piece.next;
  state.isWhole = running === undefined && !piece.has_more;
  if (piece.has_more) stream(box);
}

function streamAll() {
  if (!document.hidden) all(".transcript").forEach(stream);
}

// Decisions

/** What each dialog is about. It is fixed when the dialog opens, whatever the page does behind it. */
const subjects = new WeakMap();

function paneFacts() {
  const { unit, commit } = one("article.pane")?.dataset ?? {};
  return { unit, commit };
}

function ask(action, subject, text = "") {
  const dialog = one(`#ask-${action}`);
  const field = one("textarea", dialog);
  // What was typed survives an Escape.
  if (field && JSON.stringify(subjects.get(dialog)) !== JSON.stringify(subject)) field.value = text;
  subjects.set(dialog, subject);
  for (const slot of all("[data-slot]", dialog)) slot.textContent = subject[slot.dataset.slot] ?? "";
  all(".refusal", dialog).forEach((refusal) => show(refusal, ""));
  one("form", dialog).classList.remove("needs-choice");
  dialog.showModal();
}

async function act(action) {
  const outcome = await request("act", {}, action).catch((error) => ({ exit_code: -1, output: error.message }));
  await refresh();
  return outcome;
}

/** The exit code of a command that needs a person. */
const NEEDS_PERSON = 10;

async function submit(form, choice) {
  const dialog = form.closest("dialog");
  const buttons = all("button:not([data-close])", form);
  if (buttons.some((button) => button.disabled)) return;
  buttons.forEach((button) => (button.disabled = true));
  const subject = subjects.get(dialog);
  const outcome = await act({ ...subject, action: form.dataset.action, text: form.elements.text?.value, choice });
  buttons.forEach((button) => (button.disabled = false));
  // The user may have closed the dialog meanwhile, or opened it for another unit.
  const isShown = dialog.open && subjects.get(dialog) === subject;
  if (isShown && outcome.exit_code !== 0) {
    form.classList.toggle("needs-choice", outcome.exit_code === NEEDS_PERSON);
    show(one(".refusal", form), outcome.output);
    return;
  }
  if (outcome.exit_code === 0 && subjects.get(dialog) === subject) subjects.delete(dialog);
  if (isShown) dialog.close();
  if (outcome.output) toast(outcome.output);
}

async function mark(isRead) {
  const rows = all(".row");
  const here = rows.indexOf(one(".row[aria-current]"));
  const next = [...rows.slice(here + 1), ...rows.slice(0, here)].find((row) => row.matches(".is-unread"));
  const marking = act({ action: "mark", ...paneFacts(), is_read: isRead });
  if (isRead && next) go(next.hash);
  const outcome = await marking;
  if (outcome.exit_code !== 0) toast(outcome.output);
  else if (isRead && !next) toast("You have read every unit.");
}

function comment(line) {
  if (!line?.closest(".takes-comments")) return;
  pointAt(line);
  const path = line.closest(".file").dataset.key;
  const earlier = line.nextElementSibling?.matches(".comment") ? one(".text", line.nextElementSibling) : null;
  ask("comment", { ...paneFacts(), path, line: Number(line.dataset.line), code: line.textContent }, earlier?.textContent);
}

// The keyboard

/** `hashchange` comes later, and a key that is pressed before it must not act on the old unit. */
function go(hash) {
  if (hash === location.hash) return;
  app.setAttribute("aria-busy", "true");
  location.hash = hash;
}

function stepUnit(step) {
  const rows = all(".row");
  const row = rows[rows.findIndex((row) => row.hash === location.hash) + step];
  if (openUnit() === undefined) go("#units");
  else if (row) go(row.hash);
}

function pointAt(line) {
  one("[data-cursor]")?.removeAttribute("data-cursor");
  line.setAttribute("data-cursor", "");
  line.closest("details").open = true;
  line.scrollIntoView({ block: "nearest" });
}

function stepLine(selector, step) {
  const lines = all(`.lines > :is(${selector}, [data-cursor])`);
  const line = lines[lines.indexOf(one("[data-cursor]")) + step];
  if (line) pointAt(line);
}

function showTranscript() {
  const log = all(".log").pop();
  if (!log) return;
  log.parentNode.open = log.open = !(log.open && log.parentNode.open);
  log.scrollIntoView({ block: "nearest" });
}

const MOVES = { j: () => stepUnit(1), k: () => stepUnit(-1), o: () => go("#overview"), "?": () => ask("keys", {}) };
const ON_UNIT = {
  n: () => stepLine("ins, del", 1),
  p: () => stepLine("ins, del", -1),
  u: () => stepLine(".unpinned, .unmeasured", 1),
  c: () => comment(one("[data-cursor]") ?? one(".lines > :is(ins, del)")),
  t: showTranscript,
};

addEventListener("keydown", (event) => {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const form = one("dialog[open] form");
  if (form && hasModifier && event.key === "Enter") form.requestSubmit();
  if (form || hasModifier) return;
  const button = all(".pane [data-shortcut]").find((button) => button.dataset.shortcut === event.key);
  const onUnit = button && !event.repeat ? () => button.click() : ON_UNIT[event.key];
  const handle = MOVES[event.key] ?? (app.hasAttribute("aria-busy") ? null : onUnit);
  if (!handle) return;
  event.preventDefault();
  handle();
});

addEventListener("click", ({ target }) => {
  const button = target.closest("button")?.dataset;
  if (button?.ask) ask(button.ask, { ...paneFacts(), ...button });
  else if (button?.mark) mark(button.mark === "read");
  else if (button?.close !== undefined) target.closest("dialog").close();
  else if (!getSelection().isCollapsed) return;
  else if (target.id === "toast") toast("");
  else comment(target.closest("[data-line]") ?? target.closest(".comment")?.previousElementSibling);
});

addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.dataset.action) submit(event.target, event.submitter?.value || undefined);
});
addEventListener("toggle", streamAll, true);
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(streamAll, 500);

if (openUnit() !== undefined || !app.firstChild) {
  app.replaceChildren();
  navigate();
} else {
  settle();
  refreshTimer = setTimeout(refresh, one("[data-counting]") ? 0 : 1000);
}
