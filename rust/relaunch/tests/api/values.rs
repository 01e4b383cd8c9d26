use std::fmt::Debug;
use std::sync::Arc;

use relaunch::{
    Any, AnyView, Array, DType, Device, Element, Error, ErrorKind, Function, GraphCache, Kernel,
    Result, Shape, Shared, Str, Stream, Tensor, Value, sys,
};

use crate::fixture::{CPU, read, vector};

fn bytes(view: AnyView<'_>) -> [u8; 16] {
    // SAFETY: a value has 16 bytes, and those that it does not use are zero.
    unsafe { std::mem::transmute(*view.as_raw()) }
}

/// Passes `value` by view, by move, and through a function of C's making.
fn round_trips<T: Value + Clone>(value: T, index: i32, name: &str) -> [T; 3] {
    assert_eq!((T::TYPE_INDEX, value.view().type_index()), (index, index));
    assert_eq!((T::type_name(), value.view().type_name()), (name, name));
    let echo = Function::new(|args| args[0].to_any()).unwrap();
    let moved = Any::from(value.clone()).cast();
    let echoed = echo.call(&[value.view()]).unwrap().cast();
    [value.view().cast().unwrap(), moved.unwrap(), echoed.unwrap()]
}

fn survives<T: Value + Clone + PartialEq + Debug>(value: T, index: i32, name: &str) {
    for copy in round_trips(value.clone(), index, name) {
        assert_eq!(copy, value);
    }
}

#[test]
fn plain_values_survive() {
    survives((), 0, "None");
    survives(i64::MIN, 1, "int");
    survives(u32::MAX, 1, "int");
    survives(-1_i8, 1, "int");
    survives(true, 2, "bool");
    survives(0.1_f64, 3, "float");
    survives(0.1_f32, 3, "float");
    survives(f32::DTYPE, 5, "DataType");
    survives(Device::cuda(7), 6, "Device");
}

#[test]
fn unused_bytes_are_zero() {
    let device = [6_i32, 0, 2, 7].map(i32::to_ne_bytes).concat();
    assert_eq!(bytes(Device::cuda(7).view())[..], device);
    assert_eq!(bytes(Any::from(Device::cuda(7)).view())[..], device);
    assert_eq!(bytes(f32::DTYPE.view())[12..], [0; 4]);
    assert_eq!(bytes(Any::default().view()), [0; 16]);
}

#[test]
fn objects_survive() -> Result<()> {
    for text in ["", "short", "longer than a value, with \0 and \u{3c0}"] {
        for copy in round_trips(Str::new(text)?, 65, "str") {
            assert_eq!(&*copy, text);
        }
    }
    for sizes in [&[][..], &[2, -1, i64::MAX]] {
        for copy in round_trips(Shape::new(sizes)?, 69, "Shape") {
            assert_eq!(&*copy, sizes);
        }
    }
    for copy in round_trips(vector(&[1.0, 2.0]), 70, "Tensor") {
        assert_eq!(read(&copy), [1.0, 2.0]);
    }
    let inner = Array::new(&[c"borrowed text".into()])?;
    for copy in round_trips(Array::new(&[CPU.view(), inner.view()])?, 71, "Array") {
        assert_eq!((copy.len(), copy[0].view().cast()), (2, Ok(CPU)));
        assert_eq!(copy[1].view().cast::<Array>()?[0].view().as_str()?, "borrowed text");
    }
    for copy in round_trips(Function::new(|_| Ok(5))?, 68, "Function") {
        assert_eq!(copy.call(&[])?.cast(), Ok(5));
    }
    Ok(())
}

#[test]
fn a_cast_from_any_other_type_names_both() -> Result<()> {
    fn refuses_others<T: Value + Debug>(values: &[Any]) {
        let widens = |any: &Any| (any.type_name(), T::type_name()) == ("int", "float");
        for any in values.iter().filter(|any| any.type_name() != T::type_name() && !widens(any)) {
            let expected = format!("expected {}, not {}", T::type_name(), any.type_name());
            for error in [any.view().cast::<T>().unwrap_err(), any.clone().cast::<T>().unwrap_err()]
            {
                assert_eq!((error.kind(), error.message()), (ErrorKind::TypeMismatch, &*expected));
            }
        }
    }
    macro_rules! each_against_all {
        ($($type:ty = $value:expr),*) => {
            let values = [$(<$type>::into_any($value)),*];
            $(refuses_others::<$type>(&values);)*
        };
    }
    each_against_all!(
        () = (),
        i64 = 1,
        bool = true,
        f64 = 1.0,
        DType = u8::DTYPE,
        Device = CPU,
        Str = Str::new("cpu:0")?,
        Shape = Shape::new(&[1])?,
        Array = Array::new(&[])?,
        Tensor = vector(&[1.0]),
        Function = Function::new(|_| Ok(()))?
    );
    Ok(())
}

#[test]
fn an_integer_widens_to_a_float_and_is_never_cut() {
    assert_eq!(Any::from(3).cast(), Ok(3.0_f64));
    assert_eq!(Any::from(256).cast::<u8>().unwrap_err().message(), "256 does not fit in u8");
    assert_eq!(Any::from(-1).cast::<u32>().unwrap_err().message(), "-1 does not fit in u32");
}

#[test]
fn a_borrowed_string_is_copied_and_must_be_utf8() -> Result<()> {
    for text in [c"tiny", c"too long to lie in the value"] {
        let owned = AnyView::from(&*text.to_owned()).cast::<Str>()?;
        assert_eq!(owned.as_bytes(), text.to_bytes());
    }
    let error = AnyView::from(c"\xff").cast::<Str>().unwrap_err();
    assert!(error.message().contains("utf-8"), "{error}");
    Ok(())
}

#[test]
fn a_bare_pointer_can_be_read_but_not_kept_or_passed_on() -> Result<()> {
    let tensor = vector(&[1.0]);
    let pointer = std::ptr::from_ref(&*tensor).cast_mut().cast();
    let (type_index, as_) = (sys::RLN_TYPE_TENSOR_POINTER, sys::rln_payload { pointer });
    // SAFETY: a `TensorRef` is an `rln_tensor`, and this one outlives the view.
    let view = unsafe { AnyView::from_raw(sys::rln_value { type_index, small_length: 0, as_ }) };
    assert_eq!(view.as_tensor()?.shape(), [1]);
    let function = Function::new(|_| Ok(()))?;
    for error in [
        view.to_any().unwrap_err(),
        view.cast::<Tensor>().unwrap_err(),
        Array::new(&[view]).unwrap_err(),
        function.call(&[view]).unwrap_err(),
        GraphCache::new()?.run_or_capture(&function, &[view], 0, &[]).unwrap_err(),
    ] {
        assert!(error.message().contains("only borrowed"), "{error}");
    }
    Ok(())
}

#[test]
fn an_object_ends_with_its_last_reference() -> Result<()> {
    let token = Arc::new(());
    let kept = token.clone();
    let any = Any::from(Function::new(move |_| Ok(Arc::strong_count(&kept) as i64))?);
    let array = Array::new(&[any.view(), any.clone().view()])?;
    assert!(any.cast::<Shape>().is_err());
    let function = array[1].view().cast::<Function>()?;
    drop(array);
    assert_eq!(function.call(&[])?.cast(), Ok(2));
    drop(function);
    assert_eq!(Arc::strong_count(&token), 1);
    Ok(())
}

#[test]
fn a_tensor_describes_and_copies_its_memory() -> Result<()> {
    let tensor = Tensor::empty(CPU, "int16".parse()?, &[2, 3])?;
    assert_eq!(format!("{tensor:?}"), "Tensor(int16, [2, 3], cpu:0)");
    assert!(tensor.is_contiguous());
    // SAFETY: only this thread has the tensor, and it is written before it is read.
    unsafe {
        tensor.upload(&[1_i16, 2, 3, 4, 5, 6])?;
        assert_eq!(tensor.download::<i16>()?, [1, 2, 3, 4, 5, 6]);
        assert_eq!(
            tensor.upload(&[1_i16]).unwrap_err().message(),
            "the tensor has 6 elements, not 1"
        );
        let error = tensor.download::<u16>().unwrap_err();
        assert_eq!(error.message(), "expected a tensor of uint16, not int16");
    }
    assert_eq!(read(&vector(&[])), []);
    Ok(())
}

#[test]
fn an_impossible_tensor_is_refused() {
    for shape in [&[-1][..], &[-1, -1], &[i64::MAX, i64::MAX], &[1; 65]] {
        assert!(Tensor::empty(CPU, f32::DTYPE, shape).is_err(), "{shape:?}");
        assert!(Tensor::from_vec(vec![1.0_f32], shape).is_err(), "{shape:?}");
    }
    assert!(Tensor::from_vec(vec![1.0_f32], &[2]).is_err());
    for dtype in [DType::new(2, 0, 1), DType::new(2, 32, 0)] {
        assert!(Tensor::empty(CPU, dtype, &[4]).is_err(), "{dtype}");
    }
    assert!("float31x".parse::<DType>().is_err());
}

#[test]
fn a_kernel_gets_each_type_of_argument_unchanged() -> Result<()> {
    type All = (bool, i8, u32, u64, usize, isize, f32, f64, Device, DType, Shared<String>, Tensor);
    let kernel = Kernel::<All>::new("all", |(a, b, c, d, e, f, g, h, i, j, text, tensor)| {
        assert_eq!((a, b, c, d, e, f), (true, -1, u32::MAX, u64::MAX, usize::MAX, isize::MIN));
        assert_eq!((g, h.to_bits(), i, j), (0.1, (-0.0_f64).to_bits(), CPU, u8::DTYPE));
        Err(Error::new(ErrorKind::Other(-5), format!("{text} {:?}", tensor.shape())))
    })?;
    let launch = || {
        let (text, tensor) = (Shared::new("ran".to_owned())?, vector(&[0.0; 3]));
        let (big, small) = (usize::MAX, isize::MIN);
        kernel.launch((true, -1, !0, !0, big, small, 0.1, -0.0, CPU, u8::DTYPE, &text, &tensor))
    };
    let expected = Err(Error::new(ErrorKind::Other(-5), "ran [3]"));
    assert_eq!(launch(), expected);
    let worker = Stream::new(CPU)?;
    worker.scope(launch)?;
    assert_eq!(worker.close(), expected);
    Ok(())
}

#[test]
fn a_functions_error_keeps_its_kind_name_and_driver_code() -> Result<()> {
    let own = Error::new(ErrorKind::Driver, "long \0 ".repeat(1000)).with_driver_code(700);
    let own = own.with_name("DeviceError");
    let returned = own.clone();
    let inner = Function::new(move |_| Err::<(), _>(returned.clone()))?;
    let outer = Function::new(move |args| inner.call(args))?;
    let error: Box<dyn std::error::Error + Send + Sync> = outer.call(&[]).unwrap_err().into();
    assert_eq!(error.downcast_ref(), Some(&own));
    assert_eq!(own.driver_code(), Some(700));
    Ok(())
}

#[test]
fn an_error_is_never_taken_for_success() -> Result<()> {
    let function = Function::new(|_| Err::<(), _>(Error::new(ErrorKind::Other(0), "zero")))?;
    assert_eq!(function.call(&[]).unwrap_err().kind(), ErrorKind::Other(0));
    Ok(())
}

#[test]
fn the_registry_adds_replaces_and_removes() -> Result<()> {
    let name = "tests.answer";
    Function::new(|_| Ok(1))?.register(name, false)?;
    let (first, second) = (Function::get(name)?, Function::new(|_| Ok(2))?);
    assert!(second.register(name, false).unwrap_err().message().contains(name));
    second.register(name, true)?;
    assert_eq!(Function::get(name)?.call(&[])?.cast(), Ok(2));
    assert_eq!(first.call(&[])?.cast(), Ok(1));
    Function::unregister(name)?;
    assert_eq!(Function::get(name).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(Function::get("a\0b").unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}

#[test]
fn values_and_devices_are_read_as_the_tvm_ffi_crate_reads_them() -> relaunch::Result<()> {
    use relaunch::{DLDevice, DLDeviceType};

    let device = DLDevice::try_from(Any::from(DLDevice::new(DLDeviceType::kDLROCM, 5)))?;
    assert!(matches!(device, DLDevice { device_type: DLDeviceType::kDLROCM, device_id: 5 }));
    assert_eq!(device, "rocm:5".parse()?);
    let size: usize = AnyView::from(&7).try_into()?;
    assert_eq!((size, f64::try_from(Any::from(2))?), (7, 2.0));
    assert_eq!(String::try_from(AnyView::from(c"text"))?, "text");
    assert_eq!(*Shape::try_from(Any::from(Shape::new(&[2, 3])?))?, [2, 3]);
    assert_eq!(u64::try_from(Any::from(-1)).unwrap_err().message(), "-1 does not fit in u64");
    assert_eq!(bool::try_from(Any::from(1.5)).unwrap_err().kind(), ErrorKind::TypeMismatch);
    Ok(())
}

#[test]
fn forgotten_clones_never_make_a_count_wrap_around() -> relaunch::Result<()> {
    let any = Any::from(Shape::new(&[1])?);
    // SAFETY: the value is an object, which only this thread has.
    let counts = unsafe { &raw mut (*any.view().as_raw().as_.object).counts };
    // SAFETY: as above. This stands for billions of calls of `forget`.
    unsafe { *counts += (1 << 31) - 3 };
    let after = |clones: usize| {
        (0..clones).for_each(|_| std::mem::forget(any.clone()));
        // SAFETY: as above.
        unsafe { *counts }
    };
    let saturated = after(10);
    drop(any.clone());
    assert_eq!((after(1000), saturated >> 32), (saturated, 1));
    Ok(())
}
