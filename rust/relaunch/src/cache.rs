use std::ffi::{c_char, c_void};
use std::fmt::Display;
use std::ptr::null_mut;

use crate::body::{Body, holding_arguments};
use crate::boundary::{c_string, check, text};
use crate::outcome::read_outcome;
use crate::{
    Any, AnyView, CacheOptions, Device, Error, Function, Outcome, RawStream, Reason, Refusal,
    Result, sys,
};

unsafe extern "C" {
    fn free(pointer: *mut c_void);
}

/// The id of every `run`. The graphs of `run_or_capture` and `call` are valid only for the tensors
/// in their keys, and `run` accepts any words as a key. So each of the three has ids of its own:
/// those of `run_or_capture` are its 32-bit indices.
const PLAIN_ID: u64 = 1 << 63;
/// The id of every `call`.
pub(crate) const TYPED_ID: u64 = PLAIN_ID + 1;

/// A cache's counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The sum of the next three.
    pub calls: u64,
    /// Calls that were replayed or checked.
    pub replays: u64,
    /// Calls that were recorded.
    pub captures: u64,
    /// All other calls, warm-ups included.
    pub eager: u64,
    /// Graphs dropped to make room.
    pub evictions: u64,
    /// Captures that failed or were refused.
    pub failures: u64,
    /// Graphs held now.
    pub graphs: u64,
    /// Bytes held now.
    pub bytes: u64,
    /// Hits that check mode recorded again.
    pub checks: u64,
    /// Checks that found a difference.
    pub mismatches: u64,
    /// Whether the cache is sealed.
    pub sealed: bool,
}

/// Runs a body eagerly once for each key, captures it the second time, then replays it.
///
/// Threads may share it. Dropping it waits for replays under way.
#[derive(Debug)]
pub struct GraphCache {
    pub(crate) raw: *mut sys::rln_cache,
    pub(crate) call_flags: u32,
}

// SAFETY: threads may share a cache. What its graphs use is `Send + Sync`, and what they only hold
// and drop is `Send`.
unsafe impl Send for GraphCache {}
// SAFETY: as above.
unsafe impl Sync for GraphCache {}

impl GraphCache {
    /// A cache with the default options.
    pub fn new() -> Result<Self> {
        Self::options().build()
    }

    /// The default options, to change and then [`build`](CacheOptions::build).
    pub fn options() -> CacheOptions {
        CacheOptions::default()
    }

    /// # Safety
    /// `raw` is a cache that the caller owns.
    pub(crate) unsafe fn from_raw(raw: *mut sys::rln_cache, call_flags: u32) -> Self {
        Self { raw, call_flags }
    }

    /// Has the effect of one run of `body` on the current stream of `device`.
    ///
    /// The key alone, not the closure, picks the graph. Put in it all that the launches depend on:
    /// which function this is, addresses, sizes and the bits of scalars. Host code in `body` is not
    /// replayed. After a failed capture `body` may run a second time, eagerly, unless it panicked or
    /// met a cancellation. A panic ends the capture, and then resumes. If it failed with one of CUDA's
    /// capture errors, it first runs in a capture that is thrown away, so that cudarc gives up the
    /// error that it may have stored.
    ///
    /// Unsafe code that launches on the body's stream must also be sound in every replay: see
    /// [`with_stream`](crate::with_stream).
    #[inline]
    pub fn run<E: From<Error> + Display + 'static>(
        &self,
        device: Device,
        key: &[u64],
        body: impl FnMut(RawStream) -> Result<(), E>,
    ) -> Result<Outcome, E> {
        self.run_words(false, device, key, body)
    }

    /// As [`run`](Self::run), and leaves the key captured.
    ///
    /// It runs `body` eagerly, and then a second time to record its work without launching it.
    pub fn precapture<E: From<Error> + Display + 'static>(
        &self,
        device: Device,
        key: &[u64],
        body: impl FnMut(RawStream) -> Result<(), E>,
    ) -> Result<Outcome, E> {
        self.run_words(true, device, key, body)
    }

    #[inline]
    fn run_words<E, F>(
        &self,
        precapture: bool,
        device: Device,
        key: &[u64],
        f: F,
    ) -> Result<Outcome, E>
    where
        E: From<Error> + Display + 'static,
        F: FnMut(RawStream) -> Result<(), E>,
    {
        let call = sys::rln_call {
            struct_size: size_of::<sys::rln_call>() as u32,
            flags: self.call_flags,
            device: device.raw(),
            id: PLAIN_ID,
            words: key.as_ptr(),
            word_count: key.len(),
        };
        let mut outcome = sys::rln_outcome_full::default();
        let mut body = Body::new(device, f);
        let run = if precapture { sys::rln_cache_precapture } else { sys::rln_cache_run };
        let (context, out) = ((&raw mut body).cast(), (&raw mut outcome).cast());
        // SAFETY: the context is used only during the call, on this thread, and never twice at once.
        let status = unsafe { run(self.raw, &call, Some(Body::<F, E>::call), context, out) };
        // SAFETY: the outcome is that of the last call into the library.
        let value = (status == sys::RLN_OK).then(|| unsafe { read_outcome(&outcome) }.1);
        if value.is_some() {
            body.clear_parked_error(|closure, stream| closure(stream));
        }
        body.finish(status, outcome.reason, value)
    }

    /// TVM's form: has the effect of `function.call(args)`, and gives the capture's result.
    ///
    /// The cache tells functions apart by `index` alone. The key also has `shape` and each
    /// argument: a tensor by address and layout, and the others by value or identity. The first call
    /// with a key is a precapture. The work runs on the device of the tensors. With no tensor, it
    /// runs on that of the current CUDA context, or else on the CPU.
    ///
    /// The graph keeps its arguments, which it does not do in C, since a replay may still be queued
    /// when the caller drops them.
    pub fn run_or_capture(
        &self,
        function: &Function,
        args: &[AnyView<'_>],
        index: u32,
        shape: &[i64],
    ) -> Result<Any> {
        args.iter().try_for_each(AnyView::refuse_pointer)?;
        let (first, count) = (args.as_ptr().cast(), args.len());
        let (sizes, ndim) = (shape.as_ptr(), shape.len());
        // SAFETY: the function is safe to call, and the graph keeps the memory of the arguments.
        holding_arguments(function, |holding| unsafe {
            let (func, index) = (holding.object(), index.into());
            Any::from_output(|result| {
                sys::rln_cache_run_or_capture(
                    self.raw, func, first, count, index, sizes, ndim, result,
                )
            })
        })
    }

    /// Calls `function` once for each index and device, and keeps its result until the cache ends.
    ///
    /// The device is that of the current CUDA context, or else the CPU.
    pub fn get_cached_alloc(&self, function: &Function, index: u32) -> Result<Any> {
        // SAFETY: the function is safe to call.
        unsafe {
            Any::from_output(|result| {
                sys::rln_cache_get_cached_alloc(self.raw, function.object(), index.into(), result)
            })
        }
    }

    /// From now on only a precapture adds a graph, and none is evicted.
    pub fn seal(&self) {
        // SAFETY: the cache is alive.
        unsafe { sys::rln_cache_seal(self.raw) }
    }

    /// Undoes [`seal`](Self::seal).
    pub fn unseal(&self) {
        // SAFETY: the cache is alive.
        unsafe { sys::rln_cache_unseal(self.raw) }
    }

    /// Waits for replays under way, and destroys every graph.
    ///
    /// It also frees the buffers of copied parameters. It keeps the seal, the statistics and the
    /// cached allocations. It fails during a capture, in a graph break, and in a call with copies.
    pub fn clear(&self) -> Result<()> {
        // SAFETY: the cache is alive.
        check(unsafe { sys::rln_cache_clear(self.raw) })
    }

    /// The counters, as they are now.
    pub fn stats(&self) -> Stats {
        let struct_size = size_of::<sys::rln_stats>() as u32;
        let mut raw = sys::rln_stats { struct_size, ..Default::default() };
        // SAFETY: the cache is alive and the size is set, so this cannot fail.
        unsafe { sys::rln_cache_stats(self.raw, &mut raw) };
        Stats {
            calls: raw.calls,
            replays: raw.replays,
            captures: raw.captures,
            eager: raw.eager,
            evictions: raw.evictions,
            failures: raw.failures,
            graphs: raw.graphs,
            bytes: raw.bytes,
            checks: raw.checks,
            mismatches: raw.mismatches,
            sealed: raw.sealed != 0,
        }
    }

    /// The reasons for which calls were not replayed, in the order in which they first arose.
    ///
    /// The list is the caller's own copy. Any thread may ask for it, also during a capture.
    pub fn refusals(&self) -> Vec<Refusal> {
        let read = |index| {
            let mut raw = sys::rln_refusal::default();
            // SAFETY: the cache is alive and the size is set, so this fails only past the last.
            if unsafe { sys::rln_cache_refusal(self.raw, index, &mut raw) } != sys::RLN_OK {
                return None;
            }
            let reason = Reason::from_code(raw.reason)?;
            // SAFETY: the text lasts as long as the cache.
            Some(Refusal { reason, calls: raw.calls, text: unsafe { text(raw.text) } })
        };
        (0..).map_while(read).collect()
    }

    /// The size that `size` is padded to in the named bucket.
    ///
    /// It fails with [`LimitExceeded`](crate::ErrorKind::LimitExceeded) above the largest size,
    /// where a call runs eagerly and unpadded. Any thread may ask, also during a capture.
    pub fn bucket_for(&self, bucket: &str, size: i64) -> Result<i64> {
        let (bucket, mut padded) = (c_string("a bucket's name", bucket)?, 0);
        // SAFETY: the cache is alive, the text ends in NUL, and the output is valid.
        check(unsafe { sys::rln_cache_bucket_for(self.raw, bucket.as_ptr(), size, &mut padded) })?;
        Ok(padded)
    }

    /// Why calls were not replayed, in words.
    pub fn explain(&self) -> Result<String> {
        self.describe(sys::rln_cache_explain)
    }

    /// The graphs, in Graphviz's language.
    pub fn to_dot(&self) -> Result<String> {
        self.describe(sys::rln_cache_to_dot)
    }

    fn describe(
        &self,
        write: unsafe extern "C" fn(*mut sys::rln_cache, *mut *mut c_char) -> sys::rln_status,
    ) -> Result<String> {
        let mut written = null_mut();
        // SAFETY: the cache is alive, and the text is ours to free.
        unsafe {
            check(write(self.raw, &mut written))?;
            let copy = text(written);
            free(written.cast());
            Ok(copy)
        }
    }
}

impl Drop for GraphCache {
    fn drop(&mut self) {
        // SAFETY: the cache is ours, and nothing borrows it.
        unsafe { sys::rln_cache_destroy(self.raw) }
    }
}
