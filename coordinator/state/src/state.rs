//! The stored state, and its form: JSON with a version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// It goes up when a field's meaning changes, not when one is added.
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The models on the command line, as they were written there.
    pub named: Vec<String>,
    /// The workers that are here, and the paused ones that are not.
    pub members: Vec<Member>,
    pub models: Vec<Model>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// Kept on the worker's own disk, so it changes when that is lost.
    pub identity: u64,
    pub paused: bool,
}

/// A model that is loaded, or that was named at start and has been stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub name: String,
    pub is_named: bool,
    /// In seconds. `None` if it stays.
    pub keep_alive: Option<u64>,
    /// When that runs out, in seconds since 1970. It is rounded up, so that requests cause few writes.
    pub expires: Option<u64>,
    /// `None` if it is stopped.
    pub plan: Option<Plan>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// A hash of the settings that it was made for. With others it is of no use.
    pub settings: String,
    /// By name, the id of each worker's process. One that has it still may hold its stages still.
    pub workers: BTreeMap<String, u64>,
    /// In the planner's own terms. If that can't read it, the model is planned anew.
    pub outline: serde_json::Value,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    state: T,
}

impl State {
    pub(crate) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(&Versioned { format: FORMAT, state: self }).expect("all of its keys are text")
    }

    /// The error says what is wrong with the bytes, and reads after their name.
    pub(crate) fn decode(bytes: &[u8]) -> Result<State, String> {
        let damaged = |cause| format!("is damaged ({cause})");
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        match serde_json::from_slice::<Versioned<serde_json::Value>>(json).map_err(damaged)? {
            Versioned { format: FORMAT, state } => serde_json::from_value(state).map_err(damaged),
            Versioned { format, .. } => Err(format!("has format {format}, and this version of Baton reads {FORMAT}")),
        }
    }
}
