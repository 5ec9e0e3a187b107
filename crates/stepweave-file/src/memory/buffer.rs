//! Collects a body or a result within the budget for memory.
//!
//! A vector that doubles takes up to three times its contents. So what has a known length gets one allocation of that
//! length. The rest is collected in blocks, which are joined once.

use std::ops::Deref;

use stepweave::unstable::memory::{MemoryError, Reservation, Wait};

const MIN_BLOCK: usize = 4 << 10;
const MAX_BLOCK: usize = 512 << 10;

/// Bytes that are still arriving.
pub struct Buffer {
    blocks: Vec<Vec<u8>>,
    length: usize,
    /// How much of the reservation the blocks have a claim on.
    claimed: usize,
    reservation: Reservation,
    wait: Wait,
}

/// Bytes, with the reservation that counts them.
pub struct HeldBytes {
    pub(crate) bytes: Vec<u8>,
    pub(crate) reservation: Reservation,
}

impl Buffer {
    /// An empty buffer, which uses whatever `reservation` holds before it asks for more.
    pub fn new(reservation: Reservation, wait: Wait) -> Self {
        Self { blocks: Vec::new(), length: 0, claimed: 0, reservation, wait }
    }

    /// How many bytes it has.
    pub fn length(&self) -> usize {
        self.length
    }

    /// Leaves this much of the reservation to something else, until the buffer is finished.
    pub(crate) fn set_aside(&mut self, bytes: usize) {
        self.claimed += bytes;
    }

    /// Makes room for the whole, if its length is known. Call it first.
    ///
    /// # Errors
    ///
    /// If the memory is refused.
    pub async fn expect(&mut self, length: usize) -> Result<(), MemoryError> {
        self.claim(length).await?;
        self.blocks.push(Vec::with_capacity(length));
        Ok(())
    }

    /// Adds bytes at the end.
    ///
    /// # Errors
    ///
    /// If the memory is refused.
    pub async fn push(&mut self, mut bytes: &[u8]) -> Result<(), MemoryError> {
        while !bytes.is_empty() {
            if self.blocks.last().is_none_or(|block| block.len() == block.capacity()) {
                let size = (self.length / 4).max(bytes.len()).clamp(MIN_BLOCK, MAX_BLOCK);
                // The second half is for the join. Until then it covers a connection's buffers and a decoder's window.
                self.claim(2 * size).await?;
                self.blocks.push(Vec::with_capacity(size));
            }
            let Some(block) = self.blocks.last_mut() else { continue };
            let (fitting, rest) = bytes.split_at(bytes.len().min(block.capacity() - block.len()));
            block.extend_from_slice(fitting);
            self.length += fitting.len();
            bytes = rest;
        }
        Ok(())
    }

    /// Gives the bytes in one piece.
    ///
    /// # Errors
    ///
    /// If more came than was [expected](Self::expect), and the memory to join it is refused.
    pub async fn finish(mut self) -> Result<HeldBytes, MemoryError> {
        let bytes = if self.blocks.len() > 1 {
            let needed = self.blocks.iter().map(Vec::capacity).sum::<usize>() + self.length;
            self.claim(needed.saturating_sub(self.claimed)).await?;
            let mut whole = Vec::with_capacity(self.length);
            for block in self.blocks {
                whole.extend_from_slice(&block);
                // Copying all of a large body takes tens of milliseconds.
                if block.len() == MAX_BLOCK {
                    tokio::task::yield_now().await;
                }
            }
            whole
        } else {
            self.blocks.pop().unwrap_or_default()
        };
        self.reservation.resize(bytes.capacity());
        Ok(HeldBytes { bytes, reservation: self.reservation })
    }

    async fn claim(&mut self, bytes: usize) -> Result<(), MemoryError> {
        self.claimed = self.claimed.saturating_add(bytes);
        self.reservation.grow(self.claimed.saturating_sub(self.reservation.bytes()), self.wait).await
    }
}

impl Deref for HeldBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl AsRef<[u8]> for HeldBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
