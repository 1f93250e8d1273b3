// Every screen works without this script. It adds the viewer's zone, searches that go on by
// themselves, screens that stay fresh, and the way back to one's place after a change.
const REFRESH_MS = 5000;
const OLD_MS = 120_000;
const CONTROLS = "a, button, summary";
const main = document.querySelector("main");
const busy = document.querySelector("#busy");
const address = location.href; // With its outcome, so that each refresh checks the notice again.

async function load(url) {
  const response = await fetch(url);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const isOurs = response.ok && page.querySelector("#as-of"); // It may be a login's page.
  if (!isOurs) throw new Error(page.querySelector("h1")?.textContent ?? "The request was refused");
  return page;
}

function warn(words, tone = "bad") {
  const stale = document.querySelector("#stale");
  if (stale.textContent !== words) stale.textContent = words;
  stale.className = `note ${tone}`;
  stale.hidden = !words;
}

function causeOf(error) {
  return error instanceof TypeError ? "Cannot reach this page's server" : error.message;
}

function useBrowserZone() {
  const isChosen = () => document.cookie.includes("antelope_zone=");
  if (isChosen()) return;
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  document.cookie = `antelope_zone=${zone}; SameSite=Lax`;
  if (isChosen() && zone !== document.documentElement.dataset.zone) location.reload();
}

// A control's place is its row, if that has a name, and its position in the row.

function placeOf(control) {
  const row = control.closest("[data-name]") ?? main;
  const index = [...row.querySelectorAll(CONTROLS)].indexOf(control);
  return { name: row.dataset.name, index, top: row.getBoundingClientRect().top };
}

function rowAt(place) {
  return [main, ...main.querySelectorAll("[data-name]")].find((row) => row.dataset.name === place.name);
}

function focusAt(place) {
  rowAt(place)?.querySelectorAll(CONTROLS)[place.index]?.focus({ preventScroll: true });
}

function goBackToPlace() {
  const key = `antelope ${location.pathname}`;
  const place = JSON.parse(sessionStorage.getItem(key));
  sessionStorage.removeItem(key);
  main.querySelector(".notice")?.focus({ preventScroll: true });
  if (!place) return;
  const row = place.name === undefined ? null : rowAt(place);
  scrollTo(0, row ? scrollY + row.getBoundingClientRect().top - place.top : place.scrollY);
  if (row) focusAt(place);
}

function rememberPlace(control) {
  const opener = control.closest(".question")?.querySelector("summary") ?? control;
  sessionStorage.setItem(`antelope ${location.pathname}`, JSON.stringify({ ...placeOf(opener), scrollY }));
}

// Refreshing

let hasMoreRows = false;
let isEdited = false;

function isInUse() {
  const inUse = main.querySelector("details[open]:not(.filters), :focus:is(input, select, pre), pre:hover, :active:is(a, button, summary)");
  const isHalfTyped = main.querySelector(".filter input:invalid"); // Half a date fires no event.
  const isScrolled = [...main.querySelectorAll("pre")].some((text) => text.scrollTop !== 0);
  return inUse || isHalfTyped || isScrolled || hasMoreRows || isEdited || !getSelection().isCollapsed;
}

function sayOld(cause, tone) {
  warn(`${cause}. This is how it stood at ${document.querySelector("#as-of").dataset.clock}.`, tone);
}

function show(page) {
  const fresh = page.querySelector("main");
  const place = main.contains(document.activeElement) && placeOf(document.activeElement);
  fresh.querySelector(".filters")?.toggleAttribute("open", main.querySelector(".filters")?.open);
  main.toggleAttribute("data-refresh", "refresh" in fresh.dataset);
  document.title = page.title;
  main.replaceChildren(...fresh.childNodes);
  document.querySelector("#as-of").replaceWith(page.querySelector("#as-of"));
  if (place) focusAt(place);
  warn("");
  finishSearch(main.querySelector(".results"));
}

// It asks even while the screen is in use, so that an outage always shows.
async function refresh() {
  if (document.hidden) {
    sayOld("Not refreshed in the background", "warn");
    return document.addEventListener("visibilitychange", refresh, { once: true });
  }
  const started = performance.now();
  const impatience = setTimeout(sayOld, REFRESH_MS, "No answer yet");
  try {
    const page = await load(address);
    if (isInUse()) sayOld("Not refreshed while you are using it", "warn");
    else show(page);
  } catch (error) {
    sayOld(`${causeOf(error)}. Trying again`);
  } finally {
    clearTimeout(impatience);
  }
  // A screen that takes long to make is asked for less often.
  refreshAfter(REFRESH_MS + Math.min(4 * (performance.now() - started), 3 * REFRESH_MS));
}

function refreshAfter(wait) {
  if ("refresh" in main.dataset) setTimeout(refresh, wait);
  else setTimeout(sayOld, OLD_MS, "This screen does not refresh by itself", "warn");
}

// Lists that go on

function merge(list, row) {
  const order = (item) => Number(item.dataset.order ?? item.dataset.mark);
  list.insertBefore(row, [...list.children].find((item) => order(item) > order(row)) ?? null);
}

async function follow(results, link) {
  const progress = results.querySelector(".working");
  const hadFocus = document.activeElement === link;
  progress.textContent = `Searching. Looked at ${Number(results.dataset.scanned).toLocaleString("en")} entries so far.`;
  progress.hidden = false;
  try {
    const found = (await load(link.href)).querySelector(".results");
    const rows = [...found.querySelectorAll("[data-order]")];
    for (const row of rows) merge(results.querySelector("[data-rows]"), row);
    link.replaceWith(...found.querySelectorAll(".rests a"));
    results.dataset.scanned = Number(results.dataset.scanned) + Number(found.dataset.scanned);
    if (hadFocus) rows[0]?.querySelector("a")?.focus();
  } catch (error) {
    progress.hidden = true;
    return warn(`${causeOf(error)}. The search is not complete.`);
  }
  warn("");
  progress.hidden = true;
  await finishSearch(results);
}

async function finishSearch(results) {
  const link = results?.querySelector("[data-unfinished]");
  if (link) await follow(results, link);
}

// Clicks and keys

let busyTimer;
function showBusySoon() {
  clearTimeout(busyTimer);
  busyTimer = setTimeout(() => (busy.hidden = false), 400);
}

function closeQuestions(except) {
  for (const question of document.querySelectorAll(".question[open]")) {
    if (!question.contains(except)) question.open = false;
  }
}

function dismissQuestion() {
  document.querySelector(".question[open] summary")?.focus();
  closeQuestions(null);
}

document.addEventListener("click", (event) => {
  closeQuestions(event.target);
  // On a phone, a question opens at the end of the screen that is further from the finger.
  event.target.closest(".question summary")?.parentNode.classList.toggle("high", event.clientY > innerHeight / 2);
  const link = event.target.closest("a");
  if (!link || link.hash || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const results = link.closest(".results");
  if (link.matches(".rests a")) {
    event.preventDefault();
    hasMoreRows = true;
    if (results.querySelector(".working").hidden) follow(results, link);
  } else if ("dismiss" in link.dataset) {
    event.preventDefault();
    dismissQuestion();
  } else if ("back" in link.dataset && history.length > 1) {
    event.preventDefault();
    history.back();
  } else {
    if (link.matches(".button") && !link.closest("form")) rememberPlace(link);
    showBusySoon();
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") dismissQuestion();
  // A key that is held down must not press the button that takes the place of the first.
  if (event.repeat && event.key === "Enter") event.preventDefault();
});

document.addEventListener("input", (event) => (isEdited ||= !event.target.closest(".question")));

// A double click must not fire two ticks.
let isSent = false;
document.addEventListener("submit", (event) => {
  if (isSent) event.preventDefault();
  isSent = event.target.method === "post";
  if (isSent && event.submitter) rememberPlace(event.submitter);
  showBusySoon();
});

addEventListener("pageshow", () => {
  clearTimeout(busyTimer);
  busy.hidden = true;
  isSent = false;
});

useBrowserZone();
refreshAfter(REFRESH_MS);
finishSearch(document.querySelector(".results"));
// What came of a change is said once, and not again to someone who reloads or is sent the URL.
const url = new URL(location.href);
if (url.searchParams.has("outcome")) {
  for (const name of ["outcome", "count", "about", "result"]) url.searchParams.delete(name);
  history.replaceState(null, "", url);
  goBackToPlace();
}
