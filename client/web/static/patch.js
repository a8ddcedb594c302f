// Updates a DOM tree in place. The elements survive, and with them the keyboard focus, typed text,
// selected options and scroll positions.
//
// A template gives `data-key` to a row that can move, and `data-preserve` to an element whose
// attributes and content a script manages. Such an element also outlasts an error page.

// Elements with different identities are never patched into each other, so the element that has
// the focus, or that is being clicked, keeps its meaning.
function getIdentity(node) {
  const names = ["data-key", "id", "name", "href", "data-post", "data-action"];
  const values = names.map((name) => node.getAttribute?.(name));
  return JSON.stringify([node.nodeName, values, node.nodeName === "OPTION" && node.value]);
}

// Distinguishes siblings that have the same identity, such as sections, or rows without a key.
function getLabel(node) {
  const title = node.querySelector?.("h2, summary, legend, th, td");
  return JSON.stringify([getIdentity(node), node.getAttribute?.("class"), title?.textContent]);
}

// Returns a map from each child of `updated` to the child of `current` that it updates, if any.
function matchChildren(current, updated) {
  const matches = new Map();
  const unmatched = new Set(current.childNodes);
  for (const getKey of [getLabel, getIdentity]) {
    const candidates = Map.groupBy([...unmatched].reverse(), getKey);
    for (const child of updated.childNodes) {
      const match = !matches.has(child) && candidates.get(getKey(child))?.pop();
      if (!match) continue;
      matches.set(child, match);
      unmatched.delete(match);
    }
  }
  return { matches, unmatched };
}

function isPreserved(node) {
  return node.hasAttribute?.("data-preserve");
}

function patchChildren(current, updated) {
  const { matches, unmatched } = matchChildren(current, updated);
  for (const child of unmatched) if (!isPreserved(child)) child.remove();
  let next = current.firstChild;
  for (const child of [...updated.childNodes]) {
    const match = matches.get(child);
    // Moving an element resets its state, so the text around it is moved instead.
    while (unmatched.has(next) || (match instanceof Element && next instanceof Text)) next = next.nextSibling;
    if (match === next) next = next.nextSibling;
    else if (match && current.moveBefore) current.moveBefore(match, next);
    else current.insertBefore(match ?? child, next);
    if (match) patchNode(match, child);
  }
}

function patchAttributes(current, updated) {
  for (const name of new Set([...current.getAttributeNames(), ...updated.getAttributeNames()])) {
    const value = updated.getAttribute(name);
    if (name === "open" || value === current.getAttribute(name)) continue; // The user sets `open`.
    if (value === null) current.removeAttribute(name);
    else current.setAttribute(name, value);
  }
}

function patchNode(current, updated) {
  if (current.isEqualNode(updated) || isPreserved(current)) return;
  if (current instanceof Element) {
    patchAttributes(current, updated);
    patchChildren(current, updated);
  } else {
    current.nodeValue = updated.nodeValue;
  }
}
