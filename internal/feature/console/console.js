// The pages work without this script. It keeps them live, and keeps a draft of the policy.
"use strict";

const $ = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// reach fetches from the daemon, and shows a banner for as long as that fails.
async function reach(url, options) {
  const response = await fetch(url, { signal: AbortSignal.timeout(15000), ...options }).catch(() => null);
  const gone = !response || response.status === 403 || response.status === 503;
  $("#gone").hidden = !gone;
  return gone ? null : response;
}

function showLocalTimes(within) {
  for (const time of all("time.exact", within)) {
    time.textContent = new Date(time.dateTime).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  }
}

// refresh replaces the live part of the page, unless someone is selecting text in it.
let latest = 0;
async function refresh() {
  const live = $("#live"), asked = ++latest;
  const response = await reach(live ? location.href : "alive");
  if (!live || !response) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html"), fresh = $("#live", page);
  if (asked !== latest) return;
  $("#stale").hidden = Boolean(fresh);
  if (!fresh) $("#stale span").textContent = ($("#trouble", page) ?? page.body).textContent;
  if (!fresh || !getSelection().isCollapsed && live.contains(getSelection().anchorNode)) return;
  showLocalTimes(fresh);
  if (fresh.innerHTML === live.innerHTML) return;
  const { href } = document.activeElement, alike = () => all("a, button", live).filter(e => e.href === href);
  const focused = alike().indexOf(document.activeElement);
  const scrolled = all(".sheet", live).map(sheet => sheet.scrollLeft);
  live.replaceChildren(...fresh.childNodes);
  all(".sheet", live).forEach((sheet, i) => { sheet.scrollLeft = scrolled[i] ?? 0; });
  alike()[focused]?.focus({ preventScroll: true });
}

// A large session is asked less often, so that an open page costs the daemon little.
async function stayLive() {
  const began = performance.now();
  if (!document.hidden) await refresh().catch(() => {});
  setTimeout(stayLive, Math.min(Math.max(2000, 10 * (performance.now() - began)), 20000));
}

function afterTyping(form, then) {
  let timer;
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(then, 150);
  });
}

function watchSearch(form) {
  afterTyping(form, () => {
    history.replaceState(null, "", "?" + new URLSearchParams(new FormData(form)));
    refresh();
  });
}

function watchCommand(form) {
  afterTyping(form, async () => {
    const response = await reach("command", { method: "POST", body: new URLSearchParams(new FormData(form)) });
    if (response?.ok) $("#command").textContent = await response.text();
  });
}

// A form is sent only to a daemon that answers, so that what was typed stays on the screen. It is
// sent once: a second click would lose the answer to the first, which may hold a secret.
function guard(form) {
  let cleared = false;
  form.addEventListener("submit", async event => {
    if (cleared) return;
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    cleared = Boolean(await reach("alive"));
    if (cleared) form.requestSubmit(event.submitter);
    setTimeout(() => { form.ariaBusy = null; }, cleared ? 15000 : 0); // the user may stop the browser
    cleared = false;
  });
}

// Tabs share a list of drafts, the newest first. Each replaces only the one that it showed.
function draftsAt(key) {
  const list = () => {
    try { return JSON.parse(localStorage.getItem(key)) ?? []; } catch { return []; }
  };
  const replace = (text, ...drafts) => {
    const others = list().filter(old => old.text !== text && old.text !== drafts[0]?.text);
    try {
      localStorage.setItem(key, JSON.stringify([...drafts, ...others]));
      return true;
    } catch { // it is too large, or storage is off
      return false;
    }
  };
  return { list, replace };
}

function watchEditor(form) {
  const { source, base } = form.elements, gutter = $(".gutter"), drafts = draftsAt("drafts " + form.dataset.session);
  const inForce = $("#in-force").value;
  let bad = new Set(form.dataset.badLines.split(" ").map(Number)), drawn = 0;
  let kept = source.value, typed = Boolean(form.dataset.posted);
  form.autocomplete = "off"; // or going back would put an old text on a new base

  const drawGutter = () => {
    const lines = source.value.split("\n").length;
    if (lines === drawn) return;
    drawn = lines;
    gutter.replaceChildren();
    for (let line = 1; line <= lines + 2; line++) {
      const number = line > lines ? "" : String(line);
      gutter.append(bad.has(line) ? Object.assign(document.createElement("mark"), { textContent: number }) : number, "\n");
    }
  };
  const keep = () => {
    const safe = drafts.replace(kept, ...source.value === inForce ? [] : [{ text: source.value, base: base.value }]);
    onbeforeunload = safe ? null : event => event.preventDefault();
    if (safe) kept = source.value;
  };
  const restore = draft => {
    kept = source.value = draft.text;
    base.value = draft.base;
    $("#restored").hidden = false;
    $("#other").hidden = drafts.list().length < 2;
  };
  const goTo = line => {
    const before = source.value.split("\n", line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    const end = source.value.indexOf("\n", before);
    source.focus();
    source.setSelectionRange(before, end < 0 ? source.value.length : end);
    source.scrollTop = (line - 4) * parseFloat(getComputedStyle(source).lineHeight);
  };

  drafts.replace(inForce);
  if (typed) keep();
  else if (drafts.list().length && !source.readOnly) restore(drafts.list()[0]);
  addEventListener("storage", () => {
    if (typed && source.value !== inForce && !drafts.list().some(draft => draft.text === source.value)) keep();
  });
  $("#other").addEventListener("click", () => {
    const list = drafts.list();
    if (list.length) restore(list[(list.findIndex(draft => draft.text === kept) + 1) % list.length]);
    drawGutter();
  });
  $("#discard").addEventListener("click", () => {
    if (!confirm("Discard this draft?")) return;
    typed = false;
    onbeforeunload = null;
    drafts.replace(kept);
    location.assign("policy");
  });
  $("#download").addEventListener("click", () => {
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(new Blob([source.value])), download: "policy.toml" }).click();
  });
  $("#download").hidden = false;
  $("#discard").hidden = source.readOnly;
  all("a[data-line]").forEach(a => a.addEventListener("click", event => {
    event.preventDefault();
    goTo(Number(a.dataset.line));
  }));
  source.addEventListener("scroll", () => { gutter.scrollTop = source.scrollTop; });
  source.addEventListener("input", () => {
    if (source.value.split("\n").length !== drawn) bad = new Set(); // the lines have moved
    typed = true;
    keep();
    drawGutter();
  });
  form.addEventListener("submit", () => { onbeforeunload = null; });
  drawGutter();
  if (typed) ($("#failure") ?? $("#report"))?.scrollIntoView({ block: "nearest" }); // on a phone it is below the editor
  const line = Number(new URLSearchParams(location.search).get("line"));
  if (line) goTo(line);
}

document.addEventListener("click", async event => {
  const button = event.target.closest("button.copy");
  if (!button) return;
  const text = $("pre", button.parentElement);
  getSelection().selectAllChildren(text);
  // Only loopback counts as secure enough for the clipboard's own interface.
  if (navigator.clipboard) await navigator.clipboard.writeText(text.textContent);
  else document.execCommand("copy");
  button.textContent = "Copied";
  setTimeout(() => { button.textContent = "Copy"; }, 1500);
});

document.addEventListener("keydown", event => {
  const search = $("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

if ($("#done")) history.replaceState(null, "", location.pathname);
$("nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
showLocalTimes(document);
all("form[role=search]").forEach(watchSearch);
all("form[action=act]").forEach(watchCommand);
all("form[method=post]").forEach(guard);
all("#editor").forEach(watchEditor);
setTimeout(stayLive, 2000);
