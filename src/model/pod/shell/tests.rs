use super::{Context::*, Separator::*, *};

#[test]
fn each_command_has_its_arguments_its_context_and_the_operator_after_it() {
    let script = "set -e; trap 'kill $!' TERM
        a 2>&1 || test -e b && c | d
        if e; then f; elif { g; }; then while h; do i; done; fi; j";
    let commands = commands(script).unwrap();
    let found = commands.iter().filter(|command| !command.words.is_empty()).map(|command| {
        (Vec::from_iter(command.words.iter().map(|word| word.text())).join(","), command.context, command.separator)
    });
    let expected = [
        ("set,-e", TopLevel, End),
        ("trap,'kill $!',TERM", TopLevel, End),
        ("a", TopLevel, Or),
        ("test,-e,b", TopLevel, And),
        ("c", TopLevel, Pipe),
        ("d", TopLevel, End),
        ("e", Condition, End),
        ("f", Body, End),
        ("g", Condition, End),
        ("h", Condition, End),
        ("i", Body, End),
        ("j", TopLevel, End),
    ];
    assert_eq!(Vec::from_iter(found), expected.map(|(words, context, separator)| (words.into(), context, separator)));
}

#[test]
fn words_are_found_in_any_text_but_not_in_comments() {
    for (text, expected) in [
        ("a \\\n --b=1;c # d\ne", "a --b=1 c e"),
        ("echo 'step #1' && a --b", "echo 'step a --b"),
        ("bash -c '\n# a\nb --c # d\n'", "bash -c ' b --c '"),
        ("cat > a <<END\nit's b --c\nEND\nd", "cat a END it's b --c END d"),
        ("(cd a && b --c) | d run-$(date +%s)", "(cd a b --c d run-$(date +%s"),
    ] {
        assert_eq!(words(text).join(" "), expected);
    }
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    for (open, close) in [("$( ", ")"), ("( ", ")"), ("{ ", "; }"), ("if ", "; then b; fi"), ("${a:- ", "}")] {
        let unclosed = format!("{}needle", open.repeat(20_000));
        let script = format!("{unclosed} {}", close.repeat(20_000));
        assert!(commands(&script).is_some_and(|commands| !commands.is_empty()), "{open}");
        assert!(words(&script).contains(&"needle") && words(&unclosed).contains(&"needle"), "{open}");
    }
}
