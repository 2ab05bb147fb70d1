// A small virtual DOM. The views describe the whole page on every redraw, and draw() changes only
// the nodes that differ. So the focus, the selection and half-typed text survive live updates.
// A string only ever becomes a text node or an attribute's value, and never markup.

const svgTags = new Set(["svg", "path", "rect"]);

/**
 * The view that each element was last drawn from.
 * @type {WeakMap<Node, View>}
 */
const lastViews = new WeakMap();

/**
 * Describes an element.
 * @param {string} name a tag, followed by its classes, as in "div.card.wide"
 * @param {Props} props attributes, `on…` listeners, `style`, and a `key` that tells siblings apart
 * @param {Child[]} children
 * @returns {View}
 */
export function h(name, props = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const allClasses = [...classes, props.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: allClasses || undefined }, children: flatten(children) };
}

/**
 * Turns nested children into a flat list. A child that is false, null or undefined becomes an empty
 * text, so that the positions of its siblings do not depend on whether it is shown.
 * @param {Child} child
 * @returns {(View | string)[]}
 */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (typeof child === "number") return [String(child)];
  return [child || ""];
}

/**
 * Returns the name by which a view is matched to an existing node: its key, or else its position.
 * @param {View | string | undefined} view
 * @param {number} index
 */
function identity(view, index) {
  if (typeof view !== "object") return `text ${index}`;
  return `${view.tag} ${view.props.key ?? `at ${index}`}`;
}

/**
 * Makes the children of an element match a description.
 * @param {Element} parent
 * @param {Child} content
 */
export function draw(parent, content) {
  const views = flatten(content);
  const wanted = new Set(views.map(identity));
  /** @type {Map<string, ChildNode>} */
  const reusable = new Map();
  for (const [index, node] of [...parent.childNodes].entries()) {
    const id = identity(lastViews.get(node), index);
    if (wanted.has(id) && !reusable.has(id)) reusable.set(id, node);
    else remove(node);
  }
  for (const [index, view] of views.entries()) {
    const id = identity(view, index);
    const node = reusable.get(id) ?? create(view);
    reusable.delete(id);
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
    if (typeof view === "string") {
      if (node.nodeValue !== view) node.nodeValue = view;
    } else if (node instanceof HTMLElement || node instanceof SVGElement) {
      update(node, view);
      // An existing dialog may need this too. At a second Escape, a browser closes a dialog even if
      // the page prevents it.
      if (node instanceof HTMLDialogElement && !node.open) node.showModal();
    }
  }
}

/** @param {View | string} view */
function create(view) {
  if (typeof view === "string") return document.createTextNode("");
  if (svgTags.has(view.tag)) return document.createElementNS("http://www.w3.org/2000/svg", view.tag);
  return document.createElement(view.tag);
}

/** @param {ChildNode} node */
function remove(node) {
  // Closing a dialog returns the focus to where it was before.
  if (node instanceof HTMLDialogElement) node.close();
  node.remove();
}

/**
 * Applies the props that changed since the element was last drawn, and then draws its children.
 * @param {HTMLElement | SVGElement} element
 * @param {View} view
 */
function update(element, view) {
  const before = lastViews.get(element)?.props ?? {};
  lastViews.set(element, view);
  for (const name in { ...before, ...view.props }) {
    const value = view.props[name];
    if (name !== "key" && value !== before[name]) setProp(element, name, value);
  }
  draw(element, view.children);
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {string} name
 * @param {Props[string]} value
 */
function setProp(element, name, value) {
  if (name.startsWith("on")) {
    Reflect.set(element, name, value ?? null);
  } else if (typeof value === "object") {
    for (const [property, text] of Object.entries(value)) element.style.setProperty(property, text);
  } else if (name === "value" && element instanceof HTMLInputElement) {
    element.value = String(value ?? "");
  } else if (value === undefined || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : String(value));
  }
}

let drawPage = () => {};
let redrawQueued = false;

/**
 * Sets the function that draws the page, and draws it for the first time.
 * @param {() => void} page
 */
export function mount(page) {
  drawPage = page;
  redraw();
}

/** Draws the page again soon. Several calls in a row cause one redraw. */
export function redraw() {
  if (redrawQueued) return;
  redrawQueued = true;
  queueMicrotask(() => {
    redrawQueued = false;
    drawPage();
  });
}
