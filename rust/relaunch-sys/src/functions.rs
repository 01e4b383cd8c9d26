use core::ffi::{c_char, c_void};

use crate::types::*;
use crate::{rln_outcome_full, rln_refusal, rln_typed_body, rln_typed_call};

// base.h
unsafe extern "C" {
    /// The version of the loaded library.
    pub fn rln_version() -> *const c_char;
    /// The message of this thread's last failure.
    pub fn rln_last_error() -> *const c_char;
    /// Its kind, such as "ValueError".
    pub fn rln_last_error_kind() -> *const c_char;
    /// Its driver code, or 0.
    pub fn rln_last_driver_code() -> i32;
    /// Records a failure on this thread, and returns `status`.
    pub fn rln_set_error(
        status: rln_status,
        kind: *const c_char,
        message: *const c_char,
    ) -> rln_status;
    /// Sends the process's log to `callback`.
    pub fn rln_set_log_callback(callback: rln_log_callback, context: *mut c_void);
    /// Reads "cuda:1".
    pub fn rln_device_parse(text: *const c_char, out_device: *mut rln_device) -> rln_status;
    /// "cpu", "cuda", ... or null.
    pub fn rln_device_type_name(type_: i32) -> *const c_char;
    /// Wraps `data` in a counted object.
    pub fn rln_object_create(
        data: *mut c_void,
        drop: rln_callback,
        out_object: *mut *mut rln_object,
    ) -> rln_status;
    /// The data given to [`rln_object_create`], or null.
    pub fn rln_object_data(object: *const rln_object) -> *mut c_void;
    /// Adds one reference.
    pub fn rln_object_retain(object: *mut rln_object);
    /// Gives up one reference.
    pub fn rln_object_release(object: *mut rln_object);
}

// stream.h
unsafe extern "C" {
    /// This thread's current stream.
    pub fn rln_stream_current(device: rln_device) -> rln_stream;
    /// Sets this thread's current stream.
    pub fn rln_stream_set_current(
        device: rln_device,
        stream: rln_stream,
        out_previous: *mut rln_stream,
    ) -> rln_status;
    /// Runs `body` with `stream` current.
    pub fn rln_with_stream(
        device: rln_device,
        stream: rln_stream,
        body: rln_body,
        context: *mut c_void,
    ) -> rln_status;
    /// Makes `stream` current until [`rln_scope_end`].
    pub fn rln_scope_begin(
        owner: *const c_void,
        device: rln_device,
        stream: rln_stream,
    ) -> rln_status;
    /// Ends this thread's latest scope with that owner.
    pub fn rln_scope_end(owner: *const c_void) -> rln_status;
    /// Makes TVM-FFI's stream table ours.
    pub fn rln_tvm_attach(path: *const c_char) -> rln_status;
    /// The attached library's path, or null.
    pub fn rln_tvm_attached() -> *const c_char;
}

// graph.h
unsafe extern "C" {
    /// Counts the devices of a type.
    pub fn rln_device_count(device_type: i32, out_count: *mut i32) -> rln_status;
    /// A device's product name.
    pub fn rln_device_name(
        device: rln_device,
        out_name: *mut c_char,
        capacity: usize,
    ) -> rln_status;
    /// Makes a stream.
    pub fn rln_stream_create(device: rln_device, out_stream: *mut rln_stream) -> rln_status;
    /// Gives up a stream; its queued work still runs.
    pub fn rln_stream_destroy(device: rln_device, stream: rln_stream) -> rln_status;
    /// Waits for a stream, and reports the first error in its work.
    pub fn rln_stream_synchronize(device: rln_device, stream: rln_stream) -> rln_status;
    /// Whether anyone is capturing a stream.
    pub fn rln_stream_is_capturing(
        device: rln_device,
        stream: rln_stream,
        out_capturing: *mut i32,
    ) -> rln_status;
    /// Makes an event.
    pub fn rln_event_create(device: rln_device, out_event: *mut rln_event) -> rln_status;
    /// Gives up an event.
    pub fn rln_event_destroy(device: rln_device, event: rln_event) -> rln_status;
    /// Marks a place in a stream's work.
    pub fn rln_event_record(device: rln_device, event: rln_event, stream: rln_stream)
    -> rln_status;
    /// Orders a stream's later work after an event.
    pub fn rln_stream_wait_event(
        device: rln_device,
        stream: rln_stream,
        event: rln_event,
    ) -> rln_status;
    /// Whether the work before an event has ended.
    pub fn rln_event_query(device: rln_device, event: rln_event, out_done: *mut i32) -> rln_status;
    /// Waits for the work before an event.
    pub fn rln_event_synchronize(device: rln_device, event: rln_event) -> rln_status;
    /// Allocates device memory, which lives as long as its owner.
    pub fn rln_alloc(
        device: rln_device,
        size: usize,
        out_data: *mut *mut c_void,
        out_owner: *mut *mut rln_object,
    ) -> rln_status;
    /// Queues a copy within device memory.
    pub fn rln_copy(
        device: rln_device,
        stream: rln_stream,
        to: *mut c_void,
        from: *const c_void,
        size: usize,
    ) -> rln_status;
    /// Queues a fill of device memory.
    pub fn rln_fill(
        device: rln_device,
        stream: rln_stream,
        to: *mut c_void,
        pattern: *const c_void,
        pattern_size: usize,
        count: usize,
    ) -> rln_status;
    /// Copies from host memory, and waits.
    pub fn rln_upload(
        device: rln_device,
        stream: rln_stream,
        to: *mut c_void,
        host: *const c_void,
        size: usize,
    ) -> rln_status;
    /// Copies to host memory, and waits.
    pub fn rln_download(
        device: rln_device,
        stream: rln_stream,
        host: *mut c_void,
        from: *const c_void,
        size: usize,
    ) -> rln_status;
    /// Launches a plain function on a CPU stream.
    pub fn rln_launch_host(
        stream: rln_stream,
        function: rln_callback,
        args: *const c_void,
        size: usize,
    ) -> rln_status;
    /// Fails the launch of the host function that calls it.
    pub fn rln_kernel_fail(status: rln_status, message: *const c_char);
    /// Keeps `owner` as long as the graph being made.
    pub fn rln_capture_hold(owner: *mut c_void, drop: rln_callback) -> rln_status;
    /// Sets the result of this run, and of its replays.
    pub fn rln_capture_set_result(result: *mut rln_object) -> rln_status;
    /// Refuses the capture, if there is one.
    pub fn rln_capture_refuse(reason: *const c_char);
    /// Ends one graph and begins the next, with `function` between them.
    pub fn rln_capture_break(
        device: rln_device,
        name: *const c_char,
        function: rln_body,
        context: *mut c_void,
        drop: rln_callback,
    ) -> rln_status;
}

// control.h
unsafe extern "C" {
    /// Runs `body` for as long as the flag is set.
    pub fn rln_while_loop(
        flag: *const rln_tensor,
        owner: *mut rln_object,
        max_iterations: u64,
        body: rln_body,
        context: *mut c_void,
    ) -> rln_status;
    /// Runs `then` if the flag is set, and else `otherwise`.
    pub fn rln_cond(
        flag: *const rln_tensor,
        owner: *mut rln_object,
        then: rln_body,
        otherwise: rln_body,
        context: *mut c_void,
    ) -> rln_status;
}

// cache.h
unsafe extern "C" {
    /// Makes a cache.
    pub fn rln_cache_create(
        options: *const rln_cache_options,
        out_cache: *mut *mut rln_cache,
    ) -> rln_status;
    /// Gives up a cache.
    pub fn rln_cache_destroy(cache: *mut rln_cache);
    /// Has the effect of one run of `body`.
    pub fn rln_cache_run(
        cache: *mut rln_cache,
        call: *const rln_call,
        body: rln_body,
        context: *mut c_void,
        out_outcome: *mut rln_outcome,
    ) -> rln_status;
    /// The same, and leaves the key captured.
    pub fn rln_cache_precapture(
        cache: *mut rln_cache,
        call: *const rln_call,
        body: rln_body,
        context: *mut c_void,
        out_outcome: *mut rln_outcome,
    ) -> rln_status;
    /// Stops captures, other than precaptures, and evictions.
    pub fn rln_cache_seal(cache: *mut rln_cache);
    /// Undoes [`rln_cache_seal`].
    pub fn rln_cache_unseal(cache: *mut rln_cache);
    /// Destroys every graph.
    pub fn rln_cache_clear(cache: *mut rln_cache) -> rln_status;
    /// Calls `make` once for each index and device.
    pub fn rln_cache_allocation(
        cache: *mut rln_cache,
        device: rln_device,
        index: u64,
        make: Option<unsafe extern "C" fn(*mut c_void, *mut *mut rln_object) -> rln_status>,
        context: *mut c_void,
        out_object: *mut *mut rln_object,
    ) -> rln_status;
    /// Reads a cache's statistics.
    pub fn rln_cache_stats(cache: *mut rln_cache, out_stats: *mut rln_stats) -> rln_status;
    /// Reads one of the reasons for which a cache has not replayed calls.
    pub fn rln_cache_refusal(
        cache: *mut rln_cache,
        index: usize,
        out_refusal: *mut rln_refusal,
    ) -> rln_status;
    /// Why calls were not replayed, as text to `free`.
    pub fn rln_cache_explain(cache: *mut rln_cache, out_text: *mut *mut c_char) -> rln_status;
    /// The graphs in Graphviz's language, as text to `free`.
    pub fn rln_cache_to_dot(cache: *mut rln_cache, out_text: *mut *mut c_char) -> rln_status;
}

// call.h
unsafe extern "C" {
    /// Has the effect of one run of `body`, with a key that is made of typed arguments.
    pub fn rln_cache_call(
        cache: *mut rln_cache,
        call: *const rln_typed_call,
        body: rln_typed_body,
        context: *mut c_void,
        out_outcome: *mut rln_outcome_full,
    ) -> rln_status;
    /// The size that `size` is padded to in the named bucket.
    pub fn rln_cache_bucket_for(
        cache: *mut rln_cache,
        bucket: *const c_char,
        size: i64,
        out_size: *mut i64,
    ) -> rln_status;
}

// ffi.h
unsafe extern "C" {
    /// A device as a value.
    pub fn rln_value_of_device(device: rln_device) -> rln_value;
    /// A view of an object.
    pub fn rln_value_of_object(object: *mut rln_object) -> rln_value;
    /// Makes an owned value of a view.
    pub fn rln_value_own(view: *const rln_value, out_value: *mut rln_value) -> rln_status;
    /// Gives up an owned value.
    pub fn rln_value_release(value: *mut rln_value);
    /// "Device", "int", ...
    pub fn rln_type_name(type_index: i32) -> *const c_char;
    /// Reads a device.
    pub fn rln_value_to_device(value: *const rln_value, out_device: *mut rln_device) -> rln_status;
    /// Borrows a string's bytes.
    pub fn rln_value_to_string(
        value: *const rln_value,
        out_text: *mut *const c_char,
        out_size: *mut usize,
    ) -> rln_status;
    /// Borrows a shape's sizes.
    pub fn rln_value_to_shape(
        value: *const rln_value,
        out_sizes: *mut *const i64,
        out_count: *mut usize,
    ) -> rln_status;
    /// Borrows an array's items.
    pub fn rln_value_to_array(
        value: *const rln_value,
        out_items: *mut *const rln_value,
        out_count: *mut usize,
    ) -> rln_status;
    /// Borrows a tensor's description.
    pub fn rln_value_to_tensor(
        value: *const rln_value,
        out_tensor: *mut *const rln_tensor,
    ) -> rln_status;
    /// Makes a string object.
    pub fn rln_string_create(
        text: *const c_char,
        size: usize,
        out_string: *mut *mut rln_object,
    ) -> rln_status;
    /// Makes a shape object.
    pub fn rln_shape_create(
        sizes: *const i64,
        count: usize,
        out_shape: *mut *mut rln_object,
    ) -> rln_status;
    /// Makes an array object.
    pub fn rln_array_create(
        items: *const rln_value,
        count: usize,
        out_array: *mut *mut rln_object,
    ) -> rln_status;
    /// Reads "float32".
    pub fn rln_dtype_parse(text: *const c_char, out_dtype: *mut rln_dtype) -> rln_status;
    /// Writes "float32".
    pub fn rln_dtype_format(dtype: rln_dtype, out_text: *mut c_char, capacity: usize);
    /// Makes a row-major tensor in new memory.
    pub fn rln_tensor_empty(
        device: rln_device,
        dtype: rln_dtype,
        shape: *const i64,
        ndim: usize,
        out_tensor: *mut *mut rln_object,
    ) -> rln_status;
    /// Makes a tensor over the caller's memory.
    pub fn rln_tensor_wrap(
        view: *const rln_tensor,
        owner: *mut c_void,
        drop: rln_callback,
        out_tensor: *mut *mut rln_object,
    ) -> rln_status;
    /// Makes a function object.
    pub fn rln_function_create(
        context: *mut c_void,
        call: rln_packed,
        drop: rln_callback,
        out_function: *mut *mut rln_object,
    ) -> rln_status;
    /// Calls a function.
    pub fn rln_function_call(
        function: *mut rln_object,
        args: *const rln_value,
        count: i32,
        out_result: *mut rln_value,
    ) -> rln_status;
    /// Marks a function as a kernel.
    pub fn rln_kernel_create(
        name: *const c_char,
        function: *mut rln_object,
        out_kernel: *mut *mut rln_object,
    ) -> rln_status;
    /// Makes a kernel of a plain C function.
    pub fn rln_kernel_from_c(
        prototype: *const c_char,
        address: Option<unsafe extern "C" fn()>,
        owner: *mut rln_object,
        out_kernel: *mut *mut rln_object,
    ) -> rln_status;
    /// Adds, replaces or removes a name in the registry.
    pub fn rln_registry_set(
        name: *const c_char,
        function: *mut rln_object,
        replace: i32,
    ) -> rln_status;
    /// Looks a name up in the registry.
    pub fn rln_registry_get(name: *const c_char, out_function: *mut *mut rln_object) -> rln_status;
    /// Loads a shared library of packed functions.
    pub fn rln_module_load(path: *const c_char, out_module: *mut *mut rln_object) -> rln_status;
    /// One of a module's functions.
    pub fn rln_module_function(
        module: *mut rln_object,
        name: *const c_char,
        out_function: *mut *mut rln_object,
    ) -> rln_status;
    /// One of a module's functions, as a kernel.
    pub fn rln_module_kernel(
        module: *mut rln_object,
        name: *const c_char,
        out_kernel: *mut *mut rln_object,
    ) -> rln_status;
}

// tvm.h
unsafe extern "C" {
    /// A cache as an object, to pass as `vm`.
    pub fn rln_tvm_context(cache: *mut rln_cache) -> *mut rln_object;
    /// Has the effect of calling `func` with `args`.
    pub fn rln_cache_run_or_capture(
        cache: *mut rln_cache,
        func: *mut rln_object,
        args: *const rln_value,
        count: usize,
        index: i64,
        shape: *const i64,
        ndim: usize,
        out_result: *mut rln_value,
    ) -> rln_status;
    /// Calls `func` once for each index and device.
    pub fn rln_cache_get_cached_alloc(
        cache: *mut rln_cache,
        func: *mut rln_object,
        index: i64,
        out_result: *mut rln_value,
    ) -> rln_status;
    /// Puts the two builtins in TVM's registry.
    pub fn rln_tvm_install(options: *const rln_cache_options) -> rln_status;
    /// Puts back what was there.
    pub fn rln_tvm_uninstall() -> rln_status;
    /// Lets a VM's CPU kernels be recorded.
    pub fn rln_tvm_route_kernels(vm_module: *mut rln_object) -> rln_status;
    /// The cache of a VM.
    pub fn rln_tvm_cache(vm_module: *mut rln_object, out_cache: *mut *mut rln_cache) -> rln_status;
}

// opencl.h
unsafe extern "C" {
    /// Switches the loader layer on, by changing the environment.
    pub fn rln_opencl_enable(layer_path: *const c_char) -> rln_status;
    /// The device on which a command queue runs.
    pub fn rln_opencl_device(queue: rln_stream, out_device: *mut rln_device) -> rln_status;
}
