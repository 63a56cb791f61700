//! A store that pulls for the APIs' clients asks only the hosts that it may.

use baton_store::{Base, ErrorKind, ModelSettings, Recipe};

use crate::{
    fixture::{Machine, REPO, assert_fails, quietly},
    server::{Reply, Server},
};

fn confined(server: &Server, hosts: &[&str]) -> Machine {
    let mut machine = Machine::using(server);
    machine.options.pull_hosts = Some(hosts.iter().map(|host| host.parse().unwrap()).collect());
    machine
}

#[test]
fn a_name_reaches_another_host_only_if_that_is_allowed_or_the_user_typed_it() {
    let [usual, other] = [(); 2].map(|()| Server::start(|_| Reply::status(404)));
    let (name, store) = (format!("{}/team/model", other.url), confined(&usual, &[]).store());
    let recipe = Recipe { from: Base::Name(name.clone()), settings: ModelSettings::default() };
    let help = other.url.replace("http://", "--allow-pull ");
    assert_fails(store.pull(&name, &mut quietly), ErrorKind::Denied, &help);
    assert_fails(store.create("mine", recipe, &mut quietly), ErrorKind::Denied, &help);
    assert_eq!(other.requests("").len(), 0);

    assert_fails(store.obtain(&name, &mut quietly), ErrorKind::NotFound, "has no model");
    for host in [&*other.url, "*"] {
        assert_fails(confined(&usual, &[host]).pull(&name), ErrorKind::NotFound, "has no model");
    }
    assert_eq!(other.requests("").len(), 3);
}

#[test]
fn neither_a_redirect_nor_a_challenge_nor_a_next_page_leads_elsewhere() {
    let other = Server::start(|_| Reply::status(404));
    let there = other.url.clone();
    let usual = Server::start(move |request| match &request.path {
        path if path.contains("/moved/") => Reply::status(307).header("location", &there),
        path if path.contains("/locked/") => {
            Reply::status(401).header("www-authenticate", format!("Bearer realm=\"{there}\""))
        }
        path if path.contains("/revision/") => Reply::ok(r#"{"sha": "abc"}"#),
        _ => Reply::ok("[]").header("link", format!("<{there}>; rel=\"next\"")),
    });
    for (asked, name) in ["moved", "locked", &format!("hf.co/{REPO}")].into_iter().enumerate() {
        assert_fails(confined(&usual, &[]).pull(name), ErrorKind::Denied, "may not pull from");
        assert_eq!(other.requests("").len(), asked, "{name}");
        assert!(confined(&usual, &[&other.url]).pull(name).is_err());
        assert_eq!(other.requests("").len(), asked + 1, "{name}");
    }
}
