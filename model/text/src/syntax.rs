//! How each family of models marks its reasoning and its tool calls, and how a template gives the family away.

/// The markers around reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReasoningSyntax {
    pub open: &'static str,
    pub close: &'static str,
}

pub(crate) const THINK_TAGS: ReasoningSyntax = ReasoningSyntax { open: "<think>", close: "</think>" };
pub(crate) const MISTRAL_THINK: ReasoningSyntax = ReasoningSyntax { open: "[THINK]", close: "[/THINK]" };
pub(crate) const HARMONY_ANALYSIS: ReasoningSyntax =
    ReasoningSyntax { open: "<|channel|>analysis<|message|>", close: "<|end|><|start|>assistant" };
/// What precedes the answer in gpt-oss.
pub(crate) const HARMONY_FINAL: &str = "<|channel|>final<|message|>";

impl ReasoningSyntax {
    pub fn detect(source: &str) -> Option<Self> {
        if source.contains("<|channel|>") {
            return Some(HARMONY_ANALYSIS);
        }
        [THINK_TAGS, MISTRAL_THINK].into_iter().find(|tags| source.contains(tags.open) || source.contains(tags.close))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallSyntax {
    /// `<tool_call>{"name": N, "arguments": {...}}</tool_call>`: Qwen 2.5 and 3, and models with no syntax of their own.
    Hermes,
    /// `{"name": N, "parameters": {...}}` as the whole reply.
    Llama,
    /// `<tool_call><function=N><parameter=K>V</parameter></function></tool_call>`: Qwen3-Coder, Qwen 3.5, Nemotron.
    QwenXml,
    /// `<tool_call>N<arg_key>K</arg_key><arg_value>V</arg_value></tool_call>`.
    Glm,
    /// `<minimax:tool_call><invoke name="N"><parameter name="K">V</parameter></invoke></minimax:tool_call>`.
    MiniMax,
    /// A name and a fenced JSON block between the tokens in `deepseek`.
    DeepSeek,
    /// `[TOOL_CALLS]N[ARGS]{...}`, with `[CALL_ID]ID` before the arguments in some models.
    Mistral { ids: bool },
    /// `[TOOL_CALLS][{"name": N, "arguments": {...}}]`: Mistral 7B and NeMo.
    MistralList,
    /// gpt-oss: a message on the commentary channel, addressed to `functions.N`.
    Harmony,
}

pub(crate) mod deepseek {
    pub const CALLS_BEGIN: &str = "<｜tool▁calls▁begin｜>";
    pub const CALLS_END: &str = "<｜tool▁calls▁end｜>";
    pub const CALL_BEGIN: &str = "<｜tool▁call▁begin｜>";
    pub const CALL_END: &str = "<｜tool▁call▁end｜>";
    pub const SEPARATOR: &str = "<｜tool▁sep｜>";
}

impl CallSyntax {
    /// The order matters, since several families share `<tool_call>`.
    pub fn detect(source: &str) -> Option<Self> {
        let signs: [(&[&str], Self); 10] = [
            (&["<|channel|>"], Self::Harmony),
            (&["<minimax:tool_call>"], Self::MiniMax),
            (&["<arg_key>"], Self::Glm),
            (&["<function=", "<parameter="], Self::QwenXml),
            (&[deepseek::CALLS_BEGIN, "```json"], Self::DeepSeek),
            (&["[TOOL_CALLS]", "[CALL_ID]"], Self::Mistral { ids: true }),
            (&["[TOOL_CALLS]", "[ARGS]"], Self::Mistral { ids: false }),
            (&["[TOOL_CALLS]"], Self::MistralList),
            (&["<tool_call>"], Self::Hermes),
            (&["<|start_header_id|>", "\"parameters\""], Self::Llama),
        ];
        let fits = |marks: &[&str]| marks.iter().all(|mark| source.contains(mark));
        signs.into_iter().find(|(marks, _)| fits(marks)).map(|(_, syntax)| syntax)
    }

    pub fn is_mistral(self) -> bool {
        matches!(self, Self::Mistral { .. } | Self::MistralList)
    }
}

/// Where a prompt leaves the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    /// At the start of its turn, free to reason first.
    Turn,
    /// Inside its reasoning.
    Reasoning,
    /// Past its reasoning.
    Answer,
}
