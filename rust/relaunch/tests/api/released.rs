//! A program written against release 0.1.0, which names every field of that release's structs.

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

use relaunch::sys;

use crate::fixture::Counter;

/// A struct, followed by bytes that the library must neither read nor write.
#[repr(C)]
struct Fenced<T>(T, [u8; 64]);
const FENCE: [u8; 64] = [0xA5; 64];

unsafe extern "C" fn add_one(counter: *mut c_void, _: sys::rln_stream) -> sys::rln_status {
    // SAFETY: the context is the test's counter.
    unsafe { &*counter.cast::<Counter>() }.add(1).map_or(sys::RLN_USER_STATUS, |()| sys::RLN_OK)
}

#[test]
fn full_struct_literals_of_the_first_release_still_work() {
    let names = [c"step".as_ptr()];
    let options = sys::rln_cache_options {
        struct_size: size_of::<sys::rln_cache_options>() as u32,
        flags: 0,
        max_graphs: 4,
        check: 0,
        max_bytes: 0,
        capture_mode: sys::RLN_CAPTURE_THREAD_LOCAL,
        word_name_count: 1,
        word_names: names.as_ptr(),
        name: c"released".as_ptr(),
    };
    let (options, mut cache, counter) = (Fenced(options, FENCE), null_mut(), Counter::new());
    // SAFETY: the options and their texts outlive the call.
    assert_eq!(unsafe { sys::rln_cache_create(&options.0, &mut cache) }, sys::RLN_OK);

    let run = |word: u64| {
        let call = sys::rln_call {
            struct_size: size_of::<sys::rln_call>() as u32,
            flags: 0,
            device: sys::rln_device { type_: sys::RLN_DEVICE_CPU, id: 0 },
            id: 0,
            words: &word,
            word_count: 1,
        };
        let struct_size = size_of::<sys::rln_outcome>() as u32;
        let outcome = sys::rln_outcome { struct_size, how: 0, result: null_mut(), notice: null() };
        let (mut outcome, context) = (Fenced(outcome, FENCE), (&raw const counter).cast_mut());
        // SAFETY: the cache is alive, and the body gets the context that it expects.
        let status = unsafe {
            sys::rln_cache_run(cache, &call, Some(add_one), context.cast(), &mut outcome.0)
        };
        assert_eq!((status, outcome.1), (sys::RLN_OK, FENCE));
        let sys::rln_outcome { struct_size: _, how, result: _, notice } = outcome.0;
        (how, notice)
    };
    let expected = [sys::RLN_RAN_WARM_UP, sys::RLN_RAN_CAPTURE, sys::RLN_RAN_REPLAY];
    assert_eq!([run(1).0, run(1).0, run(1).0], expected);

    // SAFETY: the cache is ours, and the notice is read before the next call into the library.
    unsafe {
        sys::rln_cache_seal(cache);
        let (how, notice) = run(2);
        assert_eq!(how, sys::RLN_RAN_EAGERLY);
        assert!(CStr::from_ptr(notice).to_string_lossy().contains("sealed"));
        sys::rln_cache_destroy(cache);
    }
    assert_eq!(counter.get(), 4);
}
