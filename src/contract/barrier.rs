//! The start barrier: files in a ConfigMap that the controller writes and the agent reads.
//!
//! The barrier releases pods by their UIDs, so a barrier that was left open for an earlier job releases nobody. The
//! kubelet delivers the files, so the pod needs no token, and keeps them while the API server is unavailable.

use crate::base::objects::StringMap;
use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
    time::SystemTime,
};

const READY_KEY: &str = "ready";
const WAITING_KEY: &str = "waiting";
const HEAD_KEY: &str = "head";
const HEAD_ADDRESS_KEY: &str = "head-address";
const MEMBERS_KEY: &str = "members";
const DNS_KEY: &str = "dns";
/// The content of the file [`DNS_KEY`] for [`Barrier::names_need_readiness`].
const READY_PODS_ONLY: &str = "ready-pods-only";
/// The content of the file [`HEAD_KEY`] for [`HeadState::Finished`].
const FINISHED: &str = "finished";

/// The name of the ConfigMap with a group's start barrier.
pub fn config_name(job: &str) -> String {
    format!("{job}-wait")
}

/// A start barrier, as the controller writes it.
#[derive(Default)]
pub struct Barrier<'a> {
    /// The UIDs of the pods that may start.
    pub ready: Vec<&'a str>,
    /// What the other pods are waiting for, for their logs.
    pub waiting: Option<String>,
    pub head: HeadState,
    /// The head's DNS name. Admission sees one pod template, which does not always say which member is the head.
    pub head_address: Option<&'a str>,
    /// In a supervised group, the UID of each index's current pod, or an empty string if it has none.
    pub members: Vec<&'a str>,
    /// Whether the group's Service gives DNS names only to pods that are ready, which a waiting pod is not.
    pub names_need_readiness: bool,
}

/// Where the head is.
#[derive(Debug, PartialEq)]
pub enum HeadState {
    /// The IPs of the head's current pod, if it has any.
    At(Vec<IpAddr>),
    /// The head has succeeded, and will not have an address again. In a supervised group, so have all programs.
    Finished,
}

impl Default for HeadState {
    fn default() -> Self {
        Self::At(Vec::new())
    }
}

impl HeadState {
    /// The head at those of these `ips` that are valid.
    pub fn at<'a>(ips: impl IntoIterator<Item = &'a str>) -> Self {
        Self::At(ips.into_iter().filter_map(|ip| ip.parse().ok()).collect())
    }
}

impl Barrier<'_> {
    /// The ConfigMap's data. A list has one item on each line, and an empty file is left out.
    pub fn files(&self) -> StringMap {
        let head = match &self.head {
            HeadState::At(ips) => Vec::from_iter(ips.iter().map(IpAddr::to_string)).join("\n"),
            HeadState::Finished => FINISHED.to_owned(),
        };
        let files = [
            (READY_KEY, self.ready.join("\n")),
            (WAITING_KEY, self.waiting.clone().unwrap_or_default()),
            (HEAD_KEY, head),
            (MEMBERS_KEY, self.members.join("\n")),
            (DNS_KEY, if self.names_need_readiness { READY_PODS_ONLY } else { "" }.to_owned()),
            (HEAD_ADDRESS_KEY, self.head_address.unwrap_or_default().to_owned()),
        ];
        files.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| (name.to_owned(), text)).collect()
    }
}

/// A start barrier, as the agent reads it. The kubelet may replace the files between any two calls.
pub struct MountedBarrier(PathBuf);

impl MountedBarrier {
    pub fn new(directory: &Path) -> Self {
        Self(directory.to_owned())
    }

    /// Whether the pod with this `uid` may start. The error says what the pod is waiting for.
    pub fn check(&self, uid: &str) -> Result<(), String> {
        if self.read(READY_KEY).is_some_and(|ready| ready.lines().any(|line| line == uid)) {
            return Ok(());
        }
        Err(self.read(WAITING_KEY).unwrap_or_else(|| "waiting for Rollcall's controller to see this pod".to_owned()))
    }

    /// See [`Barrier::head`].
    pub fn head(&self) -> HeadState {
        match self.read(HEAD_KEY).unwrap_or_default().as_str() {
            FINISHED => HeadState::Finished,
            ips => HeadState::at(ips.lines()),
        }
    }

    /// See [`Barrier::head_address`].
    pub fn head_address(&self) -> Option<String> {
        self.read(HEAD_ADDRESS_KEY)
    }

    /// See [`Barrier::names_need_readiness`].
    pub fn names_need_readiness(&self) -> bool {
        self.read(DNS_KEY).is_some_and(|text| text == READY_PODS_ONLY)
    }

    /// See [`Barrier::members`].
    pub fn members(&self) -> Option<Vec<String>> {
        Some(self.read(MEMBERS_KEY)?.lines().map(str::to_owned).collect())
    }

    /// When the kubelet last wrote the list of members.
    pub fn members_modified(&self) -> Option<SystemTime> {
        fs::metadata(self.0.join(MEMBERS_KEY)).and_then(|file| file.modified()).ok()
    }

    fn read(&self, key: &str) -> Option<String> {
        fs::read_to_string(self.0.join(key)).ok()
    }
}
