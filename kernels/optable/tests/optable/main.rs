//! The table covers what it claims, and fails the backends that it should.

mod coverage;
mod wrong_backends;
