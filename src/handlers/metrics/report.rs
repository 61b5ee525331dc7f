//! [`Report`]: the numbers of one scrape, and their two spellings.

use std::collections::BTreeMap;
use std::io::Write as _;

use crate::handlers::escape::json_string;

type Labels = BTreeMap<String, String>;

/// The numbers that [`Metrics`](super::Metrics) is about to send.
///
/// A name is made of ASCII letters, digits and `_`, and does not start with a digit; a metric's
/// may also have `:`. A metric may be given again with other labels, whose values can be any text.
/// A bad name or a repeated sample would make Prometheus reject the whole page, so the request
/// fails with 500 instead, and the cause is logged.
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
}

#[derive(Clone, Copy, Debug)]
enum Value {
    Counter(u64),
    Gauge(f64),
}

impl Report {
    /// Adds a number that only ever grows. By convention its name ends in `_total`.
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
    pub fn gauge(
        &mut self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
        value: f64,
    ) -> &mut Self {
        self.add(name, help, labels, Value::Gauge(value))
    }

    pub(super) fn new() -> Self {
        Self { families: BTreeMap::new(), fault: None }
    }

    fn add(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: Value) -> &mut Self {
        let kind = if let Value::Counter(_) = value { "counter" } else { "gauge" };
        let new = || Family { help: help.into(), kind, samples: BTreeMap::new() };
        let family = self.families.entry(name.into()).or_insert_with(new);
        let keyed: Labels = labels.iter().map(|&(key, text)| (key.into(), text.into())).collect();
        let fault = if !is_name(&name.replace(':', "_")) {
            "has an invalid name"
        } else if keyed.len() < labels.len() || !keyed.keys().all(|key| is_name(key)) {
            "has an invalid or repeated label"
        } else if family.kind != kind {
            "is both a counter and a gauge"
        } else if family.samples.insert(keyed, value).is_some() {
            "is given twice with the same labels"
        } else {
            return self;
        };
        self.fault.get_or_insert_with(|| format!("the metric {name:?} {fault}"));
        self
    }

    /// Keeps the metrics that have `part` in their names, or gives the first fault.
    pub(super) fn finish(&mut self, part: &str) -> Result<(), String> {
        self.families.retain(|name, _| name.contains(part));
        self.fault.take().map_or(Ok(()), Err)
    }

    /// The text exposition format, version 0.0.4.
    pub(super) fn write_prometheus(&self, out: &mut Vec<u8>) {
        let escaped = |text: &str| text.replace('\\', r"\\").replace('\n', r"\n");
        for (name, Family { help, kind, samples }) in &self.families {
            _ = writeln!(out, "# HELP {name} {}\n# TYPE {name} {kind}", escaped(help));
            for (labels, value) in samples {
                out.extend_from_slice(name.as_bytes());
                if !labels.is_empty() {
                    enclose(out, b"{}", labels, |out, (key, text)| {
                        _ = write!(out, r#"{key}="{}""#, escaped(text).replace('"', r#"\""#));
                    });
                }
                _ = match *value {
                    Value::Counter(count) => writeln!(out, " {count}"),
                    Value::Gauge(f64::INFINITY) => writeln!(out, " +Inf"),
                    Value::Gauge(f64::NEG_INFINITY) => writeln!(out, " -Inf"),
                    Value::Gauge(level) => writeln!(out, " {level}"),
                };
            }
        }
    }

    /// An object in which a metric is a number, or a list of `{labels, value}` if it has labels.
    pub(super) fn write_json(&self, out: &mut Vec<u8>) {
        let number = |out: &mut Vec<u8>, value: &Value| {
            _ = match value {
                Value::Counter(count) => write!(out, "{count}"),
                Value::Gauge(level) if level.is_finite() => write!(out, "{level}"),
                Value::Gauge(_) => write!(out, "null"),
            };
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
