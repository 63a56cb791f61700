//! Which hosts a download may ask, when a client of the APIs chose the model.

use std::str::FromStr;

use reqwest::Url;

use super::http::{base_url, host_of};
use crate::{Error, ErrorKind, Result, StoreOptions};

/// Endings of names that only a private network knows.
const PRIVATE: [&str; 7] = [".localhost", ".local", ".internal", ".lan", ".home", ".home.arpa", ".localdomain"];

/// `HOST` on the ports of HTTP and HTTPS, `HOST:PORT`, `*.DOMAIN`, or `*` for all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern {
    host: String,
    port: Option<u16>,
}

impl FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<HostPattern, &'static str> {
        let text = text.trim();
        if text == "*" {
            return Ok(HostPattern { host: text.into(), port: None });
        }
        let (star, rest) = text.strip_prefix("*.").map_or(("", text), |domain| ("*.", domain));
        let read = |url: Url| {
            let host = url.host_str().filter(|host| !host.contains('*') && url.path() == "/")?;
            Some(HostPattern { host: format!("{star}{host}"), port: own_port(&url) })
        };
        base_url(rest).and_then(read).ok_or("it must be HOST, HOST:PORT, *.DOMAIN or *")
    }
}

impl HostPattern {
    fn covers(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default();
        match self.host.strip_prefix('*') {
            Some("") => true,
            Some(domain) => host.ends_with(domain) && self.port == own_port(url),
            None => host == self.host && self.port == own_port(url),
        }
    }
}

fn own_port(url: &Url) -> Option<u16> {
    url.port().filter(|port| ![80, 443].contains(port))
}

/// `None` for a download that the machine's own user asked for, which may go anywhere.
pub(super) struct Reach(Option<Allowed>);

struct Allowed {
    /// The hub and the registry.
    servers: Vec<Url>,
    hosts: Vec<HostPattern>,
}

impl Reach {
    pub fn of(options: &StoreOptions) -> Reach {
        let servers = [&options.hub_endpoint, &options.registry].into_iter().filter_map(|url| base_url(url)).collect();
        Reach(options.pull_hosts.clone().map(|hosts| Allowed { servers, hosts }))
    }

    /// For the server that a model's name leads to.
    pub fn check_server(&self, url: &Url) -> Result<()> {
        if self.allows(url) { Ok(()) } else { Err(refusal(url, "")) }
    }

    /// For where a server sends us on to: a redirect, a token's issuer, or a list's next page.
    ///
    /// The names of the big servers' stores change too often to be listed. A machine of this network gets no request
    /// by way of such a name, unless it has a trusted certificate for it.
    pub fn check_referral(&self, url: &Url, from: &Url) -> Result<()> {
        let is_public = |name: &str| name.contains('.') && !PRIVATE.iter().any(|ending| name.ends_with(ending));
        let is_store = url.scheme() == "https"
            && url.port().is_none()
            && url.domain().is_some_and(|name| is_public(name.trim_end_matches('.')));
        match is_store || self.allows(url) {
            true => Ok(()),
            false => Err(refusal(url, &format!(", where {} sent it", host_of(from)))),
        }
    }

    fn allows(&self, url: &Url) -> bool {
        self.0.as_ref().is_none_or(|Allowed { servers, hosts }| {
            servers.iter().any(|server| server.origin() == url.origin()) || hosts.iter().any(|host| host.covers(url))
        })
    }
}

fn refusal(url: &Url, how: &str) -> Error {
    let host = host_of(url);
    Error::new(ErrorKind::Denied, format!("this server may not pull from {host}{how}"))
        .help(format!("start it with --allow-pull {host}, or run `baton pull` on its machine"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each URL may be named, and whether it may be referred to. Nothing is sent.
    #[test]
    fn only_listed_hosts_can_be_named_and_only_public_ones_referred_to() {
        let hosts = ["NAS:5000", "http://box/", "*.corp.test"].map(|host| host.parse().unwrap()).into();
        let hub_endpoint = "https://hub.test".into();
        let reach = Reach::of(&StoreOptions { pull_hosts: Some(hosts), hub_endpoint, ..StoreOptions::default() });
        let listed = ["https://hub.test/a", "http://nas:5000", "https://box", "https://a.b.corp.test"];
        let public =
            ["https://cdn.test", "https://badcorp.test", "https://hub.test.other.test", "https://box@cdn.test"];
        let others = [
            "http://hub.test",
            "https://nas",
            "http://box:22",
            "https://cdn.test:8443",
            "https://127.0.0.1",
            "https://0x7f.1",
            "https://[::1]",
            "https://localhost.",
            "https://printer.lan.",
        ];
        for (urls, expected) in [(&listed[..], [true, true]), (&public, [false, true]), (&others, [false, false])] {
            for url in urls.iter().map(|url| Url::parse(url).unwrap()) {
                assert_eq!(
                    [reach.check_server(&url).is_ok(), reach.check_referral(&url, &url).is_ok()],
                    expected,
                    "{url}"
                );
            }
        }
        for text in ["", "a b", "a*b", "nas/team", "nas:port", "ftp://nas"] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}
