//! The headline races as an SVG bar chart.
//!
//! It has no background, and each colour has enough contrast on both white and near black.

use std::fmt::Write;

use crate::contenders::{FLOOR, OURS};
use crate::report::{Entry, Standings};

/// The workloads that are drawn, side by side, and their headings.
const PANELS: [(&str, &str); 2] = [
    ("pipelined-plaintext", "Three header fields"),
    ("pipelined-browser", "A browser’s 16 fields"),
];

const TITLE: &str = "Million requests per second of server CPU time";
const CAPTION: &str = "One core, 64 connections pipelined 16 deep. The floor parses nothing and sends canned replies.";

const INK: &str = "#747d88";
const ACCENT: &str = "#d9600f";

const PANEL_WIDTH: usize = 410;
const LABEL_WIDTH: usize = 112;
const LONGEST_BAR: f64 = 240.0;
const TOP: usize = 74;
const ROW: usize = 26;

/// Gives `None` if no headline race was run.
pub fn draw(results: &[Standings]) -> Option<String> {
    let panel = |(name, heading)| {
        Some((heading, results.iter().find(|result| result.workload.name == name)?.ranked()))
    };
    let panels: Vec<_> = PANELS.into_iter().filter_map(panel).collect();
    // One scale for all panels, so that bars compare across them.
    let greatest = panels.iter().flat_map(|panel| &panel.1).map(|e| speed(e)).reduce(f64::max)?;
    let rows = panels.iter().map(|panel| panel.1.len()).max()?;
    let (width, height) = (PANELS.len() * PANEL_WIDTH, TOP + rows * ROW + 34);

    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="system-ui, sans-serif" font-size="14" fill="{INK}">
<title>{TITLE}</title>
<text x="8" y="24" font-size="17" font-weight="600">{TITLE}</text>
<text x="8" y="{}" font-size="13">{CAPTION}</text>
"#,
        height - 10,
    );
    for (column, (heading, entries)) in panels.iter().enumerate() {
        let x = column * PANEL_WIDTH + LABEL_WIDTH;
        _ = writeln!(svg, r#"<text x="{x}" y="{}" font-weight="600">{heading}</text>"#, TOP - 12);
        for (row, entry) in entries.iter().enumerate() {
            svg += &bar(entry, x, TOP + row * ROW, speed(entry) / greatest * LONGEST_BAR);
        }
    }
    Some(svg + "</svg>\n")
}

fn bar(entry: &Entry, x: usize, y: usize, length: f64) -> String {
    let name = entry.contender.name;
    let (text_style, bar_style) = match name {
        OURS => (format!(r#" fill="{ACCENT}" font-weight="700""#), String::new()),
        // It is a bound and not a rival, so it is drawn hollow.
        _ if name == FLOOR.name => {
            (String::new(), format!(r#" fill="none" stroke="{INK}" stroke-dasharray="3 2""#))
        }
        _ => (String::new(), r#" fill-opacity="0.6""#.to_owned()),
    };
    format!(
        r#"<g transform="translate({x} {y})"{text_style}><text x="-8" y="14" text-anchor="end">{name}</text><rect width="{length:.1}" height="18" rx="2"{bar_style}/><text x="{:.1}" y="14">{:.2}</text></g>
"#,
        length + 7.0,
        speed(entry),
    )
}

fn speed(entry: &Entry) -> f64 {
    entry.median(|sample| sample.cpu).map_or(0.0, |nanoseconds| 1e3 / nanoseconds)
}
