// The only way that the pages add text. `append` makes a text node of a string, so markup stays text.
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter((child) => child));
  return node;
}

export function button(label, onClick) {
  return Object.assign(element("button", "", label), { type: "button", onclick: onClick });
}
