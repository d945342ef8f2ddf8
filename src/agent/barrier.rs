//! Reading a mounted barrier. The kubelet replaces its files at any time, and keeps them while the API server is away.

use crate::inject::barrier::{
    HEAD_ADDRESS_KEY, HEAD_FINISHED, HEAD_KEY, MEMBERS_KEY, NOT_SEEN, READY_KEY, WAITING_KEY,
};
use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
    time::SystemTime,
};

/// The folder with a barrier's files.
pub struct MountedBarrier(PathBuf);

/// What a barrier says of the head.
pub enum HeadEntry {
    /// The IPs of its current pod, of which there may be none.
    At(Vec<IpAddr>),
    Finished,
}

impl MountedBarrier {
    /// The one in `folder`.
    pub fn new(folder: &Path) -> Self {
        Self(folder.to_owned())
    }

    /// Whether it lets the pod with this `uid` through, and if not why.
    pub fn pass(&self, uid: &str) -> Result<(), String> {
        if self.read(READY_KEY).is_some_and(|ready| ready.lines().any(|line| line == uid)) {
            return Ok(());
        }
        Err(self.read(WAITING_KEY).unwrap_or_else(|| NOT_SEEN.to_owned()))
    }

    /// Where the head is.
    pub fn head(&self) -> HeadEntry {
        match self.read(HEAD_KEY).unwrap_or_default().as_str() {
            HEAD_FINISHED => HeadEntry::Finished,
            ips => HeadEntry::At(ips.lines().filter_map(|ip| ip.parse().ok()).collect()),
        }
    }

    /// The head's name.
    pub fn head_address(&self) -> Option<String> {
        self.read(HEAD_ADDRESS_KEY)
    }

    /// A line for each index, with the UID of its current pod.
    pub fn members(&self) -> Option<String> {
        self.read(MEMBERS_KEY)
    }

    /// When those lines were written.
    pub fn members_written(&self) -> Option<SystemTime> {
        fs::metadata(self.0.join(MEMBERS_KEY)).and_then(|file| file.modified()).ok()
    }

    fn read(&self, key: &str) -> Option<String> {
        fs::read_to_string(self.0.join(key)).ok()
    }
}
