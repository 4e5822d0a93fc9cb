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

const RIGHT_TO_LEFT = /[\p{Script=Arabic}\p{Script=Hebrew}\p{Script=Syriac}\p{Script=Thaana}]/u;
// A run of printable ASCII words, each of which begins and ends with a letter or a digit: a code, an address, a number.
const LEFT_TO_RIGHT = /([+#$]?[A-Za-z0-9](?:[!-~]*[A-Za-z0-9])?(?:[,.]? [A-Za-z0-9](?:[!-~]*[A-Za-z0-9])?)*)/;
// Of JSON, which reads from left to right whatever its values do.
const VALUE = /("(?:[^"\\]|\\.)*")/;

// A browser takes a text's direction from its first letter, which in Arabic is often that of a code. So here most
// of the words decide, and each code is set apart, so that its parts keep their order.
export function prose(text) {
  if (!text || !RIGHT_TO_LEFT.test(text)) return text;
  const directed = (dir, ...children) => Object.assign(element("bdi", "", ...children), { dir });
  const parts = text.split(VALUE);
  if (/^\s*[[{]/.test(text) && parts.length > 1) {
    return directed("ltr", ...parts.flatMap((part, place) => (place % 2 ? ['"', prose(part.slice(1, -1)), '"'] : [part])));
  }
  const words = text.split(/\s+/).filter((word) => /\p{L}/u.test(word));
  const isRightToLeft = 2 * words.filter((word) => RIGHT_TO_LEFT.test(word)).length >= words.length;
  if (!isRightToLeft) return directed("ltr", text);
  return directed("rtl", ...text.split(LEFT_TO_RIGHT).map((part, place) => (place % 2 ? directed("ltr", part) : part)));
}
