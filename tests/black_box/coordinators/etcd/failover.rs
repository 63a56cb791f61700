//! Leaders and members of etcd that die, freeze and are cut off.

use baton_client::{Client, Options};
use serde_json::Value;

use super::{Etcd, coordinator, leads, take_leader};
use crate::{
    completion::{Stream, complete, post, request, text},
    coordinators::{HALF, assert_loaded_once, join, layout},
    grpc::{all, resuming},
    harness::{Home, Process, Server, client, eventually},
};

/// Asks until the answer comes, as a client does that honours status 503.
fn answer(server: &Server) -> String {
    let reply = eventually("an answer", || Some(post(server, &request(&[5, 6, 7], 8))).filter(|r| r.status() != 503));
    text(&serde_json::from_str(&reply.text().unwrap()).unwrap()).into()
}

fn worker_state(server: &Server, name: &str) -> Value {
    let status = server.status();
    let worker = status["workers"].as_array().and_then(|all| all.iter().find(|worker| worker["name"] == name));
    worker.map_or(Value::Null, |worker| worker["state"].clone())
}

#[test]
#[ignore = "needs BATON_TEST_ETCD"]
fn requests_outlive_a_killed_leader_a_frozen_one_and_a_killed_member() {
    let (mut etcd, home) = (Etcd::plain(3), Home::new());
    let key = home.run(&["key"]).success().trim().to_owned();
    let mut servers: Vec<_> = (0..3).map(|_| coordinator(&home, &etcd.urls, &["--cluster-key", &key])).collect();
    let first = take_leader(&mut servers);
    // One is pointed to the leader by a follower. The other is given only the address that is about to die.
    let workers = [("a", &servers[0].cluster), ("b", &first.cluster)].map(|(name, address)| {
        home.start(&[&["worker", "--join", address, "--name", name, "--cluster-key", &key], &HALF[..]].concat())
    });
    servers[0].wait_until_ready();
    let (before, expected) = (layout(&first), answer(&first));
    assert_eq!(answer(&servers[0]), expected);
    etcd.wait_for_state("outline");

    drop(first);
    assert_eq!(answer(&servers[0]), expected);

    let frozen = take_leader(&mut servers);
    frozen.process.signal("STOP");
    assert_eq!(answer(&servers[0]), expected);
    frozen.process.signal("CONT");
    eventually("it to step down", || (!leads(&frozen)).then_some(()));
    assert_eq!(answer(&frozen), expected);

    // Both coordinators use the first member. An election shows that they have found another.
    etcd.members[0] = None;
    assert_eq!(answer(&frozen), expected);
    let last = servers.remove(0);
    last.process.signal("TERM");
    last.process.finish().success();
    assert_eq!((answer(&frozen), layout(&frozen)), (expected, before));
    assert_loaded_once(&workers);
}

/// The first coordinator knows only a member that then freezes, so that only a worker can tell it of its successor.
fn a_leader_without_etcd_serves_until_it_is_replaced(
    home: &Home,
    flags: &[&str],
    join: impl FnOnce(&Server) -> Vec<Process>,
) {
    let etcd = Etcd::plain(3);
    let first = coordinator(home, &etcd.urls[..1], flags);
    first.process.wait_for("leading from");
    let second = coordinator(home, &etcd.urls[1..], flags);
    second.process.wait_for("following the");
    let workers = join(&first);
    second.wait_until_ready();
    let expected = answer(&first);
    // By then the first has also told its workers of the second.
    etcd.wait_for_state("outline");

    second.process.signal("STOP");
    etcd.members[0].as_ref().unwrap().signal("STOP");
    let leader_key = format!("--endpoints {} get /baton/office/leader", etcd.urls[1]);
    let is_vacant = || {
        let outcome = Process::start(&mut super::tool("etcdctl", home, &leader_key)).finish();
        (outcome.code == Some(0) && outcome.stdout.is_empty()).then_some(())
    };
    eventually("its lease to run out", is_vacant);
    assert!(answer(&first) == expected && leads(&first));

    second.process.signal("CONT");
    first.process.wait_for("a worker obeys a later leader");
    assert!(answer(&first) == expected && answer(&second) == expected);
    assert!(leads(&second) && !leads(&first));
    assert_loaded_once(&workers);
}

#[test]
#[ignore = "needs BATON_TEST_ETCD"]
fn workers_that_joined_leave_a_leader_that_has_lost_etcd() {
    let home = Home::new();
    let workers = |first: &Server| ["a", "b"].map(|name| join(&home, &first.cluster, name)).into();
    a_leader_without_etcd_serves_until_it_is_replaced(&home, &[], workers);
}

#[test]
#[ignore = "needs BATON_TEST_ETCD"]
fn a_worker_that_two_leaders_dial_obeys_the_later() {
    let home = Home::new();
    let (worker, address) = home.worker(&["--device", "reference"]);
    a_leader_without_etcd_serves_until_it_is_replaced(&home, &["--workers", &address], |_| vec![worker]);
}

#[test]
#[ignore = "needs BATON_TEST_ETCD"]
fn a_follower_passes_on_keys_streams_and_cancellation_and_a_reply_outlives_the_leader() {
    let (etcd, home) = (Etcd::plain(1), Home::new());
    let leader = coordinator(&home, &etcd.urls, &[]);
    let _workers = ["a", "b"].map(|name| join(&home, &leader.cluster, name));
    leader.wait_until_ready();
    let guarded = coordinator(&home, &etcd.urls, &["--api-key", "sesame"]);
    let status = |key| client().get(guarded.url("/api/ps")).bearer_auth(key).send().unwrap().status();
    assert_eq!([status("wrong"), status("sesame")], [401, 200]);
    drop(guarded);

    let (follower, body) = (coordinator(&home, &etcd.urls, &[]), request(&[5, 6, 7], 20));
    assert_eq!(Stream::start(&follower, &body).finish().unwrap(), text(&complete(&leader, &body)));
    drop(Stream::start(&follower, &request(&[5], 1000)));
    let idle =
        eventually("the end", || Some(leader.status()["models"][0].clone()).filter(|model| model["running"] == 0));
    assert!(idle["pages"]["cached"].as_u64().unwrap() < 1000 / 32, "it ran to its end: {idle}");

    etcd.wait_for_state("outline");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = Client::connect(&follower.grpc, Options::default()).await.unwrap();
        let expected = all(client.chat(resuming::long_chat())).await.unwrap();
        let missing = baton_client::v1::ChatRequest { model: "absent".into(), ..resuming::long_chat() };
        assert_eq!(client.chat(missing).await.unwrap_err().code(), baton_client::Code::NotFound);
        let mut reply = client.chat(resuming::long_chat()).await.unwrap();
        let mut pieces = vec![reply.next().await.unwrap().unwrap()];
        drop(leader);
        pieces.extend(all(async { Ok(reply) }).await.unwrap());
        assert_eq!(resuming::essence(pieces), resuming::essence(expected));
    });
    assert!(leads(&follower), "the reply must have needed the next leader");
}

#[test]
#[ignore = "needs BATON_TEST_ETCD"]
fn own_devices_serve_any_leader_and_a_pause_outlives_the_leader_and_the_workers_disk() {
    let (etcd, homes) = (Etcd::plain(1), [Home::new(), Home::new(), Home::new(), Home::new()]);
    let first = coordinator(&homes[0], &etcd.urls, &[]);
    first.process.wait_for("leading from");
    let second = coordinator(&homes[1], &etcd.urls, &["--device", "reference"]);
    first.wait_until_ready();
    let expected = answer(&first);
    let worker = join(&homes[2], &second.cluster, "attic");
    eventually("the worker", || (worker_state(&second, "attic") == "ready").then_some(()));
    second.command(&homes[1], &["pause", "attic"]).success();
    etcd.wait_for_state("\"paused\": true");

    drop((first, worker));
    assert_eq!(answer(&second), expected);
    let _fresh = join(&homes[3], &second.cluster, "attic");
    eventually("the pause", || (worker_state(&second, "attic") == "paused").then_some(()));
}

#[test]
#[ignore = "needs BATON_TEST_ETCD"]
fn workers_obey_a_leader_whose_etcd_has_gone_back_in_time() {
    let (etcd, home) = (Etcd::plain(1), Home::new());
    (0..10).for_each(|_| drop(etcd.control("put later revision").success()));
    let first = coordinator(&home, &etcd.urls, &[]);
    let workers = ["a", "b"].map(|name| join(&home, &first.cluster, name));
    first.wait_until_ready();
    let (expected, address) = (answer(&first), first.cluster.clone());
    let cluster = etcd.control("get --print-value-only /baton/office/cluster").success();
    drop((first, etcd));

    // As from an old snapshot: the same cluster at a lower revision.
    let restored = Etcd::plain(1);
    restored.control(&format!("put /baton/office/cluster {cluster}")).success();
    let second = coordinator(&home, &restored.urls, &["--cluster-listen", &address]);
    second.process.wait_for("renumbering the cluster");
    assert_eq!(answer(&second), expected);
    drop(workers);
}
