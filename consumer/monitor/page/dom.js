// Builds elements from values and never from markup, so a name can only ever be text.

const SVG_TAGS = new Set(["svg", "path"]);

/** h("p.note", {title}, "text", child). Children that are null or false are left out. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) setAttribute(element, name, value);
  }
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

/** Changes only what differs, which keeps selected text and lets bars glide. Focus follows `data-key`. */
export function show(id, ...children) {
  const root = document.getElementById(id);
  const focused = root.contains(document.activeElement) ? document.activeElement.dataset.key : null;
  patchChildren(root, h("div", {}, ...children));
  if (focused == null) return;
  [...root.querySelectorAll("[data-key]")].find(({ dataset }) => dataset.key === focused)?.focus({ preventScroll: true });
}

function patchChildren(current, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, i) => {
    const old = current.childNodes[i];
    if (!old) current.append(child);
    else if (old.nodeName !== child.nodeName) old.replaceWith(child);
    else if (!old.isEqualNode(child)) patch(old, child);
  });
  while (current.childNodes.length > children.length) current.lastChild.remove();
}

function patch(current, wanted) {
  if (current instanceof Text) {
    current.data = wanted.data;
    return;
  }
  for (const name of current.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (current.getAttribute(name) !== value) setAttribute(current, name, value);
  }
  patchChildren(current, wanted);
}

function setAttribute(element, name, value) {
  // The content security policy forbids the style attribute, but not the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** A name that users chose, kept from reordering the text around it. */
export const named = (name) => h("bdi", {}, name);

export const swatch = (colour) => h("i.swatch", { style: `--colour: ${colour}` });

export const figure = (label, value, note) =>
  h("div.figure", {}, h("dt", {}, label), h("dd", {}, value), note && h("dd.note", {}, note));
