//! mimalloc, asked for an alignment only when it would not give it anyway.
//!
//! The `mimalloc` crate always asks, and mimalloc 3 then pads every size that is no power of two.
//! That moves a block of 96 bytes to the 112-byte class, and takes the slow path.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_long;

use libmimalloc_sys as mi;

/// Every block has this alignment, whatever its size.
const WORD: usize = align_of::<usize>();
/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: mi::mi_option_t = 15;
/// Each [`release`] starts the delay again, so it never runs out. With purging turned off instead,
/// a release would do nothing.
const AN_HOUR_MS: c_long = 3_600_000;

/// Makes [`release`] the only way for pages to go back to the kernel. Otherwise that work falls to
/// whichever thread next frees a page, which is usually a core. Call it before the cores start.
pub fn keep_free_pages() {
    // SAFETY: it stores one word, and the allocator is sound with either value of that.
    unsafe { mi::mi_option_set(PURGE_DELAY, AN_HOUR_MS) }
}

/// Takes back what other threads have freed of this one's blocks, so that emptied pages can go.
pub fn collect() {
    // SAFETY: it frees only blocks that are already dead.
    unsafe { mi::mi_collect(false) }
}

/// Returns every free page to the kernel. That can take tens of milliseconds, so no core calls it.
pub fn release() {
    // SAFETY: as above.
    unsafe { mi::mi_collect(true) }
}

/// The global allocator of the server.
pub struct Allocator;

// SAFETY: mimalloc is thread-safe, gives null or a block of at least the size asked for, and frees
// the blocks of all these functions alike. A block that needs more than `WORD` is asked for so.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a layout's alignment is a power of two.
        unsafe {
            match layout.align() {
                ..=WORD => mi::mi_malloc(layout.size()).cast(),
                align => mi::mi_malloc_aligned(layout.size(), align).cast(),
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        unsafe {
            match layout.align() {
                ..=WORD => mi::mi_zalloc(layout.size()).cast(),
                align => mi::mi_zalloc_aligned(layout.size(), align).cast(),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`, and the caller promises a live block of this allocator.
        unsafe {
            match layout.align() {
                ..=WORD => mi::mi_realloc(block.cast(), size).cast(),
                align => mi::mi_realloc_aligned(block.cast(), size, align).cast(),
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller promises a live block of this allocator.
        unsafe { mi::mi_free(block.cast()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[global_allocator]
    static ALLOCATOR: Allocator = Allocator;

    #[test]
    fn a_block_that_fills_its_size_class_is_not_padded() {
        let blocks: Vec<_> = (0..1000).map(|_| Box::new([0u64; 12])).collect();
        let mut addresses: Vec<_> = blocks.iter().map(|block| block.as_ptr().addr()).collect();
        addresses.sort_unstable();
        assert_eq!(addresses.windows(2).map(|pair| pair[1] - pair[0]).min(), Some(96));
    }

    #[test]
    fn blocks_keep_their_alignment_and_contents_as_they_grow() {
        fn check<T: Copy + Default + PartialEq>() {
            let vectors: Vec<_> = (1..200).map(|length| vec![T::default(); length]).collect();
            for mut vector in vectors {
                assert!(vector.as_ptr().is_aligned());
                vector.reserve_exact(37);
                assert!(vector.as_ptr().is_aligned());
                assert!(vector.iter().all(|item| *item == T::default()));
            }
        }

        #[derive(Clone, Copy, Default, PartialEq)]
        #[repr(align(128))]
        struct Line(u8);

        check::<u64>();
        check::<u128>();
        check::<Line>();
    }
}
