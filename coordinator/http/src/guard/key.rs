//! `--api-key`.

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::Response,
};

use crate::fault::{Fault, Result};

/// BLAKE3 hashes compare in constant time, and hide the key's length too.
#[derive(Clone, Copy)]
pub(crate) struct Key(blake3::Hash);

impl Key {
    pub fn new(key: &str) -> Key {
        Key(blake3::hash(key.trim().as_bytes()))
    }
}

pub(crate) async fn check_key(State(key): State<Key>, request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    // Agents may send a stale key in one header beside the right one in the other.
    let offered = [headers.get(header::AUTHORIZATION).and_then(bearer), headers.get("x-api-key").map(AsRef::as_ref)];
    if offered.iter().flatten().any(|offered| blake3::hash(offered.trim_ascii()) == key.0) {
        return Ok(next.run(request).await);
    }
    let problem = if offered == [None, None] { "this server wants an API key" } else { "the API key is wrong" };
    let help = "send the server's --api-key as `Authorization: Bearer KEY` or `x-api-key: KEY`";
    Err(Fault::new(StatusCode::UNAUTHORIZED, format!("{problem}\nhelp: {help}")))
}

fn bearer(value: &HeaderValue) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"bearer ";
    let (scheme, token) = value.as_bytes().split_at_checked(SCHEME.len())?;
    scheme.eq_ignore_ascii_case(SCHEME).then_some(token)
}
