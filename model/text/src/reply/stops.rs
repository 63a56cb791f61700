//! Ends a text at the first stop string.

#[derive(Debug)]
pub(super) struct Stops {
    strings: Vec<String>,
    /// The end of the text so far, which could be the start of a stop string.
    held: String,
    hit: Option<String>,
}

impl Stops {
    pub fn new(strings: &[String]) -> Self {
        let strings = strings.iter().filter(|string| !string.is_empty()).cloned().collect();
        Self { strings, held: String::new(), hit: None }
    }

    pub fn hit(&self) -> Option<&str> {
        self.hit.as_deref()
    }

    pub fn contains(&self, text: &str) -> bool {
        self.strings.iter().any(|string| string == text)
    }

    pub fn stop_at(&mut self, string: &str) {
        self.hit.get_or_insert_with(|| string.to_owned());
    }

    /// Returns the text that is now known to come before any stop. The string that ends first wins, since that is the
    /// one seen when text arrives a character at a time.
    pub fn push(&mut self, text: &str) -> String {
        if self.hit.is_some() {
            return String::new();
        }
        self.held.push_str(text);
        let found = self.strings.iter().filter_map(|string| Some((self.held.find(string.as_str())?, string)));
        if let Some((start, string)) = found.min_by_key(|&(start, string)| (start + string.len(), start)) {
            self.hit = Some(string.clone());
            self.held.truncate(start);
            return self.release();
        }
        let mut starts = self.held.char_indices().map(|(start, _)| start);
        let undecided = starts.find(|&start| self.strings.iter().any(|string| string.starts_with(&self.held[start..])));
        self.held.drain(..undecided.unwrap_or(self.held.len())).collect()
    }

    pub fn release(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}
