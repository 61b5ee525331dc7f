//! Where files come from: a directory, or memory.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use super::disk::{Blocking, DiskFile, Links, Node, Root};
use super::warm::{FileSystems, WarmRoot};
use crate::FileStamp;

pub(super) type Embedded = BTreeMap<Vec<u8>, Bytes>;

#[derive(Clone)]
pub(super) enum Tree {
    Disk(PathBuf, Arc<FileSystems>),
    Embedded(Arc<Embedded>),
}

/// A tree for the length of one lookup, so that a file and its siblings have the same root.
pub(super) enum OpenTree<'a> {
    Disk(Root, &'a FileSystems),
    Warm(WarmRoot<'a>),
    Embedded(&'a Embedded),
}

pub(super) enum Opened {
    Disk(DiskFile),
    Embedded(Bytes),
}

/// One name in a directory.
pub(super) struct Child {
    pub(super) name: Vec<u8>,
    /// `None` for a directory.
    pub(super) len: Option<u64>,
    pub(super) modified: Option<SystemTime>,
}

impl Tree {
    pub(super) fn disk(root: PathBuf) -> Self {
        Self::Disk(root, Arc::default())
    }

    pub(super) fn open(&self, links: Links, blocking: Blocking) -> io::Result<OpenTree<'_>> {
        Ok(match self {
            Self::Disk(root, file_systems) => match blocking {
                Blocking::Allowed => OpenTree::Disk(Root::locate(root, links)?, file_systems),
                Blocking::Refused => OpenTree::Warm(WarmRoot::new(root, file_systems)),
            },
            Self::Embedded(files) => OpenTree::Embedded(files),
        })
    }
}

impl OpenTree<'_> {
    /// What `path` leads to. A file with the stamp that the caller `holds` may be left unopened.
    pub(super) fn open(&self, path: &[u8], holds: Option<FileStamp>) -> io::Result<Node<Opened>> {
        let from_disk = |node| match node {
            Node::File(file) => Node::File(Opened::Disk(file)),
            Node::Directory => Node::Directory,
            Node::Unchanged => Node::Unchanged,
        };
        match self {
            Self::Disk(root, file_systems) => {
                root.open(path, |file, metadata| file_systems.learn(file, metadata)).map(from_disk)
            }
            Self::Warm(root) => root.open(path, holds).map(from_disk),
            Self::Embedded(files) => match files.get(path) {
                Some(bytes) => Ok(Node::File(Opened::Embedded(bytes.clone()))),
                None => (below(files, &[path, b"/"].concat()).next())
                    .map(|_| Node::Directory)
                    .ok_or(ErrorKind::NotFound.into()),
            },
        }
    }

    /// Up to `limit` of what can be opened in `directory`, which ends in a slash, and has a name
    /// that `is_shown`.
    pub(super) fn children(
        &self,
        directory: &[u8],
        is_shown: impl Fn(&[u8]) -> bool,
        limit: usize,
    ) -> io::Result<Vec<Child>> {
        match self {
            Self::Warm(_) => Err(ErrorKind::WouldBlock.into()),
            Self::Disk(root, _) => {
                let children = fs::read_dir(root.resolve(directory)?.0)?.filter_map(|entry| {
                    let child = entry.map(|entry| disk_child(root, directory, &entry));
                    child.map(|child| child.filter(|child| is_shown(&child.name))).transpose()
                });
                children.take(limit).collect()
            }
            Self::Embedded(files) => {
                let mut files = below(files, directory).peekable();
                files.peek().ok_or(ErrorKind::NotFound)?;
                let mut previous = None;
                let children = files.filter_map(|(rest, bytes)| {
                    let name = rest.split(|&byte| byte == b'/').next()?;
                    let len = (name == rest).then_some(bytes.len() as u64);
                    (previous.replace(name) != Some(name) && is_shown(name)).then(|| Child {
                        name: name.to_vec(),
                        len,
                        modified: None,
                    })
                });
                Ok(children.take(limit).collect())
            }
        }
    }
}

fn disk_child(root: &Root, directory: &[u8], entry: &fs::DirEntry) -> Option<Child> {
    let name = entry.file_name().into_encoded_bytes();
    let mut metadata = entry.metadata().ok()?;
    if metadata.is_symlink() {
        metadata = root.resolve(&[directory, &name].concat()).ok()?.1;
    }
    let len = metadata.is_file().then_some(metadata.len());
    (len.is_some() || metadata.is_dir()).then(|| Child {
        name,
        len,
        modified: metadata.modified().ok(),
    })
}

/// The files under `directory`, each with the rest of its path.
fn below<'a>(files: &'a Embedded, directory: &[u8]) -> impl Iterator<Item = (&'a [u8], &'a Bytes)> {
    let from_there = files.range(directory.to_vec()..);
    from_there.map_while(move |(path, bytes)| Some((path.strip_prefix(directory)?, bytes)))
}
