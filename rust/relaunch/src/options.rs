use crate::boundary::{check, lossy_c_string};
use crate::parameter::{Dimensions, RawParameters, dimensions};
use crate::{Error, ErrorKind, GraphCache, Parameter, Result, sys};

/// CUDA's capture mode. It says which threads must avoid the driver calls that are unsafe during a
/// capture, such as a synchronous allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum CaptureMode {
    /// The capturing thread must avoid them.
    #[default]
    ThreadLocal = sys::RLN_CAPTURE_THREAD_LOCAL,
    /// Every thread must avoid them.
    Global = sys::RLN_CAPTURE_GLOBAL,
    /// The driver does not forbid them on any thread.
    Relaxed = sys::RLN_CAPTURE_RELAXED,
}

/// The settings of a [`GraphCache`], from [`GraphCache::options`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CacheOptions {
    name: Option<String>,
    key_names: Vec<String>,
    parameters: Vec<Parameter>,
    buckets: Vec<(String, Vec<i64>)>,
    trim: Dimensions,
    max_graphs: Option<u32>,
    max_bytes: Option<u64>,
    check: u32,
    strict: bool,
    update: bool,
    own_stream: bool,
    capture_mode: CaptureMode,
}

impl CacheOptions {
    /// What logs, errors and profiles call the cache.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// What [`GraphCache::explain`] calls each word of a key.
    pub fn key_names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key_names: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// The parameters of [`GraphCache::call`], in order. Give these or `key_names`, not both.
    pub fn parameters(self, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        Self { parameters: parameters.into_iter().collect(), ..self }
    }

    /// Adds a bucket: a named size, such as "batch", and the sizes that it is padded to.
    pub fn bucket(mut self, name: impl Into<String>, sizes: impl IntoIterator<Item = i64>) -> Self {
        self.buckets.push((name.into(), sizes.into_iter().collect()));
        self
    }

    /// The dimensions of results that lose their padding, each with the name of its bucket.
    pub fn trim(self, trim: impl IntoIterator<Item = (i32, impl Into<String>)>) -> Self {
        Self { trim: dimensions(trim), ..self }
    }

    /// The most graphs to keep: 256 by default, and at least 1.
    pub fn max_graphs(self, count: u32) -> Self {
        Self { max_graphs: Some(count), ..self }
    }

    /// The most bytes for graphs to hold, at least 1. Over it the cache evicts, or runs eagerly.
    ///
    /// It counts recordings, copies and the tensors that a body allocates, but not the Rust heap.
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }

    /// Records every `nth` hit again, uses the fresh graph, and reports the first difference.
    ///
    /// With 0, the default, `RELAUNCH_CHECK` decides.
    pub fn check(self, nth: u32) -> Self {
        Self { check: nth, ..self }
    }

    /// Fails with [`ErrorKind::NotReplayed`] where a call other than a warm-up would run eagerly.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Records every call, and updates one executable in place: for launches that always change.
    ///
    /// The body always runs, and keys and arguments do not choose the executable, so give each
    /// function a cache of its own. On the CPU and OpenCL the body just runs, even when strict.
    pub fn update(self, update: bool) -> Self {
        Self { update, ..self }
    }

    /// Captures on a stream that the library owns, in place of the caller's stream.
    pub fn own_stream(self, own_stream: bool) -> Self {
        Self { own_stream, ..self }
    }

    /// CUDA's capture mode.
    pub fn capture_mode(self, capture_mode: CaptureMode) -> Self {
        Self { capture_mode, ..self }
    }

    /// Makes the cache.
    pub fn build(&self) -> Result<GraphCache> {
        let mut raw = std::ptr::null_mut();
        // SAFETY: the options are valid during the call, which copies them.
        self.with_raw(|options| check(unsafe { sys::rln_cache_create(options, &mut raw) }))?;
        let call_flags = if self.own_stream { sys::RLN_CALL_OWN_STREAM } else { 0 };
        // SAFETY: the new cache is ours.
        Ok(unsafe { GraphCache::from_raw(raw, call_flags) })
    }

    /// Lends `take` the options as C has them.
    pub(crate) fn with_raw(
        &self,
        take: impl FnOnce(*const sys::rln_cache_options) -> Result<()>,
    ) -> Result<()> {
        // To C a zero means the default, which for a budget is the opposite of what was asked.
        if self.max_graphs == Some(0) || self.max_bytes == Some(0) {
            let limit = if self.max_graphs == Some(0) { "max_graphs" } else { "max_bytes" };
            return Err(Error::new(ErrorKind::InvalidArgument, format!("{limit} is at least 1")));
        }
        let name = self.name.as_deref().map(lossy_c_string);
        let key_names = self.key_names.iter().take(sys::RLN_MAX_KEY_WORDS);
        let key_names: Vec<_> = key_names.map(|name| lossy_c_string(name)).collect();
        let word_names: Vec<_> = key_names.iter().map(|name| name.as_ptr()).collect();
        if !key_names.is_empty() && !self.parameters.is_empty() {
            let message = "give a cache parameters or key_names, not both";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let mut options = sys::rln_cache_options_full::default();
        options.flags = if self.strict { sys::RLN_CACHE_STRICT } else { 0 };
        options.flags |= if self.update { sys::RLN_CACHE_UPDATE } else { 0 };
        options.max_graphs = self.max_graphs.unwrap_or(0);
        options.check = self.check;
        options.max_bytes = self.max_bytes.unwrap_or(0);
        options.capture_mode = self.capture_mode as u32;
        (options.word_names, options.word_name_count) =
            (word_names.as_ptr(), word_names.len() as u32);
        options.name = name.as_ref().map_or(std::ptr::null(), |name| name.as_ptr());
        let parameters = RawParameters::new(&self.parameters, &self.buckets, &self.trim)?;
        parameters.lend_to(&mut options);
        take((&raw const options).cast())
    }
}
