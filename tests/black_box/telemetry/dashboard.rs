use std::process::Command;

use super::{Split, text_of};
use crate::harness::{Home, Process, client, needed};

#[test]
fn a_browser_gets_the_page_and_any_other_client_a_line() {
    let (home, key) = (Home::new(), "a-cluster-key-that-nobody-may-see");
    let server = home.serve(&["--device", "none", "--api-key", "secret", "--cluster-key", key]);
    let get = |path| client().get(server.url(path));
    assert!(text_of(get("/")).starts_with("Baton "));
    let page = get("/").header("accept", "text/html,application/xhtml+xml,*/*;q=0.8").send().unwrap();
    assert!(page.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'self'"));
    assert!(page.text().unwrap().contains("dashboard/main.js"));

    assert_eq!(get("/baton/activity").send().unwrap().status(), 401);
    let activity = text_of(get("/baton/activity").bearer_auth("secret"));
    assert!(
        activity.contains(&server.cluster) && activity.contains("listening") && !activity.contains(key),
        "{activity}"
    );
}

/// `tests/dashboard/browse.js` has the steps. It leaves screenshots in `target/tmp/dashboard`.
#[test]
#[ignore = "needs Node, the packages of tests/dashboard, and Chromium named by BATON_TEST_CHROMIUM"]
fn in_a_browser_it_shows_a_split_model_chats_and_shows_a_worker_leaving() {
    let split = Split::start(["desk", "<b>attic</b>"], &["--api-key", "open-sesame", "--ctx", "160"], [&[], &[]]);
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dashboard/browse.js")).envs([
        ("CHROMIUM", needed("BATON_TEST_CHROMIUM")),
        ("PAGE", split.server.url("/")),
        ("API_KEY", "open-sesame".into()),
        ("ATTIC_PID", split.workers[1].id().to_string()),
        ("SCREENSHOTS", concat!(env!("CARGO_TARGET_TMPDIR"), "/dashboard").into()),
    ]);
    Process::start(&mut node).finish().success();
}
