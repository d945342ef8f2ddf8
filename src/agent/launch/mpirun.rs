//! Finds the `mpirun` that the user called. Only that program knows the path of its `prterun`, which may be compiled
//! in.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

/// Returns the program and its `argv[0]`. `called_as` is the `argv[0]` that `mpirun` passed to `prterun`.
pub fn find(called_as: &Path) -> Option<(PathBuf, OsString)> {
    // Such as `mpiexec`, or Debian's `mpirun.openmpi`.
    let tool = env::var_os("OMPI_TOOL_NAME")?;
    let program = find_in_installation(Path::new(&env::var_os("OMPI_LIBDIR_LOC")?), &tool);
    // An absolute path tells Open MPI that it is installed at the same path on the workers, and `mpirun` passes that on
    // to `prterun`.
    let name = if called_as.is_absolute() { program.clone().into() } else { tool };
    Some((program, name))
}

/// Returns the `tool` in the `bin` directory nearest to the installation's `lib`. Falls back to the bare name, to be
/// looked up in `PATH`.
fn find_in_installation(lib: &Path, tool: &OsStr) -> PathBuf {
    let mut candidates = lib.ancestors().map(|prefix| prefix.join("bin").join(tool));
    candidates.find(|candidate| candidate.is_file()).unwrap_or_else(|| tool.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn the_tool_of_the_same_installation_is_found_in_each_layout() {
        let root = tempfile::tempdir().unwrap();
        let path = |path: &str| root.path().join(path);
        for bin in ["usr/bin", "usr/local/bin", "usr/lib64/openmpi/bin"] {
            fs::create_dir_all(path(bin)).unwrap();
            fs::write(path(bin).join("tool"), "").unwrap();
        }
        for (lib, bin) in [
            ("usr/local/lib", "usr/local/bin"),
            ("usr/lib/x86_64-linux-gnu/openmpi/lib", "usr/bin"),
            ("usr/lib64/openmpi/lib", "usr/lib64/openmpi/bin"),
        ] {
            assert_eq!(find_in_installation(&path(lib), "tool".as_ref()), path(bin).join("tool"));
        }
        assert_eq!(find_in_installation(&path("elsewhere/lib"), "tool".as_ref()), Path::new("tool"));
    }
}
