"use strict";

// The page keeps itself current by reading itself again and changing only what differs, so
// that focus, scrolling, open sections and whatever is being typed stay as they are.

const interval = 5000;
let timer, reading = false, paused = false;

const sameNode = (a, b) => a.nodeName === b.nodeName && a.id === b.id;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.nodeName === "FORM") return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }

  // An element with an ID is matched by that, and is never moved, which would cost it the focus.
  const children = [...fresh.childNodes];
  const wanted = new Set(children.map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !wanted.has(child.id)) child.remove();
  let next = old.firstChild;
  for (const child of children) {
    let match = next;
    while (child.id && match && !sameNode(match, child)) match = match.nextSibling;
    if (match && sameNode(match, child)) {
      while (next !== match) next = drop(next);
      patch(match, child);
      next = match.nextSibling;
    } else {
      old.insertBefore(child, next);
    }
  }
  while (next) next = drop(next);
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function refresh() {
  if (reading) return;
  clearTimeout(timer);
  if (paused || document.hidden || getSelection().toString()) {
    timer = setTimeout(refresh, interval);
    return;
  }
  // Unlike fetch, this parses the page itself, so the script never makes markup of a string.
  const request = new XMLHttpRequest(), began = performance.now();
  request.open("GET", document.querySelector("main").dataset.source);
  request.responseType = "document";
  request.timeout = 60000;
  request.onloadend = () => {
    const fresh = request.response?.querySelector("main[data-source]");
    document.getElementById("stale").hidden = Boolean(fresh);
    if (fresh && !paused) {
      patch(document.getElementById("read"), request.response.getElementById("read"));
      patch(document.querySelector("main"), fresh);
    }
    reading = false;
    // A slow database is asked less often.
    timer = setTimeout(refresh, Math.max(interval, Math.min(10 * (performance.now() - began), 60000)));
  };
  reading = true;
  request.send();
}

// Back may bring a page from the browser's cache, with what was typed just before it was left.
addEventListener("pageshow", (event) => {
  if (event.persisted) for (const form of document.forms) form.reset();
});

const pause = document.getElementById("pause");
if (pause) {
  pause.hidden = false;
  pause.onclick = () => {
    paused = !paused;
    pause.textContent = paused ? "Resume" : "Pause";
    refresh();
  };
  document.addEventListener("visibilitychange", refresh);
  timer = setTimeout(refresh, interval);
}
