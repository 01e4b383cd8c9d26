//! Padding to buckets, and trimming results.

use relaunch::{
    Array, CacheOptions, ErrorKind, GraphCache, Parameter, Ran, Reason, Result, Tensor, Value,
};

use crate::fixture::{Math, call, read, vector};

/// Pads the last dimension of `x` to 4 or 8, with 100.
fn padding() -> CacheOptions {
    let x = Parameter::new("x").padded([(-1, "batch")], 100);
    GraphCache::options().parameters([x]).bucket("batch", [8, 4])
}

#[test]
fn sizes_share_a_graph_and_the_padding_is_filled_on_each_call() -> Result<()> {
    let (cache, math) = (padding().build()?, Math::new());
    for (size, padded) in [(4, 4), (1, 4), (3, 4), (2, 4), (5, 8), (8, 8), (6, 8), (1, 4)] {
        let x = vector(&vec![1.0; size]);
        let (total, _) = call(&cache, &[(&x).into()], |given| {
            math.add.launch((1.0, given[0].tensor()?))?;
            math.total(given[0].tensor()?)
        })?;
        let expected = (2 * size + 101 * (padded - size)) as f32;
        assert_eq!((read(&total.cast()?), read(&x)), (vec![expected; padded], vec![2.0; size]));
    }
    assert_eq!((cache.stats().graphs, cache.stats().replays), (2, 4));
    Ok(())
}

#[test]
fn each_tensor_of_a_result_is_trimmed() -> Result<()> {
    let (cache, math) = (padding().trim([(0, "batch")]).build()?, Math::new());
    for size in [3, 1, 2, 4, 3] {
        let (result, _) = call(&cache, &[(&vector(&vec![1.0; size])).into()], |given| {
            let x = given[0].tensor()?;
            Array::new(&[math.total(x)?.view(), x.view(), 7.view()])
        })?;
        let result: Array = result.cast()?;
        let expected = (size + 100 * (4 - size)) as f32;
        assert_eq!(read(&result[0].view().cast()?), vec![expected; size]);
        assert_eq!(read(&result[1].view().cast()?), vec![1.0; size]);
        assert_eq!(result[2].view().cast(), Ok(7));
    }
    assert_eq!(cache.stats().replays, 3);
    Ok(())
}

#[test]
fn an_inner_dimension_is_padded_and_trimmed_with_strides() -> Result<()> {
    let (cache, math) = (padding().trim([(1, "batch")]).build()?, Math::new());
    for _ in 0..3 {
        let x = Tensor::from_vec(vec![1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3])?;
        let (total, _) = call(&cache, &[(&x).into()], |given| {
            math.add.launch((1.0, given[0].tensor()?))?;
            math.total(given[0].tensor()?)
        })?;
        let total: Tensor = total.cast()?;
        assert_eq!((total.shape(), total.strides()), (&[2, 3][..], Some(&[4, 1][..])));
        // SAFETY: the kernel has run, and wrote this element.
        assert_eq!(unsafe { *total.data_ptr().cast::<f32>() }, 27.0 + 2.0 * 101.0);
        assert_eq!(read(&x), [2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
    }
    assert_eq!(cache.stats().replays, 1);
    Ok(())
}

#[test]
fn a_size_above_the_buckets_runs_eagerly_and_unpadded_unless_the_cache_is_strict() -> Result<()> {
    let (options, math, x) = (padding().trim([(0, "batch")]), Math::new(), vector(&[1.0; 9]));
    let step =
        |cache: &GraphCache| call(cache, &[(&x).into()], |given| math.total(given[0].tensor()?));
    let cache = options.build()?;
    for _ in 0..3 {
        let (total, outcome) = step(&cache)?;
        assert_eq!(read(&total.cast()?), [9.0; 9]);
        assert_eq!((outcome.how, outcome.reason), (Ran::Eagerly, Some(Reason::AboveBuckets)));
    }
    let error = step(&options.strict(true).build()?).unwrap_err();
    assert_eq!(
        (error.kind(), error.reason()),
        (ErrorKind::NotReplayed, Some(Reason::AboveBuckets))
    );
    Ok(())
}

#[test]
fn bucket_for_gives_the_padded_size() -> Result<()> {
    let cache = padding().build()?;
    assert_eq!([0, 4, 5].map(|size| cache.bucket_for("batch", size)), [Ok(4), Ok(4), Ok(8)]);
    assert_eq!(cache.bucket_for("batch", 9).unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert!(cache.bucket_for("rows", 1).unwrap_err().message().contains("no bucket 'rows'"));
    Ok(())
}

#[test]
fn bad_options_are_errors_that_name_the_cause() {
    let with = |parameter| padding().parameters([parameter]);
    for (options, cause) in [
        (padding().bucket("batch", [1]), "two buckets are named 'batch'"),
        (padding().bucket("rows", []), "bucket 'rows' needs one or more sizes"),
        (padding().bucket("rows", [1]), "no padded argument has a dimension in bucket 'rows'"),
        (padding().bucket("a\0b", [1]), "a bucket's name has a NUL byte"),
        (padding().trim([(0, "rows")]), "there is no bucket 'rows'"),
        (padding().key_names(["x"]), "parameters or key_names, not both"),
        (
            with(Parameter::new("x").padded([(0, "batch")], vector(&[]))),
            "'x' is padded, so it needs a fill",
        ),
        (with(Parameter::new("x").padded([(0, "batch"); 65], 0)), "'x' is padded in too many"),
    ] {
        let error = options.build().unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}
