//! [`Report`]: the numbers of one scrape, as Prometheus text or JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::io::Write as _;

use super::histogram::{Counts, Histogram};
use crate::handlers::util::json_string;

type Labels = BTreeMap<String, String>;

/// The numbers that [`Metrics`](super::Metrics) is about to send.
///
/// A name is made of ASCII letters, digits and `_`, and does not start with a digit; a metric's
/// may also have `:`. A metric may be given again with other labels, whose values can be any text.
/// An empty value is the same as no label, and a histogram also takes the names that add `_bucket`,
/// `_sum` and `_count` to its own. A bad name or a repeated sample would make Prometheus reject the
/// page or drop a number, so the request fails with 500 instead, and the cause is logged.
#[derive(Debug)]
pub struct Report {
    families: BTreeMap<String, Family>,
    fault: Option<String>,
}

#[derive(Debug)]
struct Family {
    help: String,
    kind: &'static str,
    samples: BTreeMap<Labels, Value>,
    /// The labels of each sample as Prometheus reads them, which is without the empty ones.
    series: BTreeSet<Labels>,
}

#[derive(Debug)]
enum Value {
    Counter(u64),
    Gauge(f64),
    Histogram(Counts),
}

impl Report {
    /// Adds a number that only ever grows. By convention its name ends in `_total`.
    #[inline]
    pub fn counter(
        &mut self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
        value: u64,
    ) -> &mut Self {
        self.add(name, help, labels, Value::Counter(value))
    }

    /// Adds a number that goes up and down. In JSON, one that is not finite is `null`.
    #[inline]
    pub fn gauge(
        &mut self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
        value: f64,
    ) -> &mut Self {
        self.add(name, help, labels, Value::Gauge(value))
    }

    /// Adds a histogram. In JSON it has `buckets`, a `sum` and a `count`. It cannot have the label `le`.
    #[inline]
    pub fn histogram(
        &mut self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
        histogram: &Histogram,
    ) -> &mut Self {
        self.counts(name, help, labels, histogram.total())
    }

    #[inline]
    pub(super) fn counts(
        &mut self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
        counts: Counts,
    ) -> &mut Self {
        self.add(name, help, labels, Value::Histogram(counts))
    }

    #[inline]
    pub(super) fn new() -> Self {
        Self { families: BTreeMap::new(), fault: None }
    }

    #[inline]
    fn add(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: Value) -> &mut Self {
        let kind = match value {
            Value::Counter(_) => "counter",
            Value::Gauge(_) => "gauge",
            Value::Histogram(_) => "histogram",
        };
        let is_label = |key: &String| {
            is_name(key) && key != "__name__" && (kind, &**key) != ("histogram", "le")
        };
        let new = || Family {
            help: help.into(),
            kind,
            samples: BTreeMap::new(),
            series: BTreeSet::new(),
        };
        let family = self.families.entry(name.into()).or_insert_with(new);
        let keyed: Labels = labels.iter().map(|&(key, text)| (key.into(), text.into())).collect();
        let mut series = keyed.clone();
        series.retain(|_, text| !text.is_empty());
        let fault = if !is_name(&name.replace(':', "_")) {
            "has an invalid name"
        } else if keyed.len() < labels.len() || !keyed.keys().all(is_label) {
            "has an invalid or repeated label"
        } else if family.kind != kind {
            if [kind, family.kind].contains(&"histogram") {
                "is both a histogram and a plain number"
            } else {
                "is both a counter and a gauge"
            }
        } else if !family.series.insert(series) {
            "is given twice with the same labels"
        } else {
            family.samples.insert(keyed, value);
            return self;
        };
        self.fault.get_or_insert_with(|| format!("the metric {name:?} {fault}"));
        self
    }

    /// Keeps the metrics that have `part` in their names, or gives the first fault.
    #[inline]
    pub(super) fn finish(&mut self, part: &str) -> Result<(), String> {
        for (name, _) in self.families.iter().filter(|(_, family)| family.kind == "histogram") {
            for suffix in ["_bucket", "_sum", "_count"] {
                let taken = format!("{name}{suffix}");
                if self.families.contains_key(&taken) {
                    return Err(format!(
                        "the metric {taken:?} is a part of the histogram {name:?}"
                    ));
                }
            }
        }
        self.families.retain(|name, _| name.contains(part));
        self.fault.take().map_or(Ok(()), Err)
    }

    /// The text exposition format, version 0.0.4.
    #[inline]
    pub(super) fn write_prometheus(&self, out: &mut Vec<u8>) {
        for (name, Family { help, kind, samples, .. }) in &self.families {
            _ = writeln!(out, "# HELP {name} {}\n# TYPE {name} {kind}", escaped(help));
            for (labels, value) in samples {
                let mut line = |suffix, bound: Option<f64>, value: &dyn Display| {
                    let bound = bound.map(|bound| ("le".to_owned(), Float(bound).to_string()));
                    let labels = labels.iter().chain(bound.iter().map(|(key, text)| (key, text)));
                    write_sample(out, [name, suffix], labels, value);
                };
                match value {
                    Value::Counter(count) => line("", None, count),
                    Value::Gauge(level) => line("", None, &Float(*level)),
                    Value::Histogram(counts) => {
                        counts
                            .cumulative()
                            .for_each(|(bound, count)| line("_bucket", Some(bound), &count));
                        line("_sum", None, &Float(counts.sum()));
                        line("_count", None, &counts.count());
                    }
                }
            }
        }
    }

    /// An object in which a metric is a number, or a list of `{labels, value}` if it has labels.
    #[inline]
    pub(super) fn write_json(&self, out: &mut Vec<u8>) {
        let number = |out: &mut Vec<u8>, value: &Value| match value {
            Value::Counter(count) => _ = write!(out, "{count}"),
            Value::Gauge(level) => json_float(out, *level),
            Value::Histogram(counts) => {
                out.extend_from_slice(br#"{"buckets":"#);
                enclose(out, b"{}", counts.cumulative(), |out, (bound, count)| {
                    _ = write!(out, r#""{}":{count}"#, Float(bound));
                });
                out.extend_from_slice(br#","sum":"#);
                json_float(out, counts.sum());
                _ = write!(out, r#","count":{}}}"#, counts.count());
            }
        };
        enclose(out, b"{}", &self.families, |out, (name, Family { samples, .. })| {
            _ = write!(out, r#""{name}":"#);
            if let (1, Some(value)) = (samples.len(), samples.get(&Labels::new())) {
                return number(out, value);
            }
            enclose(out, b"[]", samples, |out, (labels, value)| {
                out.extend_from_slice(br#"{"labels":"#);
                enclose(out, b"{}", labels, |out, (key, text)| {
                    _ = write!(out, r#""{key}":"#);
                    json_string(out, text.as_bytes());
                });
                out.extend_from_slice(br#","value":"#);
                number(out, value);
                out.push(b'}');
            });
        });
        out.push(b'\n');
    }
}

fn write_sample<'a>(
    out: &mut Vec<u8>,
    [name, suffix]: [&str; 2],
    labels: impl Iterator<Item = (&'a String, &'a String)>,
    value: &dyn Display,
) {
    _ = write!(out, "{name}{suffix}");
    let mut labels = labels.peekable();
    if labels.peek().is_some() {
        enclose(out, b"{}", labels, |out, (key, text)| {
            _ = write!(out, r#"{key}="{}""#, escaped(text).replace('"', r#"\""#));
        });
    }
    _ = writeln!(out, " {value}");
}

fn escaped(text: &str) -> String {
    text.replace('\\', r"\\").replace('\n', r"\n")
}

/// A number as Prometheus spells it.
struct Float(f64);

impl Display for Float {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            f64::INFINITY => f.write_str("+Inf"),
            f64::NEG_INFINITY => f.write_str("-Inf"),
            finite => finite.fmt(f),
        }
    }
}

fn json_float(out: &mut Vec<u8>, number: f64) {
    _ = if number.is_finite() { write!(out, "{number}") } else { write!(out, "null") };
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Writes `items` between brackets, with commas.
fn enclose<T>(
    out: &mut Vec<u8>,
    &[open, close]: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Vec<u8>, T),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(out, item);
    }
    out.push(close);
}
