// The page works without this. It adds the refresh, copying, and the key that leads to the search.
"use strict";

const REFRESH_MS = 5000;
const PENDING_MS = 700;
const PATIENCE_MS = 15000;

const byId = (id) => document.getElementById(id);
const awaitsReport = document.querySelector("[data-pending]") !== null;
const keyOf = (node) => node.dataset?.key;

// Changes `old` into `fresh`. What is the same stays the very same node, and so keeps the focus.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const spare = [...old.childNodes];
  const wanted = [...fresh.childNodes].map((child) => {
    const at = spare.findIndex((it) => it.nodeName === child.nodeName && keyOf(it) === keyOf(child));
    if (at < 0) return child;
    const [kept] = spare.splice(at, 1);
    morph(kept, child);
    return kept;
  });
  for (const gone of spare) gone.remove();
  // Elements are put in order first, so that none has to move just to get past white space.
  let next = old.firstElementChild;
  for (const child of wanted.filter((it) => it.nodeType === Node.ELEMENT_NODE)) {
    if (child === next) next = next.nextElementSibling;
    else old.insertBefore(child, next);
  }
  wanted.reduceRight((after, child) => {
    if (child.nodeType !== Node.ELEMENT_NODE) old.insertBefore(child, after);
    return child;
  }, null);
}

// Whatever the reader has on the screen stays where it is, though things come and go above it.
function keepingThePlace(change) {
  const focused = document.activeElement;
  const keyed = scrollY ? [...byId("main").querySelectorAll("[data-key]")] : [];
  const seen = keyed
    .map((element) => ({ element, box: element.getBoundingClientRect() }))
    .filter(({ box }) => box.bottom > 0 && box.top < innerHeight);
  const marks = [
    ...seen.filter(({ element }) => element.contains(focused)).reverse(),
    ...seen.filter(({ box }) => box.top >= 0),
    ...seen.reverse(),
  ];
  change();
  if (focused?.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
  const mark = marks.find(({ element }) => element.isConnected);
  if (mark) scrollBy(0, mark.element.getBoundingClientRect().top - mark.box.top);
}

function complain(why) {
  const text = why && `${why} This is the page ${byId("updated").textContent.replace("As", "as")}.`;
  if (byId("trouble").textContent !== text) byId("trouble").textContent = text;
}

async function refresh() {
  let response, page;
  try {
    // A proxy sends those whose session has ended to its own page.
    const options = { redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) };
    response = await fetch(location.href, options);
    if (awaitsReport && response.status === 200) {
      return location.reload(); // The report brings a style sheet of its own.
    }
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return complain("The server does not answer.");
  }
  if (response.status === 401 || response.type === "opaqueredirect") {
    return complain("You are no longer signed in.");
  }
  const main = page.getElementById("main");
  // What the reader has is better than an error, if it is anything.
  if (!main || !(response.ok || document.querySelector(".refusal, [data-pending]"))) {
    return complain(response.status === 404 ? "This is no longer known." : "The server has a problem.");
  }
  complain("");
  keepingThePlace(() => morph(byId("main"), main));
  morph(byId("updated"), page.getElementById("updated"));
  document.title = page.title;
  return awaitsReport && !response.ok; // To ask again would be to start the report again.
}

function keepFresh(everyMs) {
  let held = false;
  let timer;
  const turn = async () => {
    clearTimeout(timer);
    try {
      // Somebody who has selected text is about to copy it.
      if (!held && !document.hidden && getSelection().isCollapsed) held = (await refresh()) || held;
    } finally {
      clearTimeout(timer);
      timer = setTimeout(turn, everyMs);
    }
  };
  timer = setTimeout(turn, everyMs);
  document.addEventListener("visibilitychange", turn);
  const button = byId("hold");
  if (!button) return;
  button.hidden = false;
  button.addEventListener("click", () => {
    held = !held;
    button.textContent = held ? "Refresh again" : "Stop refreshing";
    turn();
  });
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from a page without HTTPS.
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("click", (event) => {
  if (event.target.matches("[data-copy]")) copy(event.target);
});
document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("input, select") || event.ctrlKey || event.metaKey;
  if (event.key === "/" && !typing && byId("find")) {
    event.preventDefault();
    byId("find").focus();
  }
});
// Empty fields stay out of the address.
document.addEventListener("formdata", ({ formData }) => {
  const entries = [...formData];
  for (const [name] of entries) formData.delete(name);
  for (const [name, value] of entries) if (value) formData.append(name, value);
}, true);
addEventListener("beforeunload", () => document.body.classList.add("loading"));
addEventListener("pageshow", () => document.body.classList.remove("loading"));

const address = new URL(location.href);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token"); // It is in a cookie now.
  history.replaceState(null, "", address);
}
if (document.querySelector("[data-go-on]")) location.replace(document.querySelector("[rel=next]").href);
else if (awaitsReport) keepFresh(PENDING_MS);
else if ("live" in document.body.dataset) keepFresh(REFRESH_MS);
