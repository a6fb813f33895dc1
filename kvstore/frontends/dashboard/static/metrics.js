// Read request counts from Prometheus text, and work out rates and quantiles between two readings.

const SAMPLE = /^kvstore_(requests_total|request_seconds_bucket)\{(.*)\} (\S+)$/gm;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g;

// What this page and other monitors ask for, which would drown out a quiet node's real traffic.
const MONITORING = new Set(["/", "/dashboard/{file}", "/health", "/metrics", "/v1/status"]);

/** `buckets` maps each bound, in seconds, to how many requests took no longer. */
export function totalsOf(text) {
  const totals = { requests: 0, failed: 0, buckets: new Map() };
  for (const [, name, labels, number] of text.matchAll(SAMPLE)) {
    const { route, status, le } = Object.fromEntries(
      [...labels.matchAll(LABEL)].map((match) => match.slice(1)),
    );
    if (MONITORING.has(route)) continue;
    if (name === "requests_total") {
      totals.requests += Number(number);
      if (/^(5|429)/.test(status)) totals.failed += Number(number);
    } else {
      const bound = le === "+Inf" ? Infinity : Number(le);
      totals.buckets.set(bound, (totals.buckets.get(bound) ?? 0) + Number(number));
    }
  }
  return totals;
}

/** It is empty if the counts fell, which means that the node restarted. */
export function between(earlier, later, seconds) {
  if (later.requests < earlier.requests) return {};
  const buckets = [...later.buckets]
    .map(([bound, count]) => [bound, count - (earlier.buckets.get(bound) ?? 0)])
    .sort(([a], [b]) => a - b);
  return {
    requests: (later.requests - earlier.requests) / seconds,
    failed: (later.failed - earlier.failed) / seconds,
    median: quantile(buckets, 0.5),
    p99: quantile(buckets, 0.99),
  };
}

/** Interpolated within its bucket, as Prometheus does. */
function quantile(buckets, share) {
  const rank = share * (buckets.at(-1)?.[1] ?? 0);
  if (rank <= 0) return undefined;
  const index = buckets.findIndex(([, count]) => count >= rank);
  const [[low, below], [high, upTo]] = [buckets[index - 1] ?? [0, 0], buckets[index]];
  return high === Infinity ? low : low + ((high - low) * (rank - below)) / (upTo - below);
}
