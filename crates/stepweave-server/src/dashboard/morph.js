// Updates a page in place. A node that is still wanted is never replaced, so it keeps its focus, its selection, what
// was typed into it and how far it is scrolled.

// After the mouse has moved over a list, its rows keep their places for this long, so that a click hits what it aims at.
const POINTER_HOLD_MS = 4000;
// The reader or this script sets these, and the server does not know them.
const CLIENT_ATTRIBUTES = ["open", "tabindex"];

/** @type {{target: EventTarget | null, movedAt: number}} */
let pointer = { target: null, movedAt: 0 };

addEventListener("mousemove", (event) => (pointer = { target: event.target, movedAt: performance.now() }));

/**
 * Makes `page` look like `fresh`, whose nodes it may take. If the focused element has to go, the focus moves to the
 * nearest element around it, so that the Tab key goes on from there.
 * @param {Element} page
 * @param {Element} fresh
 * @returns {void}
 */
export function morph(page, fresh) {
  /** @type {Element[]} */
  const focusPath = [];
  for (let element = document.activeElement; element !== null; element = element.parentElement) {
    focusPath.push(element);
  }
  updateNode(page, fresh);
  const survivor = focusPath.find((element) => element.isConnected);
  if (survivor !== focusPath[0] && survivor instanceof HTMLElement) {
    survivor.tabIndex = -1;
    survivor.focus({ preventScroll: true });
  }
}

/**
 * Nodes with the same key are the same thing at two times. A link's or a form's key has its address, so that what has
 * the focus never turns into something else.
 * @param {Node} node
 * @returns {string}
 */
function keyOf(node) {
  if (!(node instanceof Element)) {
    return node.nodeName;
  }
  const identity = ["data-key", "id", "href", "action", "name"].map((name) => node.getAttribute(name));
  return `${node.nodeName} ${identity.find((value) => value !== null) ?? node.classList[0]}`;
}

/**
 * @param {Node} node
 * @param {Node} fresh
 * @returns {void}
 */
function updateNode(node, fresh) {
  // The server marks what it said only once, such as what came of an action, as still.
  if (node.isEqualNode(fresh) || (node instanceof Element && node.hasAttribute("data-still"))) {
    return;
  }
  if (node instanceof Element && fresh instanceof Element) {
    updateAttributes(node, fresh);
    updateChildren(node, fresh);
  } else {
    updateText(node, fresh.nodeValue ?? "");
  }
}

/**
 * @param {Element} element
 * @param {Element} fresh
 * @returns {void}
 */
function updateAttributes(element, fresh) {
  for (const name of new Set([...element.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (CLIENT_ATTRIBUTES.includes(name) || value === element.getAttribute(name)) {
      continue;
    }
    if (value === null) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value);
    }
  }
}

/**
 * @param {Node} node
 * @param {string} text
 * @returns {void}
 */
function updateText(node, text) {
  const selection = getSelection();
  const { anchorNode, anchorOffset = 0, focusNode, focusOffset = 0, isCollapsed } = selection ?? {};
  node.nodeValue = text;
  // New text moves any end of the selection that is in it to its start.
  if (!isCollapsed && anchorNode && focusNode && (anchorNode === node || focusNode === node)) {
    const anchor = anchorNode === node ? Math.min(anchorOffset, text.length) : anchorOffset;
    const focus = focusNode === node ? Math.min(focusOffset, text.length) : focusOffset;
    selection?.setBaseAndExtent(anchorNode, anchor, focusNode, focus);
  }
}

/**
 * @param {Element} parent
 * @param {Element} fresh
 * @returns {void}
 */
function updateChildren(parent, fresh) {
  const before = [...parent.childNodes];
  /** @type {Map<string, ChildNode[]>} */
  const unmatched = new Map();
  for (const child of before) {
    const key = keyOf(child);
    const alike = unmatched.get(key) ?? [];
    alike.push(child);
    unmatched.set(key, alike);
  }
  const wanted = [...fresh.childNodes].map((freshChild) => {
    const match = unmatched.get(keyOf(freshChild))?.shift();
    if (match !== undefined) {
      updateNode(match, freshChild);
    }
    return match ?? freshChild;
  });
  if (parent.matches(".list > tbody")) {
    arrange(parent, withRowsInUse(parent, before, wanted));
  } else {
    arrange(parent, wanted);
  }
}

/**
 * A busy list loses rows faster than they can be read. Those that are in use stay where they are, marked as gone.
 * @param {Element} list
 * @param {ChildNode[]} before
 * @param {ChildNode[]} wanted
 * @returns {ChildNode[]}
 */
function withRowsInUse(list, before, wanted) {
  const isPointedAt =
    pointer.target instanceof Node &&
    list.contains(pointer.target) &&
    performance.now() - pointer.movedAt < POINTER_HOLD_MS;
  const rows = isPointedAt ? before : [...wanted];
  before.forEach((row, index) => {
    if (row instanceof Element && !wanted.includes(row) && (isPointedAt || isInUse(row))) {
      markAsGone(row);
      if (!isPointedAt) {
        rows.splice(index, 0, row);
      }
    }
  });
  return rows;
}

/**
 * The style sheet hides the cells of such a row that may have stopped being true, such as its status and its buttons.
 * @param {Element} row
 * @returns {void}
 */
function markAsGone(row) {
  if (row.querySelector(".changing :focus") !== null) {
    row.querySelector("a")?.focus({ preventScroll: true });
  }
  row.classList.add("gone");
}

/**
 * Whether the node holds the focus, or an end of the selection.
 * @param {Node} node
 * @returns {boolean}
 */
function isInUse(node) {
  const selection = getSelection();
  const ends = selection === null || selection.isCollapsed ? [] : [selection.anchorNode, selection.focusNode];
  return [document.activeElement, ...ends].some((used) => node.contains(used));
}

/**
 * Gives `parent` just these children. Moving a node resets it, so the others move around one that is in use.
 * @param {Element} parent
 * @param {ChildNode[]} wanted
 * @returns {void}
 */
function arrange(parent, wanted) {
  const isWanted = new Set(wanted);
  [...parent.childNodes].filter((child) => !isWanted.has(child)).forEach((child) => child.remove());
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next || (child.parentNode === parent && isInUse(child))) {
      // Any nodes that this passes over are moved when their turn comes.
      next = child.nextSibling;
    } else {
      parent.insertBefore(child, next);
    }
  }
}
