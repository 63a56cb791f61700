//! Why a call failed.

use std::{error::Error as StdError, iter};

use tonic::{Code, Status};

/// A failed call. It displays as a message for people, which may end with a line that starts `help: `.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: Code,
    message: String,
}

impl Error {
    /// The gRPC status code. A connection that cannot be made or that breaks is [`Code::Unavailable`].
    pub fn code(&self) -> Code {
        self.code
    }

    pub(crate) fn new(code: Code, message: impl Into<String>) -> Error {
        Error { code, message: message.into() }
    }

    pub(crate) fn late() -> Error {
        Error::from_status(late())
    }

    /// Whether another server, or this one later, may do better.
    pub(crate) fn may_pass(status: &Status) -> bool {
        (status.source().is_some() || status.code() == Code::Unavailable)
            && !status.metadata().contains_key("baton-final")
    }

    /// Only a status that the transport made up has a source.
    pub(crate) fn from_status(status: Status) -> Error {
        match status.source() {
            Some(cause) => Error::new(Code::Unavailable, format!("the connection failed: {}", root_cause(cause))),
            None => Error::new(status.code(), status.message()),
        }
    }
}

pub(crate) fn late() -> Status {
    Status::deadline_exceeded("the call's deadline has passed")
}

/// The outer errors of the transport say only that it was the transport.
pub(crate) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
