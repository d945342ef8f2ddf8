use super::*;
use crate::model::pod::Pod;
use proptest::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

fn read(container: Value) -> Command<'static> {
    let json = Box::leak(Box::new(json!({"spec": {"containers": [container]}})));
    let pod = Box::leak(Box::new(Pod::deserialize(&*json).unwrap()));
    Command::read(pod.default_container().unwrap(), [("N", "2"), ("ROLLCALL_RAY_ARGS", "-a 1")])
}

/// The programs, with `|` between words and `?` before one that is not certain to run.
fn programs(command: &[&str]) -> String {
    let show = |program: &Program| {
        let words = [std::slice::from_ref(&program.name), &program.arguments].concat().join("|");
        if program.is_certain { words } else { format!("?{words}") }
    };
    Vec::from_iter(read(json!({"command": command})).programs.iter().map(show)).join(" ")
}

#[test]
fn wrappers_and_kubelet_references_are_followed() {
    for (command, expected) in [
        (&["/bin/a", "$(N)", "$$(N)", "$(M)", "$N"][..], "a|2|$(N)|$(M)|$N"),
        (&["tini", "--", "env", "A=1", "timeout", "1h", "uv", "run", "a", "b"], "a|b"),
        (&["python3.12", "-u", "-m", "a.b", "-m", "c"], "a.b|-m|c"),
        (&["uv", "run", "--extra", "b", "--no-sync", "-p", "python3", "a", "c"], "a|c"),
        (&["conda", "run", "-n", "b", "--no-capture-output", "a"], "a"),
        (&["python", "-W", "ignore", "-m", "a.b", "c"], "a.b|c"),
        (&["python", "/bin/a", "b"], "a|b"),
        (&["python", "-c", "a"], "python|-c|a"),
        (&["python", "a.py", "-m", "c"], "python|a.py|-m|c"),
        (&["ray", "symmetric-run", "$(ROLLCALL_RAY_ARGS)", "--", "a"], "a ray|symmetric-run|-a|1|--|a"),
        (&["bash", "-euo", "pipefail", "-lc", "a; b"], "a b"),
        (&["bash", "--norc", "a.sh", "-c", "b"], "bash|--norc|a.sh|-c|b"),
    ] {
        assert_eq!(programs(command), expected);
    }
}

#[test]
fn a_script_is_read_as_a_shell_would() {
    for (script, expected) in [
        ("a 'b;c' \"d && $N\" e\\ f#g \\\n  h # i; j\nk", "a|b;c|d && 2|e f#g|h k"),
        ("cd x &&\n a 2>&1 >>log b | tee &>c & wait", "cd|x a|b tee wait"),
        ("A='1  2'; export B=$A; a $B \"$B\" '$B' ${N:-3} ${M:-3} $M $L", "a|1|2|1  2|$B|2|$?M:-3|$?|${L}"),
        ("N=3 a $N; b $N", "a|2 b|2"),
        ("a $(b; c) `d` $((N * (1 + 1))); A=(e f); g ${A[@]}", "a|$?|$?|$? g|$?"),
        ("if a; then N=3; b; fi; c $N", "?a ?b c|$?"),
        ("for N in 1 2; do a; done; b $N", "?a b|$?"),
        ("case $N in 1) a;; *) b;; esac; c", "?case|2|in|1 ?a ?* ?b c"),
        ("f() { a; }\nb", "f ?a b"),
        ("[ x ] && a && b; c || d; e", "[|x|] ?a ?b c ?d e"),
        ("a || exit 1; b; [ x ] && exec c; d", "a ?exit|1 b [|x|] ?c ?d"),
        (". ./a; b $N; N=3; c $N", "b|$? c|3"),
        ("a; cat <<END >f && b\nit's c\n END\nEND\nd", "a cat b d"),
        ("a <<-'A' 3<<\"B\"\n\tB\n\tA\nb\nB\nc <<< d; python - e <<E\nE", "a c python|-|e"),
        ("a; cat <<END\nb", ""),
        ("a; b 'c", ""),
    ] {
        assert_eq!(programs(&["sh", "-c", script]), expected, "{script}");
    }
}

#[test]
fn a_program_sees_the_variables_set_before_it_starts() {
    let env = json!([{"name": "A", "value": "$(N)$(B)"}, {"name": "B", "valueFrom": {}}]);
    let command = read(json!({"command": ["sh", "-c", "a; N=3 b; c; export N=4; d"], "env": env}));
    let values = command.programs.iter().map(|program| command.variable("N", Some(program)).unwrap());
    assert_eq!(Vec::from_iter(values), ["2", "3", "2", "4"]);
    assert_eq!(["A", "B", "C"].map(|name| command.variable(name, None)), [Some("2$(B)"), Some(UNKNOWN), None]);
}

#[test]
fn exponential_variable_expansion_is_bounded() {
    let script = format!("{}a $N", "N=$N$N;".repeat(100));
    let command = read(json!({"command": ["sh", "-c", script]}));
    assert!(command.programs[0].arguments[0].len() < 10_000 && known(&command.programs[0].arguments[0]).is_none());
}

#[test]
fn only_what_the_kubelet_would_expand_is_a_reference() {
    let found: Vec<_> = kubelet_references("$(A) $$(B) $$$(C) $((D + $(E))) $F ${G} $(h i) $(J").collect();
    assert_eq!(found, ["A", "C", "E"]);
}

proptest! {
    #![proptest_config(crate::base::test_settings::proptest_config())]

    #[test]
    fn arbitrary_scripts_are_read_without_panicking(script in "[-aN=é1 \n\\\\'\"`$(){}<>&|;#]{0,40}") {
        for program in read(json!({"command": ["sh", "-c", script]})).programs {
            Flags::parse(&program.arguments, Syntax::Own).has(&["--a"]);
            prop_assert!(!program.name.contains('/'));
        }
    }
}
