// Keeps a page current by fetching it again and patching what differs, which leaves the focus,
// selected text and open tracebacks as they are.
//
// An element with class "dc-live" and an id is fetched every data-interval milliseconds, from its
// data-url or else the page's own address, until it comes back without that attribute. While that
// fails, the element whose data-offline-for names it is shown.
"use strict";
{
  const TIMEOUT_MS = 15000;
  const RETRY_MS = 3000;

  const key = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;

  function patch(node, fresh) {
    if (node.nodeType !== Node.ELEMENT_NODE) {
      if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
      return;
    }
    for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === node.getAttribute(name)) continue;
      if (value === null) node.removeAttribute(name);
      else node.setAttribute(name, value);
    }
    // An element with an id is never turned into another: a focused Pause can't become Cancel.
    let next = node.firstChild;
    for (const child of [...fresh.childNodes]) {
      const match = findMatch(next, child);
      if (match) {
        next = removeUpTo(next, match).nextSibling;
        patch(match, child);
      } else {
        node.insertBefore(child, next);
      }
    }
    removeUpTo(next, null);
  }

  function findMatch(node, wanted) {
    for (; node; node = node.nextSibling) {
      if (key(node) === key(wanted)) return node;
      if (wanted.nodeType !== Node.ELEMENT_NODE) break;
    }
    return null;
  }

  function removeUpTo(node, end) {
    while (node !== end) {
      const gone = node;
      node = node.nextSibling;
      gone.remove();
    }
    return end;
  }

  function rows(page) {
    const links = page.querySelectorAll("#result_list tbody [data-job]");
    return new Map([...links].map((link) => [link.dataset.job, link.closest("tr")]));
  }

  function isChoosing(list) {
    return (
      list.querySelector(".action-select:checked, #result_list :focus-visible, .actions :focus") ||
      list.querySelector("[name=action]")?.value
    );
  }

  function patchList(list, page) {
    const [shown, fresh] = [rows(document), rows(page)];
    // Logging in again, in another tab, renews the token.
    const token = "#changelist-form [name=csrfmiddlewaretoken]";
    document.querySelector(token).value = page.querySelector(token).value;
    if (isChoosing(list) || String([...shown.keys()]) === String([...fresh.keys()])) {
      for (const [id, row] of shown) {
        const cells = fresh.get(id)?.cells ?? [];
        [...cells].forEach((cell, index) => {
          if (!cell.matches(".action-checkbox")) patch(row.cells[index], cell);
        });
      }
      return [...shown.keys()].filter((id) => !fresh.has(id));
    }
    const parent = list.parentElement;
    list.replaceWith(page.getElementById(list.getAttribute("id")));
    const checkboxes = document.querySelectorAll("tr input.action-select");
    // django-unfold's version of this needs the parent.
    if (checkboxes.length) window.Actions(checkboxes, { parent });
    return [];
  }

  async function load(url) {
    const response = await fetch(url, {
      headers: { "X-Live-Update": "1" },
      redirect: "error",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    // A job that has been deleted still has a page, which says so.
    if (!response.ok && response.status !== 404) throw new Error(`${response.status} from ${url}`);
    return new DOMParser().parseFromString(await response.text(), "text/html");
  }

  async function update(region) {
    const url = region.dataset.url;
    const page = await load(url ?? location.href);
    patch(region, page.getElementById(region.id));
    if (url) return;
    document.title = page.title;
    const list = document.getElementById("changelist-form");
    // Rows stay put while someone chooses among them, even those that have left the page.
    const strays = list ? patchList(list, page) : [];
    if (strays.length) {
      const rest = await load(`?id__in=${strays}`);
      if (isChoosing(list)) patchList(list, rest);
    }
  }

  async function follow(region) {
    const offline = document.querySelector(`[data-offline-for="${region.id}"]`) ?? {};
    let pause = 0;
    while (region.isConnected && region.dataset.interval) {
      await new Promise((resolve) => setTimeout(resolve, Math.max(region.dataset.interval, pause)));
      if (document.hidden) continue;
      const began = performance.now();
      try {
        await update(region);
        offline.hidden = true;
        // A server that is struggling is asked less often.
        pause = 4 * (performance.now() - began);
      } catch {
        offline.hidden = false;
        pause = RETRY_MS;
      }
    }
  }

  function start() {
    for (const region of document.querySelectorAll(".dc-live")) {
      // A page may load this script once for each of its regions.
      region.following ??= follow(region);
    }
  }

  if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", start);
  else start();
}
