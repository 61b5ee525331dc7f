//! Only Linux can open a file without waiting for a disk. Elsewhere every lookup is for the blocking pool.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

use super::disk::{DiskFile, Node};
use crate::FileStamp;

pub(super) struct WarmRoot<'a>(std::marker::PhantomData<&'a Path>);

impl<'a> WarmRoot<'a> {
    pub(super) fn new(_: &'a Path, _: &'a FileSystems) -> Self {
        Self(std::marker::PhantomData)
    }

    pub(super) fn open(&self, _: &[u8], _: Option<FileStamp>) -> io::Result<Node<DiskFile>> {
        Err(io::ErrorKind::WouldBlock.into())
    }
}

#[derive(Default)]
pub(super) struct FileSystems(());

impl FileSystems {
    pub(super) fn learn(&self, _: &File, _: &Metadata) -> bool {
        false
    }
}
