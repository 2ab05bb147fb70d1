// Views describe the whole page anew each time. This changes only what differs, so focus, selection and
// half-typed text outlast live updates. A string only ever becomes a text node or an attribute's value.

const svgTags = new Set(["svg", "path", "rect"]);

/** @type {WeakMap<Node, View>} */
const drawn = new WeakMap();

/**
 * @param {string} name a tag, with classes after dots
 * @param {Props} props attributes, `on…` listeners, `style`, and a `key` that tells siblings apart
 * @param {Child[]} children
 * @returns {View}
 */
export function h(name, props = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  return { tag, props: { ...props, class: [...classes, props.class].filter(Boolean).join(" ") || undefined }, children: flatten(children) };
}

/** @param {Child} child @returns {(View | string)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  // What is left out keeps its place, so that its siblings keep theirs.
  return [typeof child === "number" ? String(child) : child || ""];
}

/** @param {View | string | undefined} view @param {number} index */
const identity = (view, index) => (typeof view === "object" ? `${view.tag} ${view.props.key ?? `at ${index}`}` : `text ${index}`);

/** @param {Element} parent @param {Child} content */
export function draw(parent, content) {
  const views = flatten(content), wanted = new Set(views.map(identity));
  /** @type {Map<string, ChildNode>} */
  const kept = new Map();
  [...parent.childNodes].forEach((node, index) => {
    const id = identity(drawn.get(node), index);
    if (wanted.has(id) && !kept.has(id)) kept.set(id, node);
    else remove(node);
  });
  views.forEach((view, index) => {
    const id = identity(view, index), node = kept.get(id) ?? create(view);
    kept.delete(id);
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
    if (typeof view === "string") {
      if (node.nodeValue !== view) node.nodeValue = view;
    } else if (node instanceof HTMLElement || node instanceof SVGElement) {
      update(node, view);
      // Not only a new one: at a second Escape, a browser closes it whatever the page says.
      if (node instanceof HTMLDialogElement && !node.open) node.showModal();
    }
  });
}

/** @param {View | string} view */
function create(view) {
  if (typeof view === "string") return document.createTextNode("");
  return svgTags.has(view.tag) ? document.createElementNS("http://www.w3.org/2000/svg", view.tag) : document.createElement(view.tag);
}

/** @param {ChildNode} node */
function remove(node) {
  if (node instanceof HTMLDialogElement) node.close(); // gives the focus back
  node.remove();
}

/** @param {HTMLElement | SVGElement} element @param {View} view */
function update(element, view) {
  const before = drawn.get(element)?.props ?? {};
  drawn.set(element, view);
  for (const name in { ...before, ...view.props }) {
    const value = view.props[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on")) Reflect.set(element, name, value ?? null);
    else if (typeof value === "object") Object.entries(value).forEach(([property, text]) => element.style.setProperty(property, text));
    else if (name === "value" && element instanceof HTMLInputElement) element.value = String(value ?? "");
    else if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  draw(element, view.children);
}

let drawPage = () => {}, due = false;

/** @param {() => void} page */
export function mount(page) {
  drawPage = page;
  redraw();
}

export function redraw() {
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    drawPage();
  });
}
