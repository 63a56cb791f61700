//! Decodes bytes that arrive in pieces, to the same text that `String::from_utf8_lossy` gives for the whole.

#[derive(Debug, Default)]
pub(super) struct Utf8Decoder {
    /// The start of a character.
    held: Vec<u8>,
}

impl Utf8Decoder {
    pub fn push(&mut self, bytes: &[u8], text: &mut String) {
        self.held.extend_from_slice(bytes);
        let tail = self.held.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_complete = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let ready = self.held.len() - if may_complete { tail.len() } else { 0 };
        text.push_str(&String::from_utf8_lossy(&self.held[..ready]));
        self.held.drain(..ready);
    }

    pub fn finish(&mut self, text: &mut String) {
        text.push_str(&String::from_utf8_lossy(&self.held));
        self.held.clear();
    }
}
