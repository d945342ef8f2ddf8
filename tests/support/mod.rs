//! What the tests and the benchmark share: the real binary, a real control plane, and ways to wait for them.

// Each program that includes this module uses a part of it.
#![allow(dead_code, unused_imports)]

pub mod agents;
mod api;
pub mod batch;
mod control_plane;
pub mod jobs;
mod kubelet;
mod later_webhook;
pub mod lws_webhook;
pub mod objects;
mod process;
mod relay;
mod stored;
pub mod user;
mod webhook;

pub use api::{Api, Namespace, Output};
pub use control_plane::ControlPlane;
pub use kubelet::Program;
pub use process::Process;
pub use relay::Relay;
pub use stored::PIPELINE_NAMESPACE;
pub use webhook::{Answer, Certs, Rollcall, review};

use serde_json::Value;
use std::{
    fmt::Debug,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
    time::{Duration, Instant},
};

/// A path within the repository.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The binary in ROLLCALL, or else the one that Cargo has built for this program.
pub fn rollcall() -> Command {
    let mut command = Command::new(std::env::var("ROLLCALL").unwrap_or(env!("CARGO_BIN_EXE_rollcall").to_owned()));
    command.env("KUBECONFIG", "/nonexistent").env_remove("KUBERNETES_SERVICE_HOST").env_remove("RUST_LOG");
    command
}

/// Helm, in the project's folder and with no cluster.
pub fn helm() -> Command {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| tool("helm"));
    let mut command = Command::new(&*PATH);
    command.current_dir(project("")).env("KUBECONFIG", "/nonexistent").env_remove("KUBERNETES_SERVICE_HOST");
    command
}

/// The path of a program that `scripts/tool` finds.
pub fn tool(name: &str) -> PathBuf {
    Output::of(Command::new(project("scripts/tool")).arg(name), "").success().trim().into()
}

/// Runs `rollcall preview` in the project's folder.
pub fn preview(args: &[&str], stdin: impl AsRef<[u8]>) -> Output {
    Output::of(rollcall().current_dir(project("")).arg("preview").args(args), stdin)
}

/// The documents of a YAML text.
pub fn yaml(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(text).unwrap()
}

/// The objects of one of the project's files.
pub fn load(path: &str) -> Vec<Value> {
    yaml(&std::fs::read_to_string(project(path)).unwrap())
}

/// The items of a JSON array. Any other value has no items.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string. Any other value gives an empty string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An object's name.
pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// The value that the kubelet would give a container's variable.
pub fn env<'a>(container: &'a Value, variable: &str) -> Option<&'a str> {
    list(&container["env"]).iter().rev().find(|entry| entry["name"] == variable).map(|entry| text(&entry["value"]))
}

/// How long any wait may last: TEST_PATIENCE seconds, by default 180. Only a failing test reaches this timeout.
pub fn wait_timeout() -> Duration {
    Duration::from_secs(std::env::var("TEST_PATIENCE").map_or(180, |seconds| seconds.parse().unwrap()))
}

/// Polls until `attempt` succeeds, and fails with its last error after the timeout from [`wait_timeout`].
#[track_caller]
pub fn eventually<T, E: Debug>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let limit = wait_timeout();
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(found) => return found,
            Err(last) => {
                assert!(start.elapsed() < limit, "gave up waiting for {what}; last saw: {last:#?}")
            }
        }
        std::thread::sleep((start.elapsed() / 20).clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}

/// Waits until what `look` returns passes `test`, and returns it.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut look: impl FnMut() -> T, test: impl Fn(&T) -> bool) -> T {
    eventually(what, || {
        let seen = look();
        if test(&seen) { Ok(seen) } else { Err(seen) }
    })
}

/// Waits until `look` returns `expected`.
#[track_caller]
pub fn until_eq<T: Debug + PartialEq<U>, U: Debug>(look: impl FnMut() -> T, expected: U) {
    until(&format!("{expected:?}"), look, |seen| *seen == expected);
}

/// Waits until what `look` returns has stayed the same for `period`, and returns it.
#[track_caller]
pub fn until_steady<T: Debug + PartialEq>(what: &str, period: Duration, mut look: impl FnMut() -> T) -> T {
    let mut last = look();
    let mut since = Instant::now();
    let unchanged_for = || {
        let seen = look();
        if seen != last {
            last = seen;
            since = Instant::now();
        }
        since.elapsed()
    };
    until(what, unchanged_for, |unchanged_for| *unchanged_for > period);
    last
}

/// Asserts that `haystack` contains every one of `needles`.
#[track_caller]
pub fn assert_has(haystack: &str, needles: &[&str]) {
    for needle in needles {
        assert!(haystack.contains(needle), "{needle:?} is not in:\n{haystack}");
    }
}
