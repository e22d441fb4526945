// Everything shown goes through el(), which makes text nodes and never parses markup.

export const $ = id => document.getElementById(id);

// el("span.quiet", "text", node): children that are false or missing are left out.
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = ["svg", "path"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat().filter(Boolean));
  return node;
}

// fill replaces an element's children, unless its text is being selected for copying.
export function fill(id, children, whenEmpty) {
  const selection = getSelection();
  if (!selection.isCollapsed && $(id).contains(selection.anchorNode)) return;
  $(id).replaceChildren(...(children.length || !whenEmpty ? children : [el("li.quiet", whenEmpty)]));
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
export const short = n => compact.format(n < 10 ? Math.round(n * 10) / 10 : Math.round(n));
export const whole = n => n.toLocaleString("en");
export const count = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)}\u00a0${unit}`;
}
