//! Removing the shared memory segments that killed processes leave behind, and that count against the memory limit.

use crate::contract::supervisor::SharedMemory;
use std::{collections::BTreeSet, fs, path::Path};

/// How PyTorch, NCCL and CUDA name their segments.
const RANK_PREFIXES: [&str; 3] = ["torch_", "nccl-", "cuda.shm."];

/// The names of the segments in `directory`. A subdirectory is not a segment.
pub fn segments(directory: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    files.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// Removes the segments that are not among the `initial` ones, which existed before the pod's first attempt. A file does
/// not say which container has created it, so beside a sidecar only the names that ranks are known to use are removed.
pub fn remove_leftovers(directory: &Path, initial: &BTreeSet<String>, sharing: SharedMemory) {
    for name in segments(directory).difference(initial) {
        if sharing == SharedMemory::Exclusive || RANK_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            // A segment that cannot be removed belongs to another user.
            let _ = fs::remove_file(directory.join(name));
        }
    }
}
