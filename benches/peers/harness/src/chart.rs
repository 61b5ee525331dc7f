//! The headline races as an SVG bar chart, with a panel for each.
//!
//! A bar is a cost. The baseline's is its median, and every other is that times the contender's
//! ratio to it, so the chart agrees with the tables. A whisker spans the ratio's interval.
//!
//! It has no background, and each colour has enough contrast on both white and near black.

use std::fmt::Write;

use crate::contenders::{FLOOR, OURS};
use crate::results::Results;
use crate::testbed::Cores;
use crate::workloads::Mode;

/// The workloads that are drawn, and their headings.
const PANELS: [(&str, &str); 6] = [
    ("keepalive-browser", "Keep-alive, a browser’s request"),
    ("idle-many", "Memory per idle connection"),
    ("http2-streams", "HTTP/2, 32 streams"),
    ("proxy-small", "Reverse proxy"),
    ("tls-keepalive", "Keep-alive over TLS"),
    ("client-concurrent", "Client, 100 concurrent calls"),
];

const TITLE: &str = "CPU time per request, and memory: shorter is better";

const INK: &str = "#747d88";
const ACCENT: &str = "#d9600f";

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 410;
const LABEL_WIDTH: usize = 112;
const LONGEST_BAR: f64 = 180.0;
const TITLE_HEIGHT: usize = 36;
const HEADING_HEIGHT: usize = 34;
const ROW: usize = 20;

struct Panel {
    heading: &'static str,
    /// The baseline's median, in thousands of the race's own unit.
    base_cost: f64,
    unit: &'static str,
    bars: Vec<Bar>,
}

/// A contender's cost, as a multiple of the baseline's.
struct Bar {
    name: &'static str,
    ratio: f64,
    interval: Option<(f64, f64)>,
}

/// Gives `None` if no headline race was run.
pub fn draw(races: &[Results]) -> Option<String> {
    let find = |name| races.iter().find(|race| race.workload.name == name);
    let panel = |(name, heading)| Panel::new(heading, find(name)?);
    let panels: Vec<_> = PANELS.into_iter().filter_map(panel).collect();
    if panels.is_empty() {
        return None;
    }
    let (mut body, mut y) = (String::new(), TITLE_HEIGHT);
    for row in panels.chunks(COLUMNS) {
        for (column, panel) in row.iter().enumerate() {
            panel.write(&mut body, column * PANEL_WIDTH + LABEL_WIDTH, y);
        }
        y += HEADING_HEIGHT + ROW * row.iter().map(|panel| panel.bars.len()).max()?;
    }
    let cores = match races.iter().any(|race| race.cores == Cores::Shared) {
        true => "on one core with the load",
        false => "on a core of its own",
    };
    let (width, height) = (COLUMNS * PANEL_WIDTH, y + 32);
    Some(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">
<title>{TITLE}</title>
<text x="8" y="24" font-size="17" font-weight="600">{TITLE}</text>
{body}<text x="8" y="{}" font-size="12">Over loopback, {cores}, kernel included. Whiskers are the 95% interval of each ratio.</text>
</svg>
"#,
        height - 10,
    ))
}

impl Panel {
    fn new(heading: &'static str, race: &Results) -> Option<Self> {
        let (baseline, (_, figure)) = (race.baseline()?, race.decisive());
        // The floor is a bound and not a rival, and a variant of ours is no rival either.
        let is_drawn = |name: &str| name == OURS || !(name == FLOOR.name || name.starts_with(OURS));
        let bars = race.ranked().into_iter().filter(|entry| is_drawn(entry.name)).map(|entry| {
            let ratio = entry.ratio_to(baseline, figure)?;
            let interval = ratio.interval.filter(|_| entry.name != baseline.name);
            Some(Bar { name: entry.name, ratio: ratio.value, interval })
        });
        let unit = if let Mode::Idle(_) = race.workload.mode { "kB" } else { "µs" };
        let base_cost = baseline.median(figure)? / 1e3;
        Some(Self { heading, base_cost, unit, bars: bars.collect::<Option<_>>()? })
    }

    fn write(&self, svg: &mut String, x: usize, y: usize) {
        let top = y + HEADING_HEIGHT;
        let heading = self.heading;
        _ = writeln!(svg, r#"<text x="{x}" y="{}" font-weight="600">{heading}</text>"#, top - 8);
        let scale = LONGEST_BAR / self.bars.iter().map(Bar::reach).fold(1.0, f64::max);
        for (row, bar) in self.bars.iter().enumerate() {
            let cost = format!("{} {}", rounded(self.base_cost * bar.ratio), self.unit);
            bar.write(svg, x, top + row * ROW, scale, &cost);
        }
    }
}

impl Bar {
    /// The greatest ratio that it draws.
    fn reach(&self) -> f64 {
        self.interval.map_or(self.ratio, |(_, high)| high)
    }

    /// `scale` is the pixels for a ratio of one.
    fn write(&self, svg: &mut String, x: usize, y: usize, scale: f64, cost: &str) {
        let (text_style, bar_style, label) = match self.name {
            OURS => (format!(r#" fill="{ACCENT}" font-weight="700""#), "", cost.to_owned()),
            _ => {
                let label = format!("{cost} ({}×)", rounded(self.ratio));
                (String::new(), r#" fill-opacity="0.45""#, label)
            }
        };
        let whisker = self.interval.map_or(String::new(), |(low, high)| {
            let (low, high) = (low * scale, high * scale);
            format!(r#"<path d="M{low:.1} 4v7m0-3.5H{high:.1}m0-3.5v7" fill="none" stroke="{INK}" stroke-width="1.5"/>"#)
        });
        _ = writeln!(
            svg,
            r#"<g transform="translate({x} {y})"{text_style}><text x="-8" y="12" text-anchor="end">{}</text><rect width="{:.1}" height="15" rx="2"{bar_style}/>{whisker}<text x="{:.1}" y="12">{label}</text></g>"#,
            self.name.replace('&', "&amp;").replace('<', "&lt;"),
            self.ratio * scale,
            self.reach() * scale + 7.0,
        );
    }
}

/// Two digits, or three from 1 to 2, where the close races are.
fn rounded(value: f64) -> String {
    let decimals = match value {
        ..2.0 => 2,
        ..10.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}
