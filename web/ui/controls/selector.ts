// Edits one label of a selector and leaves the rest as written. The server judges what is valid.

interface Matcher {
  name: string;
  operator: string;
  /** With its quotes and escapes. */
  quoted: string;
}

const MATCHER =
  /\s*([A-Za-z_]\w*)\s*(=~|!~|!=|=)\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)\s*(?:,|$)/gy;

function parse(selector: string): Matcher[] {
  const inside = selector.trim().replace(/^\{|\}$/g, "");
  return Array.from(inside.matchAll(MATCHER), ([, name = "", operator = "", quoted = ""]) => ({
    name,
    operator,
    quoted,
  }));
}

function quote(value: string): string {
  return `"${value.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;
}

function unquote(quoted: string): string {
  const inside = quoted.slice(1, -1);
  if (quoted.startsWith("`")) return inside;
  return inside.replace(/\\(.)/g, (_, escaped: string) => (escaped === "n" ? "\n" : escaped));
}

/** The one value that the selector asks of a label; "" if it asks nothing, null if something else. */
export function labelValue(selector: string, name: string): string | null {
  const [matcher, ...others] = parse(selector).filter((matcher) => matcher.name === name);
  if (!matcher) return "";
  return matcher.operator === "=" && others.length === 0 ? unquote(matcher.quoted) : null;
}

/** The selector, asking for this value of the label instead; "" asks for any. */
export function withLabel(selector: string, name: string, value: string): string {
  const matchers = parse(selector);
  const place = matchers.findIndex((matcher) => matcher.name === name);
  const kept = matchers.filter((matcher) => matcher.name !== name);
  if (value !== "")
    kept.splice(place < 0 ? kept.length : place, 0, { name, operator: "=", quoted: quote(value) });
  return `{${kept.map((matcher) => matcher.name + matcher.operator + matcher.quoted).join(", ")}}`;
}
