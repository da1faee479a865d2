//! How many messages fit a share of memory, judging by the recent ones. A wrong guess
//! costs only speed, since what does not fit in memory goes to a temporary file.

/// The largest of the last one to two times this many messages stands for the next.
const SIZE_MEMORY: u32 = 256;
/// The most that are asked for before any has been seen.
const FIRST_WINDOW: usize = 64;
/// Roughly what the gateway keeps about a message, wherever its body is.
const BOOKKEEPING_BYTES: u64 = 1024;

pub(super) struct Sizes {
    pub budget_bytes: u64,
    largest: [u64; 2],
    seen: u32,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { budget_bytes: u64::MAX, largest: [0; 2], seen: 0 }
    }
}

impl Sizes {
    pub fn saw(&mut self, bytes: u64) {
        self.seen = (self.seen + 1) % SIZE_MEMORY;
        if self.seen == 0 {
            self.largest = [0, self.largest[0]];
        }
        self.largest[0] = self.largest[0].max(bytes.max(1));
    }

    /// The size to expect of a message in a response. 0 until one has been seen.
    pub fn expected(&self) -> u64 {
        self.largest[0].max(self.largest[1])
    }

    pub fn bytes_for(&self, messages: usize) -> u64 {
        messages as u64 * (self.expected() + BOOKKEEPING_BYTES)
    }

    /// As many of `wanted` as memory allows, and at least one, so that every queue keeps moving.
    /// Powers of two keep a drifting share from resizing often.
    pub fn affordable(&self, wanted: usize) -> usize {
        let wanted = if self.expected() == 0 { wanted.min(FIRST_WINDOW) } else { wanted };
        match self.budget_bytes / self.bytes_for(1) {
            fit if fit >= wanted as u64 => wanted,
            fit => (1 << fit.max(1).ilog2()).min(wanted),
        }
    }

    /// How many messages it can keep track of, if their bodies are not in memory.
    pub fn trackable(&self) -> usize {
        usize::try_from(self.budget_bytes / BOOKKEEPING_BYTES).unwrap_or(usize::MAX)
    }
}
