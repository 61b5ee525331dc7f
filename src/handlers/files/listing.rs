//! The page that lists a directory.

use std::fmt;

use super::tree::Child;
use crate::text::{Html, HttpDate, PercentEncoded};

pub(super) struct Listing {
    children: Vec<Child>,
    has_parent: bool,
    is_cut: bool,
}

impl Listing {
    /// Lists `limit` of the `children`, directories first and then by name.
    pub(super) fn new(mut children: Vec<Child>, has_parent: bool, limit: usize) -> Self {
        let is_cut = children.len() > limit;
        children
            .sort_unstable_by(|a, b| (a.len.is_some(), &a.name).cmp(&(b.len.is_some(), &b.name)));
        children.truncate(limit);
        Self { children, has_parent, is_cut }
    }

    /// The HTML, headed with the `path` that the client asked for.
    pub(super) fn page<'a>(&'a self, path: &'a str) -> impl fmt::Display + 'a {
        Page { listing: self, path }
    }
}

struct Page<'a> {
    listing: &'a Listing,
    path: &'a str,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Listing { children, has_parent, is_cut }, path) = (self.listing, Html(self.path));
        writeln!(f, "<!doctype html>\n<title>Index of {path}</title>")?;
        writeln!(f, r#"<meta name="viewport" content="width=device-width">"#)?;
        writeln!(f, "<style>th, td {{ padding-right: 2em; text-align: left }}</style>")?;
        writeln!(f, "<h1>Index of {path}</h1>\n<table>\n<tr><th>Name<th>Bytes<th>Modified")?;
        if *has_parent {
            writeln!(f, r#"<tr><td><a href="../">../</a><td><td>"#)?;
        }
        children.iter().try_for_each(|child| row(f, child))?;
        writeln!(f, "</table>")?;
        if *is_cut {
            writeln!(f, "<p>Only {} entries are shown. The directory has more.", children.len())?;
        }
        Ok(())
    }
}

fn row(f: &mut fmt::Formatter<'_>, child: &Child) -> fmt::Result {
    let (link, name) = (PercentEncoded(&child.name), Html(String::from_utf8_lossy(&child.name)));
    match child.len {
        Some(len) => write!(f, r#"<tr><td><a href="{link}">{name}</a><td>{len}<td>"#)?,
        None => write!(f, r#"<tr><td><a href="{link}/">{name}/</a><td><td>"#)?,
    }
    if let Some(time) = child.modified {
        write!(f, "{}", HttpDate(time))?;
    }
    writeln!(f)
}
