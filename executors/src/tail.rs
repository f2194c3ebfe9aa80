//! The end of a stream of any length, in bounded memory.

#[derive(Clone, Debug)]
pub struct Tail {
    bytes: Vec<u8>,
    limit: usize,
    pushed: u64,
}

impl Default for Tail {
    /// Keeps more bytes than a result's 20,000 characters can take, so that no character is shown
    /// cut in two.
    fn default() -> Self {
        Self::new(80 << 10)
    }
}

impl Tail {
    /// Keeps the last `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            bytes: Vec::new(),
            limit,
            pushed: 0,
        }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.pushed += chunk.len() as u64;
        self.bytes
            .extend_from_slice(&chunk[chunk.len().saturating_sub(self.limit)..]);
        if self.bytes.len() > 2 * self.limit {
            self.bytes.drain(..self.bytes.len() - self.limit);
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.bytes.len().saturating_sub(self.limit)..]
    }

    /// How many bytes came before [`Self::bytes`].
    pub fn dropped(&self) -> u64 {
        self.pushed - self.bytes().len() as u64
    }

    /// The last `count` characters, and whether any came before them.
    pub fn last_chars(&self, count: usize) -> (String, bool) {
        let text = String::from_utf8_lossy(self.bytes());
        match text.char_indices().nth_back(count) {
            Some((at, dropped)) => (text[at + dropped.len_utf8()..].to_owned(), true),
            None => (text.into_owned(), false),
        }
    }
}
