// The pages work without this script. It keeps them live, and keeps a draft of the policy.
"use strict";

const $ = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// reach fetches from the daemon, and shows a banner for as long as that fails.
async function reach(url, options) {
  const response = await fetch(url, options).catch(() => null);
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
  if (!live || !response?.ok) return;
  const fresh = $("#live", new DOMParser().parseFromString(await response.text(), "text/html"));
  if (!fresh || asked !== latest || !getSelection().isCollapsed && live.contains(getSelection().anchorNode)) return;
  showLocalTimes(fresh);
  if (fresh.innerHTML === live.innerHTML) return;
  const focused = live.contains(document.activeElement) && document.activeElement.getAttribute("href");
  const scrolled = all(".sheet", live).map(sheet => sheet.scrollLeft);
  live.replaceChildren(...fresh.childNodes);
  all(".sheet", live).forEach((sheet, i) => { sheet.scrollLeft = scrolled[i] ?? 0; });
  all("a", live).find(a => a.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

// A large session is asked less often, so that an open page costs the daemon little.
async function stayLive() {
  const began = performance.now();
  if (!document.hidden) await refresh().catch(() => {});
  setTimeout(stayLive, Math.max(2000, 10 * (performance.now() - began)));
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

// A form is sent only to a daemon that answers, so that what was typed stays on the screen.
function guard(form) {
  let cleared = false;
  form.addEventListener("submit", async event => {
    if (cleared) return;
    event.preventDefault();
    if (await reach("alive")) {
      cleared = true;
      form.requestSubmit(event.submitter);
      cleared = false;
    }
  });
}

function watchEditor(form) {
  const { source, base } = form.elements, gutter = $(".gutter"), key = "draft " + form.dataset.session;
  const inForce = $("#in-force").value;
  let bad = new Set(form.dataset.badLines.split(" ").map(Number)), drawn = 0;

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
    try {
      if (source.value === inForce) localStorage.removeItem(key);
      else localStorage.setItem(key, JSON.stringify({ text: source.value, base: base.value }));
      onbeforeunload = null;
    } catch { // it is too large, or storage is off
      onbeforeunload = event => event.preventDefault();
    }
  };
  const goTo = line => {
    const before = source.value.split("\n", line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    const end = source.value.indexOf("\n", before);
    source.focus();
    source.setSelectionRange(before, end < 0 ? source.value.length : end);
    source.scrollTop = (line - 4) * parseFloat(getComputedStyle(source).lineHeight);
  };

  const draft = JSON.parse(localStorage.getItem(key));
  if (draft?.text === inForce) {
    localStorage.removeItem(key);
  } else if (draft && !form.dataset.posted && !source.readOnly) {
    source.value = draft.text;
    base.value = draft.base;
    $("#restored").hidden = false;
  }
  $("#discard").addEventListener("click", () => {
    if (!confirm("Discard your draft, and show the policy in force?")) return;
    localStorage.removeItem(key);
    location.assign("policy");
  });
  $("#download").addEventListener("click", () => {
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(new Blob([source.value])), download: "policy.toml" }).click();
  });
  all("#download, #discard").forEach(button => { button.hidden = source.readOnly; });
  all("a[data-line]").forEach(a => a.addEventListener("click", event => {
    event.preventDefault();
    goTo(Number(a.dataset.line));
  }));
  source.addEventListener("scroll", () => { gutter.scrollTop = source.scrollTop; });
  source.addEventListener("input", () => {
    if (source.value.split("\n").length !== drawn) bad = new Set(); // the lines have moved
    keep();
    drawGutter();
  });
  form.addEventListener("submit", () => { onbeforeunload = null; });
  drawGutter();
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
