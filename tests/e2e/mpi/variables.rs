//! The environment variables that an MPI rank receives.

use super::*;

/// Each rank prints one line. A value that may contain arbitrary bytes is shown in Base64.
const RANK: &str = r#"
text=$(printf %s "$TEXT" | base64 -w0)
dotted=$(tr '\0' '\n' </proc/$$/environ | grep '^a\.b=')
echo "index=$LWS_WORKER_INDEX host=$HOSTNAME gpus=$NVIDIA_VISIBLE_DEVICES only=$ONLY text=$text chosen=$CHOSEN" \
  "first=${PATH%%:*} $dotted"
"#;

/// `$0` is [`RANK`], and the other arguments are options for `mpirun`. The shell would drop `a.b`, so `env` sets it.
const LEADER: &str = r#"
export PATH="/tools:$PATH" TEXT="$(printf 'a "b" \047c\047 $HOME \\n\n\377\303')"
env a.b=secret mpirun "$@" sh -c "$0"
echo "mpirun ended with $?"
exec sleep infinity
"#;
/// The leader's `TEXT`.
const TEXT: &str = "YSAiYiIgJ2MnICRIT01FIFxuCv/D";

/// Open MPI forwards only the variables that it is told to.
fn options(mpi: &str) -> &'static str {
    match mpi {
        "mpich" | "intel" => "-genv CHOSEN explicit",
        _ => "-x CHOSEN=explicit -x ONLY -x TEXT -x PATH -x a.b",
    }
}

fn with_variables(mut template: Value, variables: &[(&str, &str)]) -> Value {
    let variables = variables.iter().map(|(name, value)| json!({"name": name, "value": value}));
    template["spec"]["containers"][0]["env"] = variables.collect();
    template
}

fn start_group(ns: &Sandbox, lws: &str, mpi: &str, options: &str) {
    let command = [vec!["sh", "-c", LEADER, RANK], options.split(' ').collect()].concat();
    let leader = template(&image(mpi), &command, json!({"rollcall.dev/frameworks": "mpi"}));
    // Open MPI puts a variable like the last on its daemon's command line.
    let own = [("NVIDIA_VISIBLE_DEVICES", "leaders"), ("ONLY", "secret"), ("OMPI_MCA_unknown", "secret")];
    ns.create_leaders(lws, 1, 3, with_variables(leader, &own));
    let worker = template(&image(mpi), SLEEP, json!({}));
    let own = [("NVIDIA_VISIBLE_DEVICES", "workers"), ("CHOSEN", "workers")];
    ns.create_workers(&format!("{lws}-0"), with_variables(worker, &own));
}

fn finished_log(ns: &Sandbox, lws: &str) -> String {
    let log = until("mpirun to end", || ns.logs(&format!("{lws}-0"), "main"), |log| log.contains("mpirun ended"));
    assert_has(&log, &["mpirun ended with 0"]);
    log
}

#[test]
fn a_rank_keeps_its_pods_environment_and_inherits_other_variables_from_the_launcher() {
    let ns = Sandbox::restricted("rank-variables");
    for mpi in MPIS {
        start_group(&ns, mpi, mpi, options(mpi));
    }
    start_group(&ns, "limited", "mpich", "-genvnone");

    for mpi in MPIS {
        let log = finished_log(&ns, mpi);
        // Intel's `mpirun` is itself a shell script, which drops the name before any rank starts.
        let dotted = if mpi == "intel" { "" } else { "a.b=secret" };
        for (index, suffix, gpus) in [(0, "", "leaders"), (1, "-1", "workers"), (2, "-2", "workers")] {
            let own = format!("index={index} host={mpi}-0{suffix} gpus={gpus}");
            assert_has(&log, &[&format!("{own} only=secret text={TEXT} chosen=explicit first=/tools {dotted}\n")]);
        }
    }
    assert_has(&finished_log(&ns, "limited"), &["index=1 host=limited-0-1 gpus=workers only= text= chosen=workers"]);

    let is_exec =
        |request: &Value| request["objectRef"]["namespace"] == ns.name && request["objectRef"]["subresource"] == "exec";
    let execs: Vec<_> = API.requests().into_iter().filter(is_exec).collect();
    assert!(execs.len() >= 2 * MPIS.len(), "{execs:?}");
    for request in execs {
        assert!(!text(&request["requestURI"]).contains("secret"), "{request}");
    }
}

#[test]
fn the_launcher_has_the_remote_shell_variable_that_horovod_reads() {
    let ns = Sandbox::restricted("horovod");
    let launcher = template(IMAGE, &["sh", "-c", "$OMPI_MCA_plm_rsh_agent j-worker-1 hostname; env"], json!({}));
    ns.create(&small_job("j", launcher, template(IMAGE, SLEEP, json!({}))));
    assert_has(&ns.outcome("j").1, &["j-worker-1\n", "\nOMPI_MCA_plm_rsh_agent=/etc/mpi/kubexec.sh\n"]);
}
