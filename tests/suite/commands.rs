//! `rollcall certs`, `rollcall completions`, and how `rollcall serve` fails to start.

use crate::support::*;
use std::{
    fs,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
    time::Instant,
};

/// Asserts that the command exits with 1, and prints one line that contains all the `fragments`.
#[track_caller]
fn fails_with_one_line(command: &mut Command, fragments: &[&str]) {
    let output = output_with_timeout(command);
    assert_eq!(output.code, Some(1), "{output:?}");
    assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
    assert_has(&output.stderr, fragments);
}

/// Kills the program after a timeout, in case a server starts that should have failed.
fn output_with_timeout(command: &mut Command) -> Output {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let deadline = Instant::now() + wait_timeout() / 2;
    until("the program to end", || child.try_wait().unwrap(), |status| status.is_some() || Instant::now() > deadline);
    child.kill().unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn certs_keeps_its_ca_and_its_keys_private() {
    let certs = Certs::new();
    let read = |name: &str| fs::read(certs.file(name)).unwrap();
    let ca = read("ca.crt");
    let first = read("tls.crt");
    fs::set_permissions(certs.file("tls.key"), PermissionsExt::from_mode(0o644)).unwrap();
    certs.renew();
    assert_eq!(read("ca.crt"), ca);
    assert_ne!(read("tls.crt"), first);
    for key in ["ca.key", "tls.key"] {
        assert_eq!(fs::metadata(certs.file(key)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(fs::read_dir(certs.dir()).unwrap().count(), 4);
}

#[test]
fn certs_never_replaces_a_ca_that_it_cannot_use() {
    let certs = Certs::new();
    let ca = fs::read(certs.file("ca.crt")).unwrap();
    fs::copy(certs.file("tls.key"), certs.file("ca.key")).unwrap();
    fails_with_one_line(rollcall().args(["certs", "--dir"]).arg(certs.dir()), &["not the key of ca.crt"]);
    fs::remove_file(certs.file("ca.key")).unwrap();
    fails_with_one_line(rollcall().args(["certs", "--dir"]).arg(certs.dir()), &["ca.key is missing"]);
    assert_eq!(fs::read(certs.file("ca.crt")).unwrap(), ca);
    let url = Output::of(rollcall().args(["certs", "--host", "https://a:1", "--dir"]).arg(certs.dir()), "");
    assert_has(&url.stderr, &["no scheme or port"]);
}

#[test]
fn serve_says_what_to_do_when_it_cannot_start() {
    let certs = Certs::new();
    let serve = |args: &[&str]| {
        let mut command = rollcall();
        command.arg("serve").args(args).env("ROLLCALL_CERT_DIR", certs.dir()).env("ROLLCALL_LISTEN", "127.0.0.1:0");
        command
    };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = listener.local_addr().unwrap().to_string();
    fails_with_one_line(&mut serve(&["--listen", &taken]), &[&taken, "in use", "with --listen"]);
    fails_with_one_line(&mut serve(&["--admin-listen", &taken]), &["with --admin-listen"]);
    fails_with_one_line(&mut serve(&["--cert-dir", "/nonexistent"]), &["/nonexistent/tls.crt", "rollcall certs"]);
    fails_with_one_line(&mut serve(&["--client-ca", "/dev/null"]), &["/dev/null", "--client-ca"]);
    fs::copy(certs.file("ca.key"), certs.file("tls.key")).unwrap();
    fails_with_one_line(&mut serve(&[]), &["tls.key is not the key of", "rollcall certs"]);
    fs::write(certs.file("tls.key"), "").unwrap();
    fails_with_one_line(&mut serve(&[]), &["tls.key holds no usable key"]);
}

#[test]
fn completions_offer_every_subcommand_except_agent() {
    let script = |shell| Output::of(rollcall().args(["completions", shell]), "");
    let offered = |words: &[&str]| {
        // Calls the completion function as Bash does when Tab is pressed after the last word.
        let tab = r#"COMP_WORDS=(rollcall "$@") COMP_CWORD=$#
            _rollcall rollcall "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"
            printf %s "${COMPREPLY[*]}""#;
        Output::of(Command::new("bash").args(["-s", "--"]).args(words), script("bash").success() + tab).success()
    };
    assert_eq!(offered(&[""]), "-h -V --help --version serve certs preview status logs stacks crds completions help");
    assert_eq!(offered(&["preview", "--str"]), "--strict");
    assert_eq!(offered(&["serve", "--agent"]), "--agent-image");

    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = script(shell).success();
        assert!(script.contains("cert-dir") && !script.contains("supervise"), "{script}");
    }
    assert_has(&script("csh").stderr, &["invalid value 'csh'", "bash"]);
}
