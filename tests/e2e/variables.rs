//! The environment variables of a running container.

use crate::{support::objects::IMAGE, *};

#[test]
fn a_running_container_has_the_injected_environment_variables() {
    let ns = Sandbox::restricted("variables");
    let template =
        template(IMAGE, &["sh", "-c", "env; exec sleep infinity"], json!({"rollcall.dev/frameworks": "torch"}));
    ns.create_leaders("chat", 1, 2, template.clone());
    ns.create_workers("chat-0", template);
    let log = until("the variables", || ns.logs("chat-0-1", "main"), |log| log.contains("PET_NNODES"));
    assert_has(
        &log,
        &[
            "LWS_LEADER_ADDRESS=chat-0.chat.variables\n",
            "LWS_GROUP_SIZE=2\n",
            "LWS_WORKER_INDEX=1\n",
            "PET_NODE_RANK=1\n",
        ],
    );
}
