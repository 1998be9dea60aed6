//! An eBPF array, mapped into the recorder's memory.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::io;
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;

use aya::maps::MapData;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::layout::{CpuState, Event, NoteSlot, Shared};

/// A type that the kernel may change at any time.
///
/// # Safety
/// Every bit pattern must be a value of it, and all of it must be mutable through `&self`.
pub unsafe trait Element {}
// SAFETY: it is an atomic.
unsafe impl Element for AtomicU64 {}
// SAFETY: it holds only atomics.
unsafe impl Element for Shared {}
// SAFETY: the same.
unsafe impl Element for CpuState {}
// SAFETY: the same.
unsafe impl Element for NoteSlot {}
// SAFETY: it is a cell of integers.
unsafe impl Element for UnsafeCell<Event> {}

pub struct MappedArray<T> {
    address: *mut c_void,
    length: usize,
    elements: PhantomData<T>,
}

// SAFETY: it owns its mapping, as a `Vec` owns its buffer.
unsafe impl<T: Send> Send for MappedArray<T> {}

impl<T: Element> MappedArray<T> {
    /// The mapping keeps the array alive.
    pub fn new(map: &MapData) -> io::Result<Self> {
        let info = map.info().map_err(io::Error::other)?;
        if info.value_size() as usize != size_of::<T>() {
            return Err(io::Error::other("the programs were built for another layout"));
        }
        let (length, access) = (info.max_entries() as usize, ProtFlags::READ | ProtFlags::WRITE);
        let (anywhere, bytes) = (std::ptr::null_mut(), length * size_of::<T>());
        // SAFETY: the kernel chooses the address, so no memory of ours is replaced.
        let address =
            unsafe { mmap(anywhere, bytes, access, MapFlags::SHARED, map.fd().as_fd(), 0) }?;
        Ok(Self { address, length, elements: PhantomData })
    }
}

impl<T: Element> std::ops::Deref for MappedArray<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned, holds `length` elements, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.address.cast(), self.length) }
    }
}

impl<T> Drop for MappedArray<T> {
    fn drop(&mut self) {
        // SAFETY: no reference into the mapping outlives `self`.
        let _ = unsafe { munmap(self.address, self.length * size_of::<T>()) };
    }
}
