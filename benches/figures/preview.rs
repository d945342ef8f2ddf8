//! The memory that `rollcall preview` takes for the largest output.

use crate::support::{objects::*, *};
use serde_json::json;
use std::{
    io::{Read, Write},
    process::Stdio,
};

/// Prints every pod of one TPU slice, each of which lists all the others.
pub fn large_output() {
    let tpu = with_limits(template(json!({})), json!({"google.com/tpu": "4"}));
    let lws =
        merged(leader_worker_set("slice", 2560), json!({"spec": {"leaderWorkerTemplate": {"workerTemplate": tpu}}}));
    for format in ["json", "yaml"] {
        let mut command = rollcall();
        command.args(["preview", "-o", format, "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(lws.to_string().as_bytes()).unwrap();

        let mut output = child.stdout.take().unwrap();
        let mut printed = 0;
        let mut peak = 0.0;
        let mut chunk = vec![0; 1 << 20];
        while output.read_exact(&mut chunk).is_ok() {
            printed += 1;
            // The memory of a process that has exited cannot be read.
            peak = Process::try_memory_of(child.id(), "VmHWM").unwrap_or(peak);
        }
        assert!(child.wait().unwrap().success());
        println!("-o {format} of one TPU slice of 2,560 hosts: {printed} MiB printed, with a peak of {peak:.0} MiB");
    }
}
