//! What a pod of any kind of job gets, and the rules for its template. `wiring` is the place to start reading.

pub mod barrier;
pub mod error_output;
pub mod files;
pub mod launcher;
pub mod proxy;
pub mod rules;
pub mod supervisor;
pub mod wiring;
