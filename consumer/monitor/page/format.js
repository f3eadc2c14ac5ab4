// Numbers and times as people read them. A missing value is a dash.

function number(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? "–" : format(value));
}

const oneDecimal = { minimumFractionDigits: 1, maximumFractionDigits: 1 };
const threeDigits = { minimumSignificantDigits: 3, maximumSignificantDigits: 3 };

export const whole = number({ maximumFractionDigits: 0 });
export const compact = number({ notation: "compact", maximumSignificantDigits: 3 });
const percent = number({ style: "percent", ...oneDecimal });
export const share = (value) => (value > 0 && value < 0.0005 ? "<0.1%" : percent(value));
export const change = number({ style: "percent", signDisplay: "exceptZero", ...oneDecimal });

const RATES = {
  value: number({ style: "percent", ...threeDigits }),
  tick: number({ style: "percent", maximumSignificantDigits: 6 }),
};
const AMOUNTS = {
  label: "Mean reward",
  value: number({ maximumSignificantDigits: 4, maximumFractionDigits: 0, roundingPriority: "morePrecision" }),
  tick: number({ notation: "compact", maximumSignificantDigits: 6 }),
};

/** Rewards are shown as rates if each is worth 1. */
export function rewards(arms, goal = "clicks") {
  if (arms.some((arm) => arm.reward !== arm.clicks)) return AMOUNTS;
  return { ...RATES, label: goal === "clicks" ? "Click rate" : "Conversion rate" };
}

/** What an experiment's counts are of. */
export const counted = ({ per, goal }) => ({
  noun: per ?? "impression",
  label: per === "unit" ? "Units" : "Impressions",
  rewarded: goal == null ? "Clicks" : "Conversions",
});

export const count = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

export const total = (arms, field) => arms.reduce((sum, arm) => sum + arm[field], 0);

export function ago(timeMs, nowMs) {
  if (timeMs == null) return "–";
  const seconds = (nowMs - timeMs) / 1000;
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]]) {
    if (seconds >= 2 * size) return `${whole(seconds / size)} ${unit} ago`;
  }
  return "just now";
}

/** A time of day, with the date too on a chart that spans more than half a day. */
export function clock(timeMs, spanMs) {
  const day = spanMs > 43_200_000 ? { month: "short", day: "numeric" } : { second: "2-digit" };
  const time = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return new Date(timeMs).toLocaleString("en", { ...day, ...time });
}
