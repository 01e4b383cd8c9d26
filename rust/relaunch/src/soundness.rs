//! Programs that would replay into freed memory, or race with a worker, do not compile.
//!
//! Each one differs from a program that runs by the one line that it names.

/// Makes a doc test of a program that runs, and one of the same with `$wrong` for `$right`.
macro_rules! rejected {
    ($name:ident, $code:literal, $before:literal, $right:literal, $wrong:literal, $after:literal) => {
        #[doc = concat!("```\n", program!($before, $right, $after), "```\n")]
        #[doc = concat!("```compile_fail,", $code, "\n", program!($before, $wrong, $after), "```")]
        mod $name {}
    };
}

macro_rules! program {
    ($($line:literal),*) => {
        concat!(
            "use relaunch::*; use std::{cell::Cell, rc::Rc, sync::{Arc, Mutex}};\n",
            "let (cache, cpu) = (GraphCache::new()?, Device::cpu(0));\n",
            $($line, "\n",)*
            "Ok::<(), Error>(())\n"
        )
    };
}

rejected!(
    a_kernel_cannot_borrow_a_local,
    "E0373",
    "let data = Mutex::new(vec![1]);",
    "let kernel = Kernel::<()>::new(\"k\", move |()| Ok(data.lock().unwrap().push(1)))?;",
    "let kernel = Kernel::<()>::new(\"k\", |()| Ok(data.lock().unwrap().push(1)))?;",
    "cache.precapture(cpu, &[], |_| kernel.launch(()))?;"
);

rejected!(
    a_kernel_cannot_mutate_without_a_lock,
    "E0596",
    "let mut data = vec![1];",
    "Kernel::<()>::new(\"k\", move |()| Ok(assert_eq!(data.len(), 1)))?;",
    "Kernel::<()>::new(\"k\", move |()| Ok(data.push(1)))?;",
    ""
);

rejected!(
    a_kernel_cannot_share_unsynchronized_state,
    "E0277",
    "",
    "let data = Arc::new(Mutex::new(1));",
    "let data = Arc::new(Cell::new(1));",
    "Kernel::<()>::new(\"k\", move |()| Ok(println!(\"{data:?}\")))?;"
);

rejected!(
    a_kernel_cannot_take_a_reference,
    "E0599",
    "",
    "Kernel::<(Shared<Vec<f32>>,)>::new(\"k\", |_| Ok(()))?;",
    "Kernel::<(&[f32],)>::new(\"k\", |_| Ok(()))?;",
    ""
);

rejected!(
    a_kernel_cannot_keep_what_it_receives,
    "E0521",
    "let kept = Mutex::new(Vec::new());",
    "Kernel::<(Tensor,)>::new(\"k\", move |(x,)| Ok(kept.lock().unwrap().push(x.device())))?;",
    "Kernel::<(Tensor,)>::new(\"k\", move |(x,)| Ok(kept.lock().unwrap().push(x)))?;",
    ""
);

rejected!(
    a_launch_cannot_pass_another_type,
    "E0308",
    "let kernel = Kernel::<(Shared<u64>,)>::new(\"k\", |_| Ok(()))?;",
    "let data = Shared::new(1_u64)?;",
    "let data = Shared::new(1_u8)?;",
    "kernel.launch((&data,))?;"
);

rejected!(
    shared_data_cannot_borrow_a_local,
    "E0597",
    "let data = vec![1.0];",
    "Shared::new(data)?;",
    "Shared::new(&data)?;",
    ""
);

rejected!(
    shared_data_cannot_be_unsynchronized,
    "E0277",
    "",
    "Shared::new(Mutex::new(1))?;",
    "Shared::new(Cell::new(1))?;",
    ""
);

rejected!(
    shared_data_cannot_be_mutated_without_a_lock,
    "E0596",
    "let mut data = Shared::new(vec![1])?;",
    "assert_eq!(data.len(), 1);",
    "data.push(2);",
    ""
);

rejected!(
    a_break_cannot_borrow_a_local,
    "E0373",
    "let data = vec![1];",
    "graph_break(cpu, \"b\", move |_| Ok(assert_eq!(data[0], 1)))?;",
    "graph_break(cpu, \"b\", |_| Ok(assert_eq!(data[0], 1)))?;",
    ""
);

rejected!(
    a_function_cannot_borrow_a_local,
    "E0373",
    "let data = vec![1];",
    "let function = Function::new(move |_| Ok(data[0]))?;",
    "let function = Function::new(|_| Ok(data[0]))?;",
    "cache.get_cached_alloc(&function, 0)?;"
);

rejected!(
    a_graph_cannot_hold_a_borrow,
    "E0597",
    "let data = vec![1];",
    "cache.run(cpu, &[], |_| hold(data.clone()))?;",
    "cache.run(cpu, &[], |_| hold(&data))?;",
    ""
);

rejected!(
    a_graph_cannot_hold_what_is_bound_to_a_thread,
    "E0277",
    "",
    "cache.run(cpu, &[], |_| hold(Arc::new(1)))?;",
    "cache.run(cpu, &[], |_| hold(Rc::new(1)))?;",
    ""
);

rejected!(
    a_stream_cannot_end_inside_its_scope,
    "E0505",
    "let stream = Stream::new(cpu)?;",
    "stream.scope(|| stream.synchronize())?;",
    "stream.scope(|| stream.close())?;",
    ""
);

rejected!(
    a_cache_cannot_end_inside_its_body,
    "E0502",
    "let mut cache = Some(cache);",
    "cache.as_ref().unwrap().run(cpu, &[], |_| Ok::<_, Error>(drop(cache.as_ref())))?;",
    "cache.as_ref().unwrap().run(cpu, &[], |_| Ok::<_, Error>(drop(cache.take())))?;",
    ""
);

rejected!(
    a_view_cannot_outlive_its_value,
    "E0505",
    "let shape = Shape::new(&[1])?; let view = shape.view();",
    "",
    "drop(shape);",
    "view.cast::<Shape>()?;"
);

rejected!(
    a_raw_stream_needs_unsafe,
    "E0133",
    "",
    "unsafe { with_stream(&cpu, std::ptr::null_mut(), || Ok(())) }?;",
    "with_stream(&cpu, std::ptr::null_mut(), || Ok(()))?;",
    ""
);

rejected!(
    a_tensors_memory_needs_unsafe,
    "E0133",
    "let tensor = Tensor::from_vec(vec![1_u8], &[1])?;",
    "unsafe { tensor.download::<u8>() }?;",
    "tensor.download::<u8>()?;",
    ""
);

rejected!(
    a_foreign_kernel_needs_unsafe,
    "E0133",
    "",
    "let _ = |kernel: ForeignFunction| unsafe { kernel.call(&[]) };",
    "let _ = |kernel: ForeignFunction| kernel.call(&[]);",
    ""
);

rejected!(
    a_typed_call_needs_unsafe,
    "E0133",
    "",
    "unsafe { cache.call(cpu, &[], |_, _| Ok::<_, Error>(())) }?;",
    "cache.call(cpu, &[], |_, _| Ok::<_, Error>(()))?;",
    ""
);

rejected!(
    a_body_cannot_keep_a_borrow_of_its_arguments,
    "E0521",
    "let mut kept = Vec::new();",
    "unsafe { cache.call(cpu, &[], |_, args| Ok::<_, Error>(kept.push(args.len()))) }?;",
    "unsafe { cache.call(cpu, &[], |_, args| Ok::<_, Error>(kept.push(args))) }?;",
    ""
);
