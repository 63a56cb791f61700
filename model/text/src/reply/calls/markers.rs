//! The markers of calls. Models mix the syntaxes that they have seen, so every family is read with all of them.

use crate::syntax::deepseek::{CALL_BEGIN, CALL_END, CALLS_BEGIN, CALLS_END, SEPARATOR};

pub const PYTHON_TAG: &str = "<|python_tag|>";
pub const FUNCTION: &str = "<function=";
pub const INVOKE: &str = "<invoke name=";
pub const CALL_ID: &str = "[CALL_ID]";
pub const ARGS: &str = "[ARGS]";
pub const FENCE: &str = "```";

/// These say that a call follows, and nothing else.
pub const OUTER_OPENERS: &[&str] = &["<tool_call>", "<minimax:tool_call>", "[TOOL_CALLS]", CALLS_BEGIN, CALL_BEGIN];
/// These hold the tool's name.
pub const INNER_OPENERS: &[&str] = &[FUNCTION, INVOKE];
pub const OUTER_CLOSERS: &[&str] = &["</tool_call>", "</minimax:tool_call>", CALLS_END];
pub const INNER_CLOSERS: &[&str] = &["</function>", "</invoke>", CALL_END];
pub const VALUE_CLOSERS: &[&str] = &["</parameter>", "</arg_value>"];

pub const PARAMETER: &str = "<parameter=";
pub const NAMED_PARAMETER: &str = "<parameter name=";
pub const ARG_KEY: &str = "<arg_key>";
pub const ARG_KEY_END: &str = "</arg_key>";
pub const ARG_VALUE: &str = "<arg_value>";

/// Whether a control token with this spelling has a part in some call.
pub fn is_marker(spelling: &str) -> bool {
    let others = &[SEPARATOR, CALL_ID, ARGS, PARAMETER, ARG_KEY, ARG_KEY_END, ARG_VALUE];
    [OUTER_OPENERS, INNER_OPENERS, OUTER_CLOSERS, INNER_CLOSERS, VALUE_CLOSERS, others]
        .iter()
        .any(|markers| markers.contains(&spelling))
}
