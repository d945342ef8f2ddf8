//! What admission injects into the pods of any kind of job, and the validation of pod templates. Start with `wiring`.

pub mod barrier;
pub mod files;
pub mod launcher;
pub mod probes;
pub mod proxy;
pub mod rules;
pub mod supervisor;
pub mod wiring;
