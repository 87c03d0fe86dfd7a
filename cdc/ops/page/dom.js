// Names and errors can hold row data, so everything is put on the page as text, never as markup.

const SVG = "http://www.w3.org/2000/svg";

export const byId = (id) => document.getElementById(id);

// `attributes` may be just the class. Children that are false, null or empty are left out.
export function element(tag, attributes, ...children) {
  const made = ["svg", "path"].includes(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  const pairs = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(pairs)) if (value != null) made.setAttribute(name, value);
  made.append(...children.flat().filter(Boolean));
  return made;
}

// Changes only what differs, so that the selection, the focus and open rows outlast a refresh.
export const show = (parent, ...children) => patchChildren(parent, element("div", {}, ...children));

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

const keyOf = (node, place) => node.dataset?.key ?? `${place} ${node.nodeName}`;

function patchChildren(parent, wanted) {
  const old = new Map([...parent.childNodes].map((node, place) => [keyOf(node, place), node]));
  const nodes = [...wanted.childNodes].map((node, place) => patched(old.get(keyOf(node, place)), node));
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  // Moving a node would drop its focus and selection, so the others move around it.
  const inUse = getSelection().isCollapsed ? document.activeElement : getSelection().anchorNode;
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(inUse)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patched(old, wanted) {
  if (!old) return wanted;
  if (old.isEqualNode(wanted)) return old;
  if (old.nodeType === Node.TEXT_NODE) return Object.assign(old, { data: wanted.data });
  // Only what is there to be copied may stand still: a state must never be out of date.
  if (old.classList.contains("copied") && isSelected(old)) return old;
  for (const name of old.getAttributeNames()) if (name !== "open" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, wanted);
  return old;
}
