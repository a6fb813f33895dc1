// Numbers and times, for people.

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const compact = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

export const count = (number) => number.toLocaleString("en");
export const counted = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;
export const rate = (perSecond) => `${compact.format(perSecond)}/s`;
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;
export const shortened = (text, most = 80) => (text[most] ? `${text.slice(0, most)}…` : text);
export const nodes = (ids) =>
  `${ids.length === 1 ? "node" : "nodes"} ${new Intl.ListFormat("en").format(ids.map(String))}`;

const TIMES = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
  ["ms", 1e-3],
];
const SIZES = [
  ["GiB", 2 ** 30],
  ["MiB", 2 ** 20],
  ["KiB", 2 ** 10],
  ["B", 1],
];

function scaled(amount, units) {
  const [name, unit] = units.find(([, unit]) => amount >= unit) ?? units.at(-1);
  return `${threeDigits(amount / unit)} ${name}`;
}

export const duration = (seconds) => scaled(seconds, TIMES);
export const size = (bytes) => scaled(bytes, SIZES);
export const offset = (seconds) => `${seconds < 0 ? "−" : "+"}${duration(Math.abs(seconds))}`;

export const timeOfDay = (date) => date.toLocaleTimeString("en", { hourCycle: "h23" });
export const moment = (date) =>
  `${date.toLocaleDateString("en", { dateStyle: "medium" })}, ${timeOfDay(date)}`;

/** A hybrid timestamp is a time with a counter after it. */
export const timestamp = (text) => moment(new Date(text.replace(/-\w+$/, "")));
