//! The seed and the number of cases for randomized unit tests, which the environment can override.

use proptest::test_runner::{Config, RngSeed};
use std::{env, str::FromStr};

/// `ROLLCALL_TEST_SEED`, or `default` if the variable is not set.
pub fn seed(default: u64) -> u64 {
    number_from_env("ROLLCALL_TEST_SEED").unwrap_or(default)
}

/// `ROLLCALL_TEST_CASES`, or `default` if the variable is not set.
pub fn cases(default: u32) -> u32 {
    let cases = number_from_env("ROLLCALL_TEST_CASES").unwrap_or(default);
    assert_ne!(cases, 0, "ROLLCALL_TEST_CASES must be at least 1");
    cases
}

/// The configuration for a `proptest!` block. Prints the settings, which the test harness shows if the test fails.
pub fn proptest_config() -> Config {
    let (seed, cases) = (seed(7), cases(256));
    println!("with ROLLCALL_TEST_SEED={seed} ROLLCALL_TEST_CASES={cases}");
    Config { cases, rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() }
}

fn number_from_env<T: FromStr>(name: &str) -> Option<T> {
    let value = env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} must be a non-negative integer, but is {value:?}")))
}
