//! Recognizes the commands that start MPI daemons, and adapts them for each MPI implementation.

use super::{environment, script};

/// Open MPI 4's default limit on concurrent remote shells.
const DEFAULT_CONCURRENCY: u32 = 128;

/// An implementation of MPI.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Implementation {
    OpenMpi4,
    OpenMpi5,
    Mpich,
    Intel,
}

impl Implementation {
    /// Returns the implementation whose daemon this command starts, if any. A daemon is recognized by the argument that
    /// tells it where `mpirun` listens. Matching on the program name alone would also match `pkill prted`, and users
    /// can rename Open MPI's daemon.
    pub fn of_daemon(words: &[&[u8]]) -> Option<Self> {
        let has = |wanted: &[u8]| words.contains(&wanted);
        let runs = |program: &[u8]| words.iter().any(|word| unquoted(word).ends_with(program));
        if has(b"orte_hnp_uri") {
            Some(Self::OpenMpi4)
        } else if has(b"prte_hnp_uri") {
            Some(Self::OpenMpi5)
        } else if has(b"--control-port") && runs(b"hydra_pmi_proxy") {
            Some(Self::Mpich)
        } else if has(b"--upstream-port") && runs(b"hydra_bstrap_proxy") {
            Some(Self::Intel)
        } else {
            None
        }
    }

    /// Returns a script that runs this implementation's daemon and exits when the daemon does.
    pub fn daemon_script(self, words: &[&[u8]]) -> Vec<u8> {
        match self {
            Self::OpenMpi4 => script::join(&adapt_orted(words)),
            Self::Mpich => [environment::for_mpich(), script::join(words)].concat(),
            Self::Intel => environment::for_intel(words),
            Self::OpenMpi5 => script::join(words),
        }
    }
}

fn adapt_orted<'a>(words: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let mut adapted: Vec<&[u8]> = Vec::new();
    for &word in words {
        if adapted.last().is_some_and(|previous| *previous == b"plm_rsh_agent") {
            // orted never uses its remote shell, but crashes if the program is missing, and a worker has no /etc/mpi.
            adapted.push(b"sh");
        } else {
            adapted.push(word);
        }
    }
    // Once orted has daemonized, its failure goes unnoticed and `mpirun` waits for it forever.
    if all_shells_can_stay_open(words) {
        adapted.retain(|word| *word != b"--daemonize");
    }
    adapted
}

/// Whether Open MPI 4 allows one open remote shell per daemon. If a user has set a lower limit, each shell must exit
/// before the next can start.
fn all_shells_can_stay_open(words: &[&[u8]]) -> bool {
    let limit = number_after(words, b"plm_rsh_num_concurrent").unwrap_or(DEFAULT_CONCURRENCY);
    // This count includes `mpirun` itself.
    number_after(words, b"ess_base_num_procs").is_some_and(|processes| processes.saturating_sub(1) <= limit)
}

fn number_after(words: &[&[u8]], name: &[u8]) -> Option<u32> {
    let value = words.iter().skip_while(|word| **word != name).nth(1)?;
    str::from_utf8(unquoted(value)).ok()?.parse().ok()
}

fn unquoted(word: &[u8]) -> &[u8] {
    word.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<&[u8]> {
        line.split(' ').map(str::as_bytes).collect()
    }

    #[test]
    fn a_command_that_only_mentions_a_daemon_is_not_treated_as_one() {
        for line in ["pkill prted", "which orted", "/bin/hydra_pmi_proxy --version", "serve --control-port 1"] {
            assert_eq!(Implementation::of_daemon(&words(line)), None, "{line}");
        }
    }

    #[test]
    fn orted_stays_in_the_foreground_unless_that_would_keep_others_from_starting() {
        let stays = |options: &str| {
            let line = format!("orted --daemonize {options}");
            !adapt_orted(&words(&line)).contains(&b"--daemonize".as_slice())
        };
        assert!(stays(r#"-mca ess_base_num_procs "129""#));
        assert!(!stays(r#"-mca ess_base_num_procs "130""#));
        assert!(stays(r#"-mca ess_base_num_procs "130" -mca plm_rsh_num_concurrent "8192""#));
        assert!(!stays(r#"-mca ess_base_num_procs "3" -mca plm_rsh_num_concurrent "1""#));
    }
}
